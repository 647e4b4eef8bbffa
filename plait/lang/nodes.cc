#include "plait/lang/nodes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/lang/lower.h"
#include "plait/lang/simplify.h"
#include "plait/lang/stages.h"
#include "plait/ops/ops.h"

namespace plait::lang {
namespace {

using Tensors = std::vector<Tensor>;

constexpr auto kAnyNumber = OperandDef::Count::kAnyNumber;

const Code& code_in(const Attributes& attributes) { return *attributes.get<CodePtr>("code"); }

TensorType type_of(const Array& array) { return {array.dtype, Shape(array.extents)}; }

std::vector<TensorType> result_types(const Code& code) {
  std::vector<TensorType> types;
  for (const int result : code.arrays_of(Array::Kind::kResult))
    types.push_back(type_of(code.arrays[result]));
  return types;
}

void check_operand(Call& call, size_t operand, const Code& code, const Array& array) {
  const std::string problem = describe_misfit(code, array, cat(call.type(operand)));
  if (call.dtype(operand) != array.dtype) call.fail(ErrorKind::kType, problem);
  call.check(call.rank(operand) == array.rank(), problem);
  for (int axis = 0; axis < array.rank(); ++axis) {
    const Dim& extent = call.shape(operand)[axis];
    if (array.extents[axis] == kAnyExtent) {
      call.require_at_most(extent, kMostExtent,
                           cat("an extent of ", quote(array.name), " is above ", kMostExtent));
    } else {
      call.require_equal(extent, array.extents[axis], problem);
    }
  }
}

std::vector<TensorType> infer_kernel(Call& call) {
  call.check(call.get<CodePtr>("code") != nullptr, "code is no kernel");
  const Code& code = *call.get<CodePtr>("code");
  const std::vector<int> arrays = code.arrays_of(Array::Kind::kOperand);
  call.check(call.count() == arrays.size(), cat(quote(code.name), " takes ", arrays.size(),
                                                " arguments, but was given ", call.count()));
  for (size_t i = 0; i < arrays.size(); ++i) check_operand(call, i, code, code.arrays[arrays[i]]);
  return result_types(code);
}

std::vector<size_t> written_arguments(const Attributes& attributes) {
  const Code& code = code_in(attributes);
  const Uses uses = uses_of(code);
  const std::vector<int> arrays = code.arrays_of(Array::Kind::kOperand);
  std::vector<size_t> written;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (uses.writes[arrays[i]]) written.push_back(i);
  }
  return written;
}

const OpDef& kernel_op =
    define(OpDef("Kernel", "Runs `code`, a loop kernel, which may write its arguments.")
               .operand("arguments", DTypes::kAny, kAnyNumber)
               .attribute("code", AttributeKind::kCode)
               .infer_list(infer_kernel)
               .writes(written_arguments)
               .speaks([](const Attributes& attributes) { return must_run(code_in(attributes)); }));

std::vector<size_t> written_memory(const Attributes& attributes) {
  const Ints& written = attributes.get<Ints>("written");
  return {written.begin(), written.end()};
}

// An op on memory, with the attributes of `BoundCode`.
OpDef bound_op(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .internal()
      .called("kernel")
      .operand("memory", DTypes::kAny, kAnyNumber)
      .attribute("code", AttributeKind::kCode)
      .attribute("operands", AttributeKind::kInts)
      .attribute("layout", AttributeKind::kShape)
      .attribute("written", AttributeKind::kInts)
      .attribute("speaks", false)
      .speaks([](const Attributes& attributes) { return attributes.get<bool>("speaks"); });
}

// Passes take it that a kernel has a result, so one that writes nothing has an empty one.
std::vector<TensorType> infer_new_memory(Call& call) {
  std::vector<TensorType> types;
  for (const int64_t operand : call.get<Ints>("written")) types.push_back(call.type(operand));
  if (types.empty()) types.push_back({DType::kUInt8, {0}});
  return types;
}

Attributes attributes_of(const BoundCode& bound) {
  Attributes attributes = bound.attributes();
  attributes.set("speaks", must_run(*bound.code));
  return attributes;
}

// Records a pure node, and gives `memory` its results.
void update(const OpDef& op, const Attributes& attributes, Tensors& memory) {
  const Tensors results = record(op, memory, attributes);
  const std::vector<size_t> written = written_memory(attributes);
  for (size_t i = 0; i < written.size(); ++i) memory[written[i]] = results[i];
}

// A clone, so that it never comes to share its memory with equal zeros.
Tensor own_zeros(const TensorType& type) { return ops::clone(ops::zeros(type.shape, type.dtype)); }

const OpDef& on_memory_op =
    define(bound_op("KernelOnMemory", "Runs `code` on arrays that lie in `memory`.")
               .infer_list([](Call& call) { return result_types(*call.get<CodePtr>("code")); })
               .writes(written_memory));

const OpDef& loop_op = define(
    bound_op("KernelLoop", "What one stage of a kernel leaves in `memory`.")
        .infer_list(infer_new_memory)
        .takes_over(written_memory)
        .loop_nest([](const Node& node, std::span<const int> buffers, loops::Kernel& kernel) {
          lower(BoundCode::from(node.attributes), buffers, kernel);
        }));

// Has an array that is only read take its elements from beneath the views that make it, which then
// need not be stored. It stops short of what the stage writes, which would have to be copied whole.
Tensor beneath_views(Binding& binding, const Tensor& memory, const Tensors& written) {
  const auto is_written = [&](const Value* value) {
    return std::ranges::count(written, value, &Tensor::value) > 0;
  };
  const Value* value = memory.value();
  if (binding != Binding::whole(binding.operand, value->shape())) return memory;
  constexpr size_t kMostViews = 8;
  std::vector<const Node*> views;
  while (views.size() < kMostViews && value->producer != nullptr &&
         value->producer->op->view_map() && !is_written(value->producer->inputs.front())) {
    value = views.emplace_back(value->producer)->inputs.front();
  }
  for (; !views.empty(); views.pop_back()) {
    if (const std::optional<Binding> strided = Binding::through(binding.operand, views)) {
      binding = *strided;
      return Tensor(views.back()->inputs.front());
    }
  }
  return memory;
}

// The node takes only the memory that the stage uses.
void record_as_loop(BoundCode stage, Tensors& memory) {
  const Uses uses = uses_of(*stage.code);
  const std::vector<size_t> positions = stage.written();
  Tensors operands;
  for (const size_t position : positions) operands.push_back(memory[position]);
  const Tensors written = operands;
  for (size_t array = 0; array < stage.bindings.size(); ++array) {
    Binding& binding = stage.bindings[array];
    if (binding.operand < 0 || (!uses.reads[array] && !uses.writes[array])) {
      binding.operand = -1;
      continue;
    }
    auto slot =
        std::ranges::find(positions, static_cast<size_t>(binding.operand)) - positions.begin();
    if (slot == std::ssize(positions)) {
      const Tensor source = beneath_views(binding, memory[binding.operand], written);
      slot = std::ssize(operands);
      operands.push_back(source);
    }
    binding.operand = static_cast<int>(slot);
  }
  update(loop_op, attributes_of(stage), operands);
  for (size_t i = 0; i < positions.size(); ++i) memory[positions[i]] = operands[i];
}

// The dimension that a scalar is, or null.
const Dim* dimension_in(const Value* value) {
  if (value->producer != nullptr && value->producer->is("Cast"))
    value = value->producer->inputs.front();
  return value->producer != nullptr && value->producer->is("Size")
             ? &value->producer->attributes.get<Dim>("value")
             : nullptr;
}

// A count that is passed beside its array becomes that array's extent, so that a loop up to it is
// seen to cover the array.
void name_extents(Code& code, const std::vector<Binding>& bindings, int count,
                  const Dim& dimension) {
  for (int array = 0; std::cmp_less(array, bindings.size()); ++array) {
    const Shape& shape = bindings[array].shape;
    const auto axis = static_cast<int>(std::ranges::find(shape, dimension) - shape.begin());
    if (axis == shape.rank()) continue;
    return walk(code.body, [&](Instruction& load) {
      if (load.array != count) return;
      load = {.opcode = Opcode::kExtent, .results = load.results, .array = array, .axis = axis};
    });
  }
}

// With what the graph knows of its scalar arguments.
BoundCode simplified(const BoundCode& bound, const Tensors& memory, const Ints& written) {
  Code code = *bound.code;
  std::map<int, Scalar> known;
  for (int array = 0; std::cmp_less(array, bound.bindings.size()); ++array) {
    const Binding& binding = bound.bindings[array];
    if (binding.operand < 0 || !binding.shape.empty() || written.contains(binding.operand))
      continue;
    const Value* value = memory[binding.operand].value();
    if (value->type != type_of(code.arrays[array])) continue;
    if (value->is_constant()) known.emplace(array, value->data.item());
    if (const Dim* dimension = dimension_in(value); dimension && value->dtype() == DType::kInt32)
      name_extents(code, bound.bindings, array, *dimension);
  }
  return {std::make_shared<const Code>(simplify(std::move(code), bound.bindings, known)),
          bound.bindings};
}

Tensors record_stages(const Application& in) {
  const Ints& written = in.get<Ints>("written");
  Tensors memory = in.operands;
  Stages split = split_stages(simplified(BoundCode::from(in.attributes), memory, written),
                              static_cast<int>(memory.size()));
  for (const TensorType& type : split.temporaries) memory.push_back(own_zeros(type));
  for (BoundCode& stage : split.stages) {
    if (!in.get<bool>("may_fuse") || !record_as_elements(stage, memory))
      record_as_loop(std::move(stage), memory);
  }
  Tensors results;
  for (const int64_t operand : written) results.push_back(memory[operand]);
  if (results.empty()) results.push_back(ops::zeros(in.result.shape, in.result.dtype));
  return results;
}

const OpDef& bound_kernel_op = define(bound_op("BoundKernel", "What `code` leaves in `memory`.")
                                          .attribute("may_fuse", true)
                                          .infer_list(infer_new_memory)
                                          .takes_over(written_memory)
                                          .decompose_list(record_stages));

}  // namespace

