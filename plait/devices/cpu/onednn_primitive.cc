#include "plait/devices/cpu/onednn_primitive.h"

#include <array>
#include <cstdint>
#include <functional>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <string_view>
#include <vector>

#include "plait/core/thread_pool.h"

namespace plait::cpu::onednn {
namespace {

// Plait's pool, for one call of one primitive.
class Pool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Pool(int threads) : threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return in_parallel_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    in_parallel_ = true;
    plait::parallel_for(threads_, count,
                        [&](int64_t part, int) { task(static_cast<int>(part), count); });
    in_parallel_ = false;
  }

 private:
  int threads_;
  bool in_parallel_ = false;
};

// The arguments of one call. oneDNN's C++ interface would put them in a hash map.
class Arguments {
 public:
  void add(int role, const Format& format, const std::byte* address) {
    if (address == nullptr) return;
    memories_[count_] = dnnl::memory(format, engine(), const_cast<std::byte*>(address));
    arguments_[count_] = {role, memories_[count_].get()};
    ++count_;
  }

  void run(const dnnl::primitive& primitive, int threads) const {
    Pool pool(threads);
    const dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine(), &pool);
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive.get(), stream.get(), count_, arguments_.data()),
        "oneDNN could not run a primitive");
  }

 private:
  std::array<dnnl::memory, 5> memories_;
  std::array<dnnl_exec_arg_t, 5> arguments_{};
  int count_ = 0;
};

}  // namespace

const dnnl::engine& engine() {
  // Never destroyed: other threads may still be running sessions while the process exits.
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

void describe_for_threads(int threads) {
  dnnl::error::wrap_c_api(dnnl_threadpool_interop_set_max_concurrency(threads),
                          "oneDNN refused the thread count");
}

dnnl::primitive_attr strict_attributes() {
  dnnl::primitive_attr attributes;
  // Unless it is set, an environment variable can lower the precision.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

bool is_optimized(const dnnl::primitive_desc& description) {
  return description &&
         std::string_view(description.impl_info_str()).find("ref") == std::string_view::npos;
}

Primitive::Primitive(const dnnl::primitive_desc& description, int threads)
    : x_(description.src_desc(0)),
      w_(description.weights_desc(0)),
      bias_(description.weights_desc(1)),
      y_(description.dst_desc(0)),
      scratch_(description.scratchpad_desc()),
      threads_(threads) {
  describe_for_threads(threads);
  primitive_ = dnnl::primitive(description);
}

void Primitive::run(const Addresses& addresses) const {
  Arguments arguments;
  arguments.add(DNNL_ARG_SRC, x_, addresses.x);
  arguments.add(DNNL_ARG_WEIGHTS, w_, addresses.w);
  arguments.add(DNNL_ARG_BIAS, bias_, addresses.bias);
  arguments.add(DNNL_ARG_DST, y_, addresses.y);
  if (scratch_bytes() > 0) arguments.add(DNNL_ARG_SCRATCHPAD, scratch_, addresses.scratch);
  arguments.run(primitive_, threads_);
}

void reorder(const Format& from, const std::byte* source, const Format& to, std::byte* target,
             int threads) {
  describe_for_threads(threads);
  const dnnl::reorder::primitive_desc description(engine(), from, engine(), to,
                                                  strict_attributes());
  const Format scratch_format = description.scratchpad_desc();
  std::vector<std::byte> scratch(scratch_format.get_size());
  Arguments arguments;
  arguments.add(DNNL_ARG_FROM, from, source);
  arguments.add(DNNL_ARG_TO, to, target);
  if (!scratch.empty()) arguments.add(DNNL_ARG_SCRATCHPAD, scratch_format, scratch.data());
  arguments.run(dnnl::reorder(description), threads);
}

}  // namespace plait::cpu::onednn
