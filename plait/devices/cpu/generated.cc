#include "plait/devices/cpu/generated.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/formula.h"
#include "plait/core/thread_pool.h"
#include "plait/devices/cpu/copies.h"
#include "plait/devices/cpu/jit.h"
#include "plait/devices/cpu/sharing.h"
#include "plait/devices/disk_cache.h"
#include "plait/graph/region.h"

namespace plait::cpu {
namespace {

// In instructions. A handwritten kernel's tasks are run about this much at a time.
constexpr int64_t kSlice = int64_t{1} << 22;
// In case `work` is too low.
constexpr int64_t kMostTasksInSlice = 1024;
// Of the private buffers of a kernel's body. Any thread's stack has room for this.
constexpr int64_t kMostBytesOnStack = 16 << 10;

std::vector<Dim> size_symbols(const loops::Kernel& kernel) {
  std::vector<Dim> symbols;
  symbols.reserve(kernel.size_count);
  for (int i = 0; i < kernel.size_count; ++i) symbols.push_back(size_symbol(i));
  return symbols;
}

// Of the buffers with this role among the first `count`.
Dim bytes_of(const loops::Kernel& kernel, loops::Buffer::Role role, size_t count) {
  Dim bytes = 0;
  for (const loops::Buffer& buffer : std::span(kernel.buffers).first(count)) {
    if (buffer.role == role) bytes += scratch_bytes(buffer);
  }
  return bytes;
}

// What a kernel is like at any sizes.
struct Traits {
  Traits(const loops::Kernel& kernel, std::span<const Dim> symbols)
      : sharing(kernel, symbols),
        scratch_bytes(bytes_of(kernel, loops::Buffer::Role::kScratch, kernel.buffers.size()),
                      symbols),
        shared_bytes(bytes_of(kernel, loops::Buffer::Role::kShared, kernel.buffers.size()),
                     symbols),
        size_count(symbols.size()),
        is_sliced(kernel.handwritten && kernel.span_end.is_static()),
        calls(!kernel.functions.empty()) {
    if (kernel.measured < 0) return;
    measured_offset =
        Formula(bytes_of(kernel, loops::Buffer::Role::kShared, kernel.measured), symbols);
    measured_count = kernel.buffers[kernel.measured].elements.value();
  }

  Sharing sharing;
  Formula scratch_bytes;  // For each thread.
  Formula shared_bytes, measured_offset;
  size_t size_count, measured_count = 0;
  bool is_sliced;  // The device polls between its tasks.
  bool calls;
};

class Prepared final : public PreparedKernel {
 public:
  Prepared(Entry entry, const Traits& traits, std::span<const int64_t> sizes, int threads)
      : entry_(entry),
        traits_(traits),
        sizes_(sizes.begin(), sizes.end()),
        own_sizes_(sizes.size()),
        threads_(threads) {
    sizes_.resize(traits.size_count);
    scratch_bytes_ = traits.scratch_bytes(sizes_);
    shared_bytes_ = traits.shared_bytes(sizes_);
    if (traits.measured_count == 0) {
      shares_ = traits.sharing.share(sizes_, threads);
      threads_ = shares_.threads;
      is_one_call_ = threads_ == 1 && !traits.calls && (!traits.is_sliced || shares_.tasks <= 1);
    }
    if (__builtin_mul_overflow(scratch_bytes_, threads_, &workspace_bytes_) ||
        __builtin_add_overflow(workspace_bytes_, shared_bytes_, &workspace_bytes_)) {
      fail(ErrorKind::kMemory, "cpu: cannot give ", threads_, " threads ",
           format_bytes(scratch_bytes_), " each");
    }
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const PlaitLaunch& launch) const override {
    if (is_one_call_) {
      Invocation invocation = invocation_for(launch, sizes_.data(), 0);
      entry_(&invocation, 0, shares_.tasks);
    } else if (traits_.measured_count == 0) {
      run(launch, shares_, sizes_.data());
    } else {
      measure_and_run(launch);
    }
  }

 private:
  [[gnu::noinline]] void measure_and_run(const PlaitLaunch& launch) const {
    Invocation measuring = invocation_for(launch, sizes_.data(), 0);
    entry_(&measuring, 0, 1);
    if (is_stopped(measuring)) return;
    std::array<int64_t, 64> few;  // NOLINT(*-member-init)
    std::vector<int64_t> many(sizes_.size() > few.size() ? sizes_.size() : 0);
    const std::span sizes(many.empty() ? few.data() : many.data(), sizes_.size());
    std::ranges::copy(sizes_, sizes.begin());
    std::memcpy(&sizes[own_sizes_], measuring.shared + traits_.measured_offset(sizes_),
                traits_.measured_count * sizeof(int64_t));
    run(launch, traits_.sharing.share(sizes, threads_), sizes.data());
  }