Tensors call(const CodePtr& code, const Tensors& operands) {
  return record(kernel_op, operands, {{"code", code}});
}

Tensors call_on_memory(const BoundCode& bound, const Tensors& memory) {
  return record(on_memory_op, memory, attributes_of(bound));
}

Outcome run_bound(const BoundCode& bound, const Tensors& memory, bool may_fuse) {
  Outcome outcome{memory, {}};
  BoundCode pure = bound;
  pure.bindings.resize(bound.code->arrays.size());
  if (const std::vector<int> results = bound.code->arrays_of(Array::Kind::kResult);
      !results.empty()) {
    Code code = *bound.code;
    for (const int result : results) {
      const TensorType type = type_of(code.arrays[result]);
      code.arrays[result].kind = Array::Kind::kOperand;
      pure.bindings[result] = Binding::whole(static_cast<int>(outcome.memory.size()), type.shape);
      outcome.memory.push_back(own_zeros(type));
    }
    pure.code = std::make_shared<const Code>(std::move(code));
  }
  Attributes attributes = attributes_of(pure);
  attributes.set("may_fuse", may_fuse);
  update(bound_kernel_op, attributes, outcome.memory);
  outcome.results.assign(outcome.memory.begin() + std::ssize(memory), outcome.memory.end());
  outcome.memory.resize(memory.size());
  return outcome;
}

}  // namespace plait::lang
