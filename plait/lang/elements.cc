// Makes ops of a loop that touches only its own index, one for each array that it writes.
#include <algorithm>
#include <map>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/element.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/updates.h"
#include "plait/lang/cells.h"
#include "plait/lang/lower.h"
#include "plait/lang/stages.h"
#include "plait/ops/ops.h"

namespace plait::lang {
namespace {

Index index_at(std::span<const int64_t> pattern, const Index& variables) {
  Index index;
  for (const int64_t entry : pattern) index.push_back(entry < 0 ? variables[~entry] : Dim(entry));
  return index;
}

// The attributes are those of an `ElementFormula`.
loops::Register compute_element(Element& e) {
  loops::Emitter& out = e.emitter();
  const Code& code = *e.get<CodePtr>("code");
  std::vector<loops::Register> arguments;
  for (const int64_t axis : e.get<Ints>("axes")) arguments.push_back(out.index(e.index()[axis]));
  for (const Dim& size : e.get<Shape>("sizes"))
    arguments.push_back(out.cast(out.index(size), DType::kInt32));
  std::span<const int64_t> patterns = e.get<Ints>("patterns");
  for (size_t i = 0; i < e.count(); ++i) {
    const size_t rank = e.shape(i).size();
    arguments.push_back(out.cast(e.load(i, index_at(patterns.first(rank), e.index())),
                                 e.node().inputs[i]->dtype()));
    patterns = patterns.subspan(rank);
  }
  return out.cast(lower_function(code, code.functions.back(), arguments, out),
                  e.dtype().arithmetic());
}

const OpDef& element_op = define(
    OpDef("KernelElement", "What a loop that touches only its own index leaves in one array.")
        .internal()
        .fuses()
        .takes_packed()
        .operand("operands", DTypes::kAny, OperandDef::Count::kAnyNumber)
        .attribute("code", AttributeKind::kCode)
        .attribute("shape", AttributeKind::kShape)
        .attribute("axes", AttributeKind::kInts)
        .attribute("sizes", AttributeKind::kShape)
        .attribute("patterns", AttributeKind::kInts)
        .infer([](Call& call) {
          return TensorType{call.get<CodePtr>("code")->functions.back().results.front(),
                            call.get<Shape>("shape")};
        })
        .element(compute_element, Cost::kExpensive));

bool is_contiguous(const Binding& binding, const Tensor& memory) {
  const Index index = index_over(binding.shape, "i");
  return binding.shape.numel() == memory.numel() &&
         binding.position(index) == flatten_index(index, binding.shape);
}

Tensor view_of(const Tensor& memory, const Binding& binding) {
  if (is_contiguous(binding, memory))
    return memory.shape() == binding.shape ? memory : ops::reshape(memory, binding.shape);
  return record(op_named("Strided"), {ops::reshape(memory, {memory.numel()})},
                {{"shape", binding.shape}, {"strides", binding.strides}, {"start", binding.offset}})
      .front();
}

// Whether the value lies in the memory of an input or a variable.
bool is_lasting(const Value* value) {
  while (const Node* node = value->producer) {
    const int operand = node->op->is_keeping_bytes()
                            ? 0
                            : overwritten_operand(*node, value->id - node->outputs.front()->id);
    if (operand < 0) return false;
    value = node->inputs[operand];
  }
  return !value->is_constant();
}

Tensor with_elements(const Tensor& memory, const Binding& binding, const Tensor& elements) {
  if (!is_contiguous(binding, memory))
    return put(memory, {view_of(positions_in(memory.shape()), binding), elements});
  const Tensor whole =
      elements.shape() == memory.shape() ? elements : ops::reshape(elements, memory.shape());
  return is_lasting(memory.value()) ? overwrite(memory, whole) : whole;
}

size_t work_of(const Block& block) {
  size_t size = 0;
  walk(block, [&](const Instruction& instruction) {
    size += instruction.opcode == Opcode::kScalar && is_transcendental(instruction.op) ? 20 : 1;
  });
  return size;
}

// By array. Empty if the stage is better left whole.
std::map<int, ElementFormula> formulas_of(const BoundCode& stage, const OwnTurns& turns,
                                          const std::vector<Tensor>& memory) {
  std::map<int, ElementFormula> formulas;
  size_t size = 0;
  for (const auto& [array, pattern] : turns.written) {
    std::optional<ElementFormula> formula = formula_of(stage, turns, array);
    if (!formula) return {};
    // Several arrays or entries that need what they replace in place would force a copy.
    const Binding& target = stage.bindings[array];
    const Tensor& old = memory[target.operand];
    const bool has_entries = std::ranges::any_of(pattern, [](int64_t entry) { return entry >= 0; });
    const bool several = turns.written.size() > 1 ||
                         (has_entries && (is_lasting(old.value()) || !is_contiguous(target, old)));
    const auto is_old = [&](const Cell& cell) { return turns.written.contains(cell.array); };
    if (several && std::ranges::any_of(formula->cells, is_old)) return {};
    size += work_of(formula->code->functions.back().body);
    formulas.emplace(array, std::move(*formula));
  }
  constexpr size_t kSpare = 16;
  if (formulas.size() > 1 && size > work_of(stage.code->body) + kSpare) return {};
  return formulas;
}

}  // namespace

bool record_as_elements(const BoundCode& stage, std::vector<Tensor>& memory) {
  if (uses_of(*stage.code).speaks) return false;
  // An element rule has no loop to carry that demand.
  if (std::ranges::any_of(stage.code->body, &Instruction::in_words)) return false;
  const std::optional<OwnTurns> turns = find_own_turns(stage, memory);
  if (!turns) return false;
  const std::map<int, ElementFormula> formulas = formulas_of(stage, *turns, memory);
  std::map<int, Tensor> views;  // By array.
  for (const auto& [array, formula] : formulas) {
    std::vector<Tensor> operands;
    Ints patterns;
    for (const Cell& cell : formula.cells) {
      const Binding& source = stage.bindings[cell.array];
      Tensor& view = views[cell.array];
      if (!view.defined()) view = view_of(memory[source.operand], source);
      operands.push_back(view);
      patterns.insert(patterns.end(), cell.pattern.begin(), cell.pattern.end());
    }
    const Binding& target = stage.bindings[array];
    const Attributes attributes = {{"code", formula.code},
                                   {"shape", target.shape},
                                   {"axes", formula.axes},
                                   {"sizes", formula.sizes},
                                   {"patterns", patterns}};
    memory[target.operand] = with_elements(memory[target.operand], target,
                                           record(element_op, operands, attributes).front());
  }
  return !formulas.empty();
}

}  // namespace plait::lang
