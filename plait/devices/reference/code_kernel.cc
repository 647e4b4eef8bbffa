// Binds the arrays of a kernel's code to its region's constants and a launch's buffers.
#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "plait/devices/reference/arrays.h"
#include "plait/devices/reference/code_interpreter.h"
#include "plait/graph/lang/binding.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"

namespace plait::reference {
namespace {

// Whether every element lies among the first `count`.
bool lies_within(const Elements& elements, int64_t offset, int64_t count) {
  if (elements.extents.contains(0)) return true;
  int64_t lowest = offset;
  int64_t highest = offset;
  for (size_t axis = 0; axis < elements.extents.size(); ++axis) {
    const int64_t reach = (elements.extents[axis] - 1) * elements.strides[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  return lowest >= 0 && highest < count;
}

class PreparedCode final : public PreparedKernel {
 public:
  PreparedCode(const Graph& region, const lang::BoundCode& bound, const Sizes& sizes)
      : region_(region),
        bound_(bound),
        written_(bound.written()),
        arrays_(bound.code->arrays.size()),
        offsets_(bound.bindings.size()) {
    const Node& node = region.nodes().front();
    for (const Value* operand : node.inputs) {
      bytes_.push_back(operand->type.nbytes().evaluate(sizes));
      counts_.push_back(operand->shape().numel().evaluate(sizes));
    }
    for (size_t i = 0; i < bound.bindings.size(); ++i) {
      const lang::Binding& binding = bound.bindings[i];
      const lang::Array& array = bound.code->arrays[i];
      if (binding.operand < 0) {
        arrays_[i].extents = binding.shape.empty() ? array.extents : binding.shape.evaluate(sizes);
        continue;
      }
      arrays_[i] = {nullptr, binding.shape.evaluate(sizes), binding.strides.evaluate(sizes)};
      const int64_t offset = binding.offset.evaluate(sizes);
      PLAIT_CHECK(lies_within(arrays_[i], offset, counts_[binding.operand]), "the array ",
                  array.name, " is bound outside its operand");
      offsets_[i] = offset * array.dtype.bytes();
    }
  }

  size_t workspace_bytes() const override { return 0; }

  void launch(const PlaitLaunch& launch) const override {
    const auto& inputs = region_.inputs();
    PLAIT_CHECK(launch.buffer_count == inputs.size() + region_.outputs().size() &&
                launch.signals != nullptr);
    std::vector<std::byte*> operands;
    for (const Value* value : region_.nodes().front().inputs) {
      const auto input = std::ranges::find(inputs, value) - inputs.begin();
      operands.push_back(value->is_constant() ? value->data.raw_data()
                                              : address_of(launch.buffers[input]));
    }
    for (size_t i = 0; i < written_.size(); ++i) {
      const size_t operand = written_[i];
      std::byte* output = address_of(launch.buffers[inputs.size() + i]);
      // The region's constants have memory of their own, which no result can take over.
      if (output != operands[operand] && bytes_[operand] > 0)
        std::memcpy(output, operands[operand], bytes_[operand]);
      operands[operand] = output;
    }
    std::deque<LooseCodes> loose;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (const DType dtype = region_.nodes().front().inputs[i]->dtype(); dtype.shares_words())
        operands[i] = loose.emplace_back(dtype, operands[i], counts_[i]).data();
    }
    std::vector<Elements> arrays = arrays_;
    for (size_t i = 0; i < offsets_.size(); ++i) {
      const int operand = bound_.bindings[i].operand;
      if (operand >= 0) arrays[i].data = operands[operand] + offsets_[i];
    }
    interpret(*bound_.code, arrays, *launch.signals);
    for (const LooseCodes& codes : loose) codes.write_back();
  }

 private:
  const Graph& region_;
  const lang::BoundCode& bound_;
  std::vector<size_t> written_;
  std::vector<int64_t> bytes_, counts_;  // By operand.
  std::vector<Elements> arrays_;
  std::vector<int64_t> offsets_;  // In bytes.
};

class CompiledCode final : public CompiledKernel {
 public:
  explicit CompiledCode(const Graph& region)
      : region_(region.shared_from_this()),
        bound_(lang::BoundCode::from(region.nodes().front().attributes)) {}

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int /*threads*/) const override {
    return std::make_unique<PreparedCode>(*region_, bound_, region_sizes(sizes));
  }

 private:
  std::shared_ptr<const Graph> region_;
  lang::BoundCode bound_;
};

}  // namespace

bool holds_bound_code(const Node& node) {
  return node.op->name() == "BoundKernel" || node.op->name() == "KernelLoop";
}

std::unique_ptr<CompiledKernel> compile_bound_code(const Graph& region) {
  PLAIT_CHECK(region.nodes().size() == 1 && holds_bound_code(region.nodes().front()));
  return std::make_unique<CompiledCode>(region);
}

}  // namespace plait::reference
