// Binds the operands of one primitive to its region's constants and a launch's buffers.
#include <algorithm>
#include <deque>

#include "plait/devices/reference/primitives.h"
#include "plait/graph/region.h"

namespace plait::reference {
namespace {

class PreparedPrimitive final : public PreparedKernel {
 public:
  PreparedPrimitive(const Graph& region, std::span<const int64_t> sizes, int threads)
      : node_(region.nodes().front()),
        primitive_(find_primitive(*node_.op)),
        sizes_(region_sizes(sizes)),
        threads_(threads),
        result_{node_.output()->dtype(), node_.output()->shape().evaluate(sizes_)},
        result_buffer_(region.inputs().size()) {
    for (const Value* value : std::span(node_.outputs).subspan(1))
      further_results_.push_back({value->dtype(), value->shape().evaluate(sizes_)});
    // A graph lists its inputs in the order of their ids.
    const auto& inputs = region.inputs();
    for (const Value* value : node_.inputs) {
      const bool constant = value->is_constant();
      operands_.push_back({value->dtype(), value->shape().evaluate(sizes_),
                           constant ? value->data.raw_data() : nullptr});
      const auto input = std::ranges::lower_bound(inputs, value->id, {}, &Value::id);
      PLAIT_CHECK(constant || (input != inputs.end() && *input == value));
      operand_buffers_.push_back(constant ? -1 : input - inputs.begin());
    }
  }

  size_t workspace_bytes() const override { return 0; }

  void launch(const PlaitLaunch& launch) const override {
    PLAIT_CHECK(launch.buffer_count == result_buffer_ + node_.outputs.size());
    Step step = {*node_.op, node_.attributes, sizes_, threads_, operands_, result_, launch.fault};
    for (size_t k = 0; k < operands_.size(); ++k) {
      if (operand_buffers_[k] < 0) continue;
      step.operands[k].data = address_of(launch.buffers[operand_buffers_[k]]);
    }
    step.result.data = address_of(launch.buffers[result_buffer_]);
    step.further_results = further_results_;
    for (size_t k = 0; k < further_results_.size(); ++k)
      step.further_results[k].data = address_of(launch.buffers[result_buffer_ + 1 + k]);
    std::deque<LooseCodes> loose;
    const auto loosen = [&](Array& array) {
      if (array.dtype.shares_words())
        array.data = loose.emplace_back(array.dtype, array.data, array.size()).data();
    };
    // A result that lies in its operand's memory does so when loose too.
    const bool in_place = node_.op->is_overwriting() && step.result.data == step.operands[0].data;
    loosen(step.result);
    for (Array& array : std::span(step.operands).subspan(in_place ? 1 : 0)) loosen(array);
    if (in_place) step.operands[0].data = step.result.data;
    primitive_(step);
    if (step.result.dtype.shares_words()) loose.front().write_back();
  }

 private:
  const Node& node_;
  Primitive primitive_;
  Sizes sizes_;
  int threads_;
  std::vector<Array> operands_;
  std::vector<int64_t> operand_buffers_;  // -1 for a constant.
  Array result_;
  std::vector<Array> further_results_;
  size_t result_buffer_;
};

class CompiledPrimitive final : public CompiledKernel {
 public:
  explicit CompiledPrimitive(const Graph& region) : region_(region.shared_from_this()) {}

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<PreparedPrimitive>(*region_, sizes, threads);
  }

 private:
  std::shared_ptr<const Graph> region_;
};

}  // namespace

std::unique_ptr<CompiledKernel> compile_primitive(const Graph& region) {
  PLAIT_CHECK(region.nodes().size() == 1 && find_primitive(*region.nodes().front().op) != nullptr);
  return std::make_unique<CompiledPrimitive>(region);
}

}  // namespace plait::reference
