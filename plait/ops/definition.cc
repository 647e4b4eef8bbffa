#include "plait/ops/definition.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <mutex>

namespace plait::ops {
namespace {

// Written only while the library loads, and never destroyed.
std::map<std::string, Function>& functions() {
  static auto* const table = new std::map<std::string, Function>();
  return *table;
}

// For each other name, the function that it stands for.
std::map<std::string, std::string>& other_names() {
  static auto* const table = new std::map<std::string, std::string>();
  return *table;
}

// Files load in no fixed order, so this waits until the table is first read.
void add_other_names() {
  for (const auto& [other, name] : other_names()) {
    PLAIT_CHECK(functions().contains(name) && !functions().contains(other), other);
    for (const char* suffix : {"", "_"}) {
      const auto found = functions().find(name + suffix);
      if (found == functions().end()) continue;
      Function function = found->second;
      function.same_as = std::exchange(function.name, other + suffix);
      function.doc = cat("Another name for `", function.same_as, "`.");
      functions()[other + suffix] = std::move(function);
    }
  }
}

// What PopXL, PyTorch and the Array API standard call the parameters that many functions share.
void add_usual_keywords(std::vector<Parameter>& parameters) {
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(parameters, [&](const Parameter& p) { return p.is_called(name); });
  };
  const auto add = [&](std::string_view name, const char* other) {
    const auto found = std::ranges::find(parameters, name, &Parameter::name);
    if (found != parameters.end() && !has(other)) found->other_names.emplace_back(other);
  };
  if (parameters.front().name == "x") add("x", "t");
  if (has("x") && has("y")) {
    add("x", "lhs");
    add("y", "rhs");
  }
  add("tensors", "ts");
  add("diagonal", "k");
  add("axis", "dim");
}

[[noreturn]] void fail_at_origin(ErrorKind kind, const std::string& message) {
  const std::string* origin = OriginScope::current();
  fail(kind, with_origin(origin == nullptr ? "" : *origin, message));
}

// `bool`, integer, float: a value may be written to a tensor of its own category or a later one.
int category(DType dtype) { return dtype.is_bool() ? 0 : dtype.is_integer() ? 1 : 2; }

bool overflows(const Operand& operand, DType dtype) {
  const Scalar* number = operand.if_scalar();
  return number != nullptr && !number->is_float() && dtype.is_integer() && !number->fits(dtype);
}

bool is_packed_float(DType dtype) { return dtype.is_packed() && dtype.is_float(); }

// Whether a cast would wrap or saturate the number, or make NaN of it.
bool is_beyond(const Operand& operand, DType dtype) {
  if (operand.if_tensor() != nullptr) return false;
  if (dtype.is_fixed() || operand.if_scalar() == nullptr) return true;
  const auto number = operand.if_scalar()->as<double>();
  return !(number >= Scalar::lowest(dtype).as<double>() &&
           number <= Scalar::highest(dtype).as<double>());
}

// A number may lie far outside a packed dtype's range, as the 2 of `x / 2` does for fixed point.
bool meets_number(DType dtype, const Operands& operands) {
  return is_packed_float(dtype) &&
         std::ranges::any_of(operands, [&](const Operand& one) { return is_beyond(one, dtype); });
}

// Of an elementwise op on `count` operands of `dtype`. Inference costs more than a small eager op,
// so each thread remembers its last few answers.
DType result_dtype(const OpDef& op, size_t count, DType dtype, const Attributes& attributes) {
  struct Answer {
    const OpDef* op = nullptr;
    size_t count = 0;
    DType dtype, result;
  };
  thread_local std::array<Answer, 8> answers;
  for (const Answer& answer : answers) {
    if (answer.op == &op && answer.count == count && answer.dtype == dtype && attributes.empty())
      return answer.result;
  }
  const std::string* origin = OriginScope::current();
  const std::vector<TensorType> scalars(count, {dtype, {}});
  const DType result =
      infer(op, scalars, attributes, origin == nullptr ? "" : *origin).results.front().dtype;
  if (attributes.empty()) {
    std::shift_right(answers.begin(), answers.end(), 1);
    answers.front() = {&op, count, dtype, result};
  }
  return result;
}

}  // namespace

CallSite::CallSite(const Operand& operand) {
  if (GraphScope::current() == nullptr || OriginScope::current() != nullptr) return;
  const std::string_view file = operand.location().file_name();
  for (const std::string_view own : {"plait/ops/", "plait/sparse/"}) {
    if (file.find(own) != std::string_view::npos) return;
  }
  scope_.emplace(origin_at(operand.location()));
}