  Invocation invocation_for(const PlaitLaunch& launch, const int64_t* sizes, int worker) const {
    std::byte* shared = address_of(launch.workspace);
    return {.buffers = launch.buffers,
            .sizes = sizes,
            .scratch = shared + shared_bytes_ + worker * scratch_bytes_,
            .shared = shared,
            .fault = launch.fault,
            .signals = launch.signals};
  }

  void run(const PlaitLaunch& launch, const Shares& shares, const int64_t* sizes) const {
    if (shares.threads == 1)
      return run_tasks(invocation_for(launch, sizes, 0), shares, 0, shares.tasks);
    std::optional<Copies> copies;
    if (!shares.copied.empty())
      copies.emplace(launch, shares.copied,
                     shares.chunks_have_copies ? shares.chunks : shares.threads);
    parallel_for(shares.threads, shares.chunks, [&](int64_t chunk, int worker) {
      Invocation invocation = invocation_for(launch, sizes, worker);
      if (copies) invocation.buffers = copies->buffers(shares.chunks_have_copies ? chunk : worker);
      run_tasks(invocation, shares, shares.first_task(chunk), shares.first_task(chunk + 1));
    });
    if (copies) copies->merge(shares.threads);
    if (shares.together < shares.tasks)
      run_tasks(invocation_for(launch, sizes, 0), shares, shares.together, shares.tasks);
  }

  void run_tasks(Invocation invocation, const Shares& shares, int64_t begin, int64_t end) const {
    if (is_stopped(invocation)) return;
    if (traits_.calls) invocation.stack_limit = stack_limit();
    if (traits_.is_sliced && end - begin > 1) {
      const int64_t slice =
          std::clamp<int64_t>(kSlice / std::max<int64_t>(shares.work, 1), 1, kMostTasksInSlice);
      for (; end - begin > slice; begin += slice) {
        entry_(&invocation, begin, begin + slice);
        if (signal_host(&invocation, nullptr) != 0) return;
      }
    }
    entry_(&invocation, begin, end);
    // A thread may take any number of chunks, each shorter than a slice.
    if (traits_.is_sliced && shares.threads > 1) signal_host(&invocation, nullptr);
  }

  Entry entry_;
  const Traits& traits_;
  std::vector<int64_t> sizes_;  // The launch's own, and then those that the device supplies.
  size_t own_sizes_;
  int threads_;
  bool is_one_call_ = false;  // A launch is a call of the entry, and no more.
  Shares shares_;             // Unless each launch measures its sizes.
  size_t scratch_bytes_, shared_bytes_;
  size_t workspace_bytes_ = 0;
};

class Compiled final : public CompiledKernel {
 public:
  Compiled(const loops::Kernel& kernel, Code code)
      : code_(std::move(code)), traits_(kernel, size_symbols(kernel)) {}

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<Prepared>(*code_, traits_, sizes, std::max(threads, 1));
  }

 private:
  Code code_;
  Traits traits_;
};

// The private buffers of the body that the stack has no room for. A worker takes one turn at a
// time, so its scratch serves as well.
std::vector<int> oversized_buffers(const loops::Kernel& kernel) {
  std::set<int> used;
  loops::walk(kernel.body, [&](const loops::Instruction& access) {
    if (access.buffer >= 0 && kernel.buffers[access.buffer].role == loops::Buffer::Role::kPrivate)
      used.insert(access.buffer);
  });
  std::vector<int> oversized;
  int64_t room = kMostBytesOnStack;
  for (const int buffer : used) {
    if (const int64_t bytes = scratch_bytes(kernel.buffers[buffer]); bytes <= room) {
      room -= bytes;
    } else {
      oversized.push_back(buffer);
    }
  }
  return oversized;
}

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

// One thread's means of getting code.
class CodeSource {
 public:
  CodeSource(const Target& target, bool use_disk) : target_(target), use_disk_(use_disk) {}

  Code get(const loops::Kernel& kernel, const std::string& key) {
    if (dumps_kernels()) {
      dump_kernel(key, ".loops", loops::to_text(kernel));
      dump_kernel(key, ".s", compiler().compile(kernel, Compiler::Output::kAssembly));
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
  const std::string build = plugin_build(reinterpret_cast<const void*>(&compile_generated));
  const std::string prefix = cat("cpu ", build, " ", target.cpu, " ", target.features, "\n");
  std::unordered_map<std::string, Job> jobs;
  std::vector<std::pair<const std::string, Job>*> distinct;
  std::vector<const Job*> job_of;
  std::deque<loops::Kernel> altered;
  for (const loops::Kernel* kernel : kernels) {
    if (const std::vector<int> oversized = oversized_buffers(*kernel); !oversized.empty()) {
      kernel = &altered.emplace_back(*kernel);
      for (const int buffer : oversized)
        altered.back().buffers[buffer].role = loops::Buffer::Role::kScratch;
    }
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
  for (const Job* job : job_of)
    results.push_back(std::make_unique<Compiled>(*job->kernel, job->code));
  return results;
}

}  // namespace plait::cpu
