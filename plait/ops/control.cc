// The control ops. Their builders are in control_builders.cc.
#include <algorithm>

#include "plait/graph/data_sizes.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr auto kAnyNumber = OperandDef::Count::kAnyNumber;

void require_type(Call& call, const TensorType& given, const TensorType& expected,
                  const std::string& what, std::string_view other) {
  if (given == expected) return;
  const std::string problem = cat(what, " is ", given, ", but ", other, ' ', expected);
  if (given.dtype != expected.dtype) call.fail(ErrorKind::kType, problem);
  call.check(given.shape.size() == expected.shape.size(), problem);
  for (size_t axis = 0; axis < given.shape.size(); ++axis)
    call.require_equal(given.shape[axis], expected.shape[axis], problem);
}

void require_scalar(const Call& call, DType dtype, std::string_view name) {
  const TensorType expected{dtype, {}};
  if (call.type(0) == expected) return;
  call.fail(call.dtype(0) == dtype ? ErrorKind::kValue : ErrorKind::kType,
            cat(name, " must be ", expected));
}

// Checks that the attribute `name` takes the operands from `first` on, and gives its results'
// types.
std::vector<TensorType> apply_body(Call& call, const char* name, size_t first,
                                   bool is_call = false) {
  call.check(call.get<Body>(name) != nullptr, cat(name, " is no graph"));
  const Graph& body = *call.get<Body>(name);
  if (!body.variables().empty()) {
    call.fail(ErrorKind::kValue, cat(name, " has the variable ", quote(body.variables()[0]->name),
                                     ", but only the outermost graph may have any"));
  }
  const std::vector<const Value*>& inputs = body.inputs();
  if (inputs.size() != call.count() - first) {
    call.fail(ErrorKind::kValue, cat(name, " takes ", inputs.size(), " arguments, but was given ",
                                     call.count() - first));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.check(std::cmp_equal(inputs[i]->id, i), "a subgraph must declare its inputs first");
    require_type(call, call.type(first + i), inputs[i]->type, cat("argument ", i),
                 cat(name, " takes"));
  }

  std::vector<TensorType> results;
  const FoundSizes found(body);
  for (const Output& output : body.outputs()) {
    results.push_back(output.value->type);
    const bool is_inner = !is_call && found.occur_in(output.value->shape());
    if (output.target == nullptr) {
      if (!is_inner) continue;
      call.fail(ErrorKind::kValue,
                cat("result ", results.size() - 1, " of ", name, " is ", results.back(),
                    ", but a size that depends on data is known only within the loop or branch "
                    "that finds it; give a mask, or pad to a size from outside"));
    }
    // The body's own plan checks that an update fits its target's memory.
    if (!is_inner)
      require_type(call, results.back(), output.target->type, "an update", "its target is");
    results.back() = call.type(first + output.target->id);
  }
  return results;
}

std::vector<TensorType> infer_loop(Call& call, size_t first) {
  std::vector<TensorType> results = apply_body(call, "body", first);
  const std::vector<Output>& outputs = call.get<Body>("body")->outputs();
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i].target != nullptr) continue;
    if (first + i >= call.count()) {
      call.fail(ErrorKind::kValue,
                cat("body gives ", results.size(), " results, but has only ", call.count() - first,
                    " arguments to carry them to the next turn"));
    }
    require_type(call, results[i], call.type(first + i), cat("result ", i, " of body"),
                 "it replaces an argument that is");
    results[i] = call.type(first + i);
  }
  return results;
}

std::vector<TensorType> infer_repeat(Call& call) {
  require_scalar(call, DType::kInt64, "count");
  return infer_loop(call, 1);
}

std::vector<TensorType> infer_while(Call& call) {
  const std::vector<TensorType> answers = apply_body(call, "condition", 0);
  const std::vector<Output>& outputs = call.get<Body>("condition")->outputs();
  const auto results = std::ranges::count(outputs, nullptr, &Output::target);
  call.check(results == 1 && outputs.front().target == nullptr,
             cat("condition must give one result, but gives ", results));
  require_type(call, answers.front(), {DType::kBool, {}}, "the result of condition", "must be");
  return infer_loop(call, 0);
}

std::vector<TensorType> infer_conditional(Call& call) {
  require_scalar(call, DType::kBool, "condition");
  const std::vector<TensorType> then_results = apply_body(call, "then_branch", 1);
  std::vector<TensorType> results = apply_body(call, "else_branch", 1);
  call.check(then_results.size() == results.size(),
             cat("then_branch gives ", then_results.size(), " results, but else_branch gives ",
                 results.size()));
  const auto target = [&](const char* branch, size_t result) {
    const Value* value = call.get<Body>(branch)->outputs()[result].target;
    return value == nullptr ? -1 : value->id;
  };
  for (size_t i = 0; i < results.size(); ++i) {
    call.check(target("then_branch", i) == target("else_branch", i),
               "the branches must update the same arguments in the same order");
    require_type(call, then_results[i], results[i], cat("result ", i, " of then_branch"),
                 "that of else_branch is");
  }
  return results;
}

const OpDef& call_op = define(
    OpDef("Call", "Runs `body` on the arguments.")
        .control(Control::kCall)
        .operand("arguments", DTypes::kAny, kAnyNumber)
        .attribute("body", AttributeKind::kBody)
        .infer_list([](Call& call) { return apply_body(call, "body", 0, /*is_call=*/true); }));

const OpDef& repeat_op = define(
    OpDef("Repeat", "Runs `body` `count` times. Its results replace the first arguments each time.")
        .control(Control::kRepeat)
        .operand("count", DTypes::kIntegers)
        .operand("arguments", DTypes::kAny, kAnyNumber)
        .attribute("body", AttributeKind::kBody)
        .infer_list(infer_repeat));

const OpDef& while_op = define(
    OpDef("While",
          "Runs `body` while `condition` gives true. Its results replace the first arguments.")
        .called("while_loop")
        .control(Control::kWhile)
        .operand("arguments", DTypes::kAny, kAnyNumber)
        .attribute("condition", AttributeKind::kBody)
        .attribute("body", AttributeKind::kBody)
        .infer_list(infer_while));

const OpDef& conditional_op =
    define(OpDef("Conditional", "Runs `then_branch` if `condition` is true, else `else_branch`.")
               .control(Control::kConditional)
               .operand("condition", DTypes::kBools)
               .operand("arguments", DTypes::kAny, kAnyNumber)
               .attribute("then_branch", AttributeKind::kBody)
               .attribute("else_branch", AttributeKind::kBody)
               .infer_list(infer_conditional));

}  // namespace
}  // namespace plait::ops