Tensor apply_op(const OpDef& op, const Operands& operands, Attributes attributes) {
  return std::move(apply_list_op(op, operands, std::move(attributes)).front());
}

std::vector<Tensor> apply_list_op(const OpDef& op, const Operands& operands,
                                  Attributes attributes) {
  std::optional<CallSite> site;
  if (!operands.empty()) site.emplace(operands.front());
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) tensors.push_back(operand.to_tensor());
  if (op.effect() != Effect::kPure && operands.front().if_tensor() == nullptr) {
    fail_at_origin(ErrorKind::kType, op.function_name() + ": x must be a tensor, but is a number");
  }
  return record(op, tensors, std::move(attributes));
}

DType promoted_dtype(std::string_view function, const Operands& operands, Promotion promotion) {
  if (promotion == Promotion::kBool) return DType::kBool;
  const bool only_numbers = std::ranges::none_of(operands, &Operand::if_tensor);
  std::optional<DType> so_far;
  for (const Operand& operand : operands) {
    const bool compared_dim = promotion == Promotion::kComparison && operand.if_dim() != nullptr;
    if (operand.if_tensor() == nullptr && !only_numbers && !compared_dim) continue;
    const DType dtype = so_far.value_or(operand.dtype());
    const std::optional<DType> both = plait::promote(dtype, operand.dtype());
    if (!both && promotion == Promotion::kFloat) return DType::kFloat32;
    if (!both) {
      fail_at_origin(ErrorKind::kType, cat(function, ": no dtype holds both ", dtype, " and ",
                                           operand.dtype(), "; cast one of them"));
    }
    so_far = both;
  }
  DType dtype = so_far.value_or(DType::kBool);
  for (const Operand& operand : operands) {
    if (category(operand.dtype()) > category(dtype)) dtype = operand.dtype();
  }
  return promotion == Promotion::kFloat && !dtype.is_float() ? DType::kFloat32 : dtype;
}

Operand with_dtype(const Operand& operand, DType dtype) {
  const CallSite site(operand);
  return {operand.to_tensor(dtype), operand.location()};
}

Operands promote(std::string_view function, Operands operands, Promotion promotion) {
  const CallSite site(operands.front());
  DType dtype = promoted_dtype(function, operands, promotion);
  for (Operand& operand : operands) {
    if (!overflows(operand, dtype)) continue;
    if (promotion != Promotion::kComparison) {
      fail_at_origin(ErrorKind::kValue,
                     cat(function, ": ", *operand.if_scalar(), " does not fit in ", dtype));
    }
    // Every value of the dtype compares with it as with an infinity.
    operand = {operand.if_scalar()->as<double>() * std::numeric_limits<double>::infinity(),
               operand.location()};
    dtype = DType::kFloat32;
  }
  for (Operand& operand : operands) {
    if (operand.if_tensor() == nullptr || operand.dtype() != dtype)
      operand = with_dtype(operand, dtype);
  }
  return operands;
}

Tensor apply_elementwise(const OpDef& op, Promotion promotion, Operands operands,
                         Attributes attributes) {
  const DType common = std::ranges::any_of(operands, is_packed_float, &Operand::dtype)
                           ? promoted_dtype(op.function_name(), operands, promotion)
                           : DType();
  if (meets_number(common, operands)) {
    const CallSite site(operands.front());
    for (Operand& operand : operands) operand = with_dtype(operand, common.arithmetic());
    const Tensor wide = apply_op(op, operands, std::move(attributes));
    return wide.dtype().is_float() ? cast(wide, common) : wide;
  }
  return apply_op(op, promote(op.function_name(), std::move(operands), promotion),
                  std::move(attributes));
}

Tensor apply_inplace(const OpDef& op, Promotion promotion, Operands operands,
                     Attributes attributes) {
  const Operand target = operands.front();
  const CallSite site(target);
  const std::string function = op.function_name() + '_';
  const DType common = promoted_dtype(function, operands, promotion);
  const DType result = result_dtype(op, operands.size(), common, attributes);
  if (common == target.dtype() && result == common && !meets_number(common, operands)) {
    return apply_op(*op.inplace(), promote(function, std::move(operands), promotion),
                    std::move(attributes));
  }
  check_writable_result(function, target, result);
  return copy_(target,
               apply_elementwise(op, promotion, std::move(operands), std::move(attributes)));
}

void check_writable_result(std::string_view function, const Operand& target, DType result) {
  if (category(result) <= category(target.dtype())) return;
  refuse(ErrorKind::kType, function,
         cat("a write keeps its target's dtype, but the result is ", result), target);
}

