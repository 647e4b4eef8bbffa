#include "plait/devices/cpu/onednn_primitive.h"

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "plait/core/thread_pool.h"

namespace plait::cpu::onednn {
namespace {

// Plait's pool, for one call at a time.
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

// All that oneDNN needs to run a primitive, but for the addresses. One thread uses it at a time.
class Call {
 public:
  struct Parameter {
    int role;
    Format format;
  };

  Call(std::span<const Parameter> parameters, int threads)
      : pool_(threads), stream_(dnnl::threadpool_interop::make_stream(engine(), &pool_)) {
    for (const auto& [role, format] : parameters) {
      memories_.emplace_back(format, engine(), nullptr);
      if (format.get_size() > 0) arguments_.push_back({role, memories_.back().get()});
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // There is an address for each parameter.
  void run(const dnnl::primitive& primitive, std::initializer_list<const std::byte*> addresses) {
    auto memory = memories_.begin();
    for (const std::byte* address : addresses) {
      (memory++)->set_data_handle(const_cast<std::byte*>(address));
    }
    // oneDNN's C++ interface would put the arguments in one more hash map.
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive.get(), stream_.get(), static_cast<int>(arguments_.size()),
                               arguments_.data()),
        "oneDNN could not run a primitive");
  }

 private:
  Pool pool_;
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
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

struct Primitive::State {
  dnnl::primitive primitive;
  std::vector<Call::Parameter> parameters;
  int threads = 1;
  // Making a call takes longer than a small product, so finished ones are kept.
  std::mutex mutex;
  std::vector<std::unique_ptr<Call>> idle_calls;
};

Primitive::Primitive(const dnnl::primitive_desc& description, int threads)
    : state_(std::make_shared<State>()), scratch_bytes_(description.scratchpad_desc().get_size()) {
  describe_for_threads(threads);
  state_->primitive = dnnl::primitive(description);
  state_->parameters = {{DNNL_ARG_SRC, description.src_desc(0)},
                        {DNNL_ARG_WEIGHTS, description.weights_desc(0)},
                        {DNNL_ARG_BIAS, description.weights_desc(1)},
                        {DNNL_ARG_DST, description.dst_desc(0)},
                        {DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()}};
  state_->threads = threads;
}

void Primitive::run(const Addresses& addresses) const {
  std::unique_lock lock(state_->mutex);
  if (state_->idle_calls.empty()) {
    state_->idle_calls.push_back(std::make_unique<Call>(state_->parameters, state_->threads));
  }
  std::unique_ptr<Call> call = std::move(state_->idle_calls.back());
  state_->idle_calls.pop_back();
  lock.unlock();
  call->run(state_->primitive,
            {addresses.x, addresses.w, addresses.bias, addresses.y, addresses.scratch});
  lock.lock();
  state_->idle_calls.push_back(std::move(call));
}

void reorder(const Format& from, const std::byte* source, const Format& to, std::byte* target,
             int threads) {
  describe_for_threads(threads);
  const dnnl::reorder::primitive_desc description(engine(), from, engine(), to,
                                                  strict_attributes());
  const std::array<Call::Parameter, 3> parameters = {
      {{DNNL_ARG_FROM, from},
       {DNNL_ARG_TO, to},
       {DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()}}};
  std::vector<std::byte> scratch(description.scratchpad_desc().get_size());
  Call(parameters, threads).run(dnnl::reorder(description), {source, target, scratch.data()});
}

}  // namespace plait::cpu::onednn
