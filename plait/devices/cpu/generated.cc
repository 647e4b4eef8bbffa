#include "plait/devices/cpu/generated.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/formula.h"
#include "plait/core/thread_pool.h"
#include "plait/devices/cpu/jit.h"
#include "plait/devices/disk_cache.h"
#include "plait/graph/region.h"

namespace plait::cpu {
namespace {

// In instructions. Less than this, a few microseconds' worth, is not worth handing to a thread.
constexpr double kGrain = 16384;
// Each thread gets several chunks, so that one that starts late or runs slowly can be relieved.
constexpr int64_t kChunksPerThread = 16;
// Tasks whose work depends on data may differ a thousandfold, and the heavy ones may be neighbours.
constexpr int64_t kUnevenChunksPerThread = 256;

// A kernel's figures at some sizes.
struct Demands {
  int64_t tasks;
  int64_t work;          // Of a task.
  size_t scratch_bytes;  // For each thread.
  size_t shared_bytes;
  int64_t chunks_per_thread;
  bool last_task_waits;
};

class Prepared final : public PreparedKernel {
 public:
  Prepared(Entry entry, const Demands& demands, int threads)
      : entry_(entry),
        tasks_(std::max<int64_t>(demands.tasks, 0)),
        together_(tasks_ - (demands.last_task_waits ? 1 : 0)),
        scratch_bytes_(demands.scratch_bytes),
        shared_bytes_(demands.shared_bytes) {
    const double grains = static_cast<double>(tasks_) * static_cast<double>(demands.work) / kGrain;
    const int64_t most =
        std::max<int64_t>(std::min(together_, threads * demands.chunks_per_thread), 1);
    chunks_ = static_cast<int64_t>(std::clamp(grains, 1.0, static_cast<double>(most)));
    threads_ = static_cast<int>(std::clamp<int64_t>(threads, 1, chunks_));
    if (chunks_ < together_) chunks_ -= chunks_ % threads_;
    if (__builtin_mul_overflow(scratch_bytes_, threads_, &workspace_bytes_) ||
        __builtin_add_overflow(workspace_bytes_, shared_bytes_, &workspace_bytes_)) {
      fail(ErrorKind::kMemory, "cpu: cannot give ", threads_, " threads ",
           format_bytes(scratch_bytes_), " each");
    }
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const PlaitLaunch& launch) const override {
    std::byte* shared = address_of(launch.workspace);
    const auto run = [&](int64_t begin, int64_t end, int worker) {
      entry_(launch.buffers, launch.sizes, shared + shared_bytes_ + worker * scratch_bytes_,
             launch.fault, begin, end, shared);
    };
    if (threads_ == 1) return run(0, tasks_, 0);
    parallel_for(threads_, chunks_, [&](int64_t chunk, int worker) {
      run(first_task(chunk), first_task(chunk + 1), worker);
    });
    if (together_ < tasks_) run(together_, tasks_, 0);
  }

 private:
  int64_t first_task(int64_t chunk) const {
    return chunk * (together_ / chunks_) + chunk * (together_ % chunks_) / chunks_;
  }

  Entry entry_;
  int64_t tasks_;
  int64_t together_;  // The tasks that may run at once.
  size_t scratch_bytes_, shared_bytes_;
  int64_t chunks_;
  int threads_;
  size_t workspace_bytes_ = 0;
};

class Compiled final : public CompiledKernel {
 public:
  Compiled(const loops::Kernel& kernel, Code code)
      : code_(std::move(code)), last_task_waits_(kernel.last_task_waits) {
    std::vector<Dim> symbols;
    for (int i = 0; i < kernel.size_count; ++i) symbols.push_back(size_symbol(i));
    const auto bytes_of = [&](loops::Buffer::Role role) {
      Dim bytes = 0;
      for (const loops::Buffer& buffer : kernel.buffers) {
        if (buffer.role == role) bytes += scratch_bytes(buffer);
      }
      return Formula(bytes, symbols);
    };
    tasks_ = Formula(kernel.tasks, symbols);
    work_ = Formula(kernel.work, symbols);
    scratch_bytes_ = bytes_of(loops::Buffer::Role::kScratch);
    shared_bytes_ = bytes_of(loops::Buffer::Role::kShared);
    loops::walk(kernel.body, [&](const loops::Instruction& instruction) {
      if (instruction.typical) chunks_per_thread_ = kUnevenChunksPerThread;
    });
    if (!kernel.span_end.is_static()) chunks_per_thread_ = 1;
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    const Demands demands{.tasks = tasks_(sizes),
                          .work = work_(sizes),
                          .scratch_bytes = static_cast<size_t>(scratch_bytes_(sizes)),
                          .shared_bytes = static_cast<size_t>(shared_bytes_(sizes)),
                          .chunks_per_thread = chunks_per_thread_,
                          .last_task_waits = last_task_waits_};
    return std::make_unique<Prepared>(*code_, demands, std::max(threads, 1));
  }