void refuse(ErrorKind kind, std::string_view function, std::string_view problem, const Operand& x) {
  const CallSite site(x);
  fail_at_origin(kind, cat(function, ": ", problem, ": x is ", TensorType{x.dtype(), x.shape()}));
}

int64_t normalize_axis(std::string_view function, int64_t axis, const Operand& x, int rank) {
  if (rank < 0) rank = x.rank();
  if (axis < -rank || axis >= rank)
    refuse(ErrorKind::kValue, function, cat("there is no axis ", axis), x);
  return axis < 0 ? axis + rank : axis;
}

Ints normalize_axes(std::string_view function, const Axes& axes, const Operand& x, int rank) {
  if (!axes) return Ints::range(0, x.rank());
  Ints result;
  for (const int64_t given : *axes) {
    const int64_t axis = normalize_axis(function, given, x, rank);
    if (result.contains(axis))
      refuse(ErrorKind::kValue, function, cat(*axes, " names axis ", axis, " twice"), x);
    result.push_back(axis);
  }
  return result;
}

Ints other_axes(int rank, const Ints& axes) {
  Ints others = Ints::range(0, rank);
  std::erase_if(others, [&](int64_t axis) { return axes.contains(axis); });
  return others;
}

Ints spread(const Ints& values, size_t count) {
  return values.size() == 1 ? Ints::filled(count, values[0]) : values;
}

size_t choose(std::string_view function, std::string_view parameter, std::string_view given,
              std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, given);
  if (found != choices.end()) return found - choices.begin();
  fail_at_origin(ErrorKind::kValue,
                 cat(function, ": ", parameter, " must be one of ",
                     join(choices, ", ", [](std::string_view choice) { return quote(choice); }),
                     ", but is ", quote(given)));
}

OpDef::Decomposition widened(OpDef::Decomposition decomposition) {
  return [decomposition = std::move(decomposition)](const Application& in) {
    std::vector<Tensor> operands;
    operands.reserve(in.operands.size());
    for (const Tensor& operand : in.operands)
      operands.push_back(Operand(operand).to_tensor(operand.dtype().arithmetic()));
    return Operand(decomposition({operands, in.attributes, in.result})).to_tensor(in.result.dtype);
  };
}

Tensor positions(const Shape& shape, int64_t axis) {
  return reshape(arange(0, shape[axis], DType::kInt64),
                 Shape::filled(shape.size() - axis, 1).with(0, shape[axis]));
}

OpDef unary_op(std::string name, std::string doc, DTypes dtypes) {
  return OpDef(std::move(name), std::move(doc)).operand("x", dtypes).elementwise();
}

OpDef binary_op(std::string name, std::string doc, DTypes dtypes) {
  return unary_op(std::move(name), std::move(doc), dtypes).operand("y", dtypes);
}

const Function& internal::add_function(Function function,
                                       std::initializer_list<ArgumentKind> kinds) {
  PLAIT_CHECK(function.parameters.size() == kinds.size() && !functions().contains(function.name),
              function.name);
  const ArgumentKind* kind = kinds.begin();
  for (Parameter& parameter : function.parameters) {
    parameter.kind = *kind++;
    if (!parameter.default_value) continue;
    const auto given = static_cast<ArgumentKind>(parameter.default_value->index());
    if (given == ArgumentKind::kNone) parameter.accepts_none = true;
    PLAIT_CHECK(given == ArgumentKind::kNone || given == parameter.kind, function.name, ' ',
                parameter.name);
  }
  add_usual_keywords(function.parameters);
  const std::string name = function.name;
  return functions()[name] = std::move(function);
}

std::string internal::twin_doc(const std::string& name, Effect effect,
                               const std::vector<Parameter>& parameters) {
  const std::string target = cat('`', parameters.front().name, '`');
  return effect == Effect::kView
             ? cat("As `", name, "`, but the result is an alias of ", target, '.')
             : cat("Writes the result of `", name, "` into ", target,
                   ", and returns an alias of it.");
}

const std::string& expose_as(std::string other, std::string name) {
  return other_names().emplace(std::move(other), std::move(name)).first->first;
}

bool Parameter::is_called(std::string_view keyword) const {
  return name == keyword || std::ranges::count(other_names, keyword) > 0;
}

std::vector<const Function*> all_functions() {
  static std::once_flag once;
  std::call_once(once, add_other_names);
  std::vector<const Function*> table;
  for (const auto& [name, function] : functions()) table.push_back(&function);
  return table;
}

}  // namespace plait::ops