 private:
  Code code_;
  Formula tasks_, work_, scratch_bytes_, shared_bytes_;
  int64_t chunks_per_thread_ = kChunksPerThread;
  bool last_task_waits_;
};

// The code that some kernel of this process still holds, by cache key.
class LiveCode {
 public:
  static LiveCode& instance() {
    static LiveCode& live = *new LiveCode;
    return live;
  }

  Code find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = code_.find(cache_entry_name(key));
    return found != code_.end() ? found->second.lock() : nullptr;
  }

  void add(const std::string& key, const Code& code) {
    const std::lock_guard lock(mutex_);
    code_[cache_entry_name(key)] = code;
    if (code_.size() < sweep_at_) return;
    std::erase_if(code_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * code_.size();
  }

 private:
  LiveCode() {
    // A child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Entry>> code_;
  size_t sweep_at_ = 0;
};

// Names the code that translates kernels: this plugin and libplait.so. Empty if either has no ID.
std::string this_build() {
  const std::string plugin = build_id(reinterpret_cast<const void*>(&this_build));
  const std::string library = build_id(reinterpret_cast<const void*>(&build_id));
  return plugin.empty() || library.empty() ? "" : cat(plugin, " ", library);
}

// One thread's means of getting code.
class CodeSource {
 public:
  CodeSource(const Target& target, bool use_disk) : target_(target), use_disk_(use_disk) {}

  Code get(const loops::Kernel& kernel, const std::string& key) {
    if (const char* folder = secure_getenv("PLAIT_DUMP_KERNELS");
        folder != nullptr && *folder != '\0') {
      dump(kernel, std::filesystem::path(folder) / cache_entry_name(key));
    }
    if (Code code = LiveCode::instance().find(key)) return code;
    std::optional<std::string> object = use_disk_ ? cache_get(key) : std::nullopt;
    if (!object) {
      object = compiler().compile(kernel);
      if (use_disk_) cache_put(key, *object);
    }
    Code code = load_object(*object);
    LiveCode::instance().add(key, code);
    return code;
  }

 private:
  Compiler& compiler() {
    if (!compiler_) compiler_ = std::make_unique<Compiler>(target_);
    return *compiler_;
  }

  void dump(const loops::Kernel& kernel, const std::filesystem::path& stem) {
    std::error_code reported_by_write;
    std::filesystem::create_directories(stem.parent_path(), reported_by_write);
    const auto write = [&](const std::string& path, const std::string& text) {
      if (!(std::ofstream(path) << text << std::flush)) {
        fail(ErrorKind::kFile, "PLAIT_DUMP_KERNELS: cannot write ", quote(path));
      }
    };
    write(stem.string() + ".loops", loops::to_text(kernel));
    write(stem.string() + ".s", compiler().compile(kernel, Compiler::Output::kAssembly));
  }

  const Target& target_;
  bool use_disk_;
  std::unique_ptr<Compiler> compiler_;
};

}  // namespace

std::vector<std::unique_ptr<CompiledKernel>> compile_generated(
    std::span<const loops::Kernel* const> kernels, const Target& target, int threads) {
  struct Job {
    const loops::Kernel* kernel;
    Code code;
  };
  const std::string build = this_build();
  const std::string prefix = cat("cpu ", build, " ", target.cpu, " ", target.features, "\n");
  std::unordered_map<std::string, Job> jobs;
  std::vector<std::pair<const std::string, Job>*> distinct;
  std::vector<const Job*> job_of;
  for (const loops::Kernel* kernel : kernels) {
    const auto [entry, is_new] =
        jobs.try_emplace(prefix + loops::to_text(*kernel), Job{kernel, nullptr});
    if (is_new) distinct.push_back(&*entry);
    job_of.push_back(&entry->second);
  }

  threads = std::clamp(threads, 1, available_threads());
  std::vector<CodeSource> sources;
  for (int worker = 0; worker < threads; ++worker) sources.emplace_back(target, !build.empty());
  parallel_for(threads, std::ssize(distinct), [&](int64_t position, int worker) {
    auto& [key, job] = *distinct[position];
    job.code = sources[worker].get(*job.kernel, key);
  });

  std::vector<std::unique_ptr<CompiledKernel>> results;
  for (size_t i = 0; i < kernels.size(); ++i) {
    results.push_back(std::make_unique<Compiled>(*kernels[i], job_of[i]->code));
  }
  return results;
}

}  // namespace plait::cpu
