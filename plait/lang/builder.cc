#include "plait/lang/builder.h"

#include <algorithm>
#include <span>

#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/lang/messages.h"
#include "plait/graph/pools.h"
#include "plait/lang/code_builder.h"
#include "plait/lang/levels/transfers.h"
#include "plait/lang/nodes.h"
#include "plait/lang/operations.h"

namespace plait::lang {

namespace {

bool needs_numbers(ScalarOp op) {
  return op == ScalarOp::kNeg || op == ScalarOp::kAbs || op == ScalarOp::kShiftLeft ||
         op == ScalarOp::kShiftRight || (op >= ScalarOp::kAdd && op <= ScalarOp::kPow);
}

Expr divide_down(const Expr& a, const Expr& b, bool remainder) {
  const std::vector<Expr> operands = {a, b};
  const Operations out = Operations::on(operands);
  const DType dtype = Operations::common_dtype(operands);
  if (dtype.is_float()) {
    if (!remainder) return floor(a / b);
    const Expr rest = apply(ScalarOp::kFmod, operands);
    const Expr divisor = out.handle(out.value(b, dtype));
    return select((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest);
  }
  const int x = out.value(a, dtype);
  const int y = out.value(b, dtype);
  return out.handle(remainder ? out->floor_modulo(x, y) : out->floor_divide(x, y));
}

}  // namespace

DType Expr::dtype() const {
  if (builder_ != nullptr) return builder_->code().values[value_];
  if (!number_.is_integer()) return number_.is_bool() ? DType::kBool : DType::kFloat32;
  if (number_.fits(DType::kInt32)) return DType::kInt32;
  return number_.fits(DType::kInt64) ? DType::kInt64 : DType::kUInt64;
}

Expr apply(ScalarOp op, const std::vector<Expr>& operands) {
  const Operations out = Operations::on(operands);
  std::span<const Expr> rest = operands;
  std::vector<int> values;
  if (op == ScalarOp::kSelect && rest.size() > 1) {
    values.push_back(out.value(rest.front(), DType::kBool));
    rest = rest.subspan(1);
  }
  DType dtype = Operations::common_dtype(rest);
  if (needs_floats(op) && !dtype.is_float()) dtype = DType::kFloat32;
  if (needs_numbers(op) && dtype.is_bool()) dtype = DType::kInt32;
  for (const Expr& operand : rest) values.push_back(out.value(operand, dtype));
  return out.handle(out->apply(op, values));
}

Expr cast(const Expr& x, DType dtype) {
  const Operations out = Operations::on({&x, 1});
  return out.handle(out.value(x, dtype));
}

Expr bitcast(const Expr& x, DType dtype) {
  const Operations out = Operations::on({&x, 1});
  return out.handle(out->bitcast(out.value(x, x.dtype()), dtype));
}

Expr operator/(const Expr& a, const Expr& b) {
  const std::vector<Expr> operands = {a, b};
  const Operations out = Operations::on(operands);
  const DType common = Operations::common_dtype(operands);
  const DType dtype = common.is_float() ? common : DType::kFloat32;
  return out.handle(out->apply(ScalarOp::kDiv, {out.value(a, dtype), out.value(b, dtype)}));
}

Expr operator%(const Expr& a, const Expr& b) { return divide_down(a, b, true); }

Expr floor_divide(const Expr& a, const Expr& b) { return divide_down(a, b, false); }

std::vector<Tensor> Kernel::run(std::vector<Argument> arguments) const {
  const Code& code = *lowered_.code;
  std::vector<int> arrays = code.arrays_of(Array::Kind::kOperand);
  arrays.resize(arrays.size() - stores().size());
  const bool draws = lowered_.seed >= 0;
  if (arguments.size() != arrays.size()) {
    fail(ErrorKind::kValue, heading(code, ""), "expected ", arrays.size(), " arguments",
         draws ? ", the last of them the seed" : "", ", got ", arguments.size());
  }
  if (draws) {
    std::rotate(arguments.begin() + (std::ranges::find(arrays, lowered_.seed) - arrays.begin()),
                arguments.end() - 1, arguments.end());
  }
  std::vector<Tensor> operands;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& array = code.arrays[arrays[i]];
    const Scalar* number = std::get_if<Scalar>(&arguments[i]);
    if (number != nullptr && (array.rank() > 0 || arrays[i] == lowered_.seed))
      fail(ErrorKind::kType, heading(code, ""), array.name, " needs a tensor, got ", *number);
    operands.push_back(number == nullptr ? std::get<Tensor>(arguments[i])
                                         : scalar_tensor(*number, array.dtype));
  }
  for (const levels::StorePtr& store : stores()) operands.push_back(operand_for(*store));
  try {
    std::vector<Tensor> results;
    const auto launch = [&] { results = call(lowered_.code, operands); };
    lowered_.is_repeatable ? repeat_while_pools_grow(launch) : launch();
    return results;
  } catch (const Error&) {
    if (GraphScope::current() != nullptr) throw;
    for (const levels::Node* pointer : lowered_.deactivated) tidy(*pointer->tree);
    throw;
  }
}

Builder::Builder(std::string name, bool strict)
    : builder_(std::make_shared<CodeBuilder>(std::move(name), strict)) {}

Expr Builder::scalar(std::string name, DType dtype) {
  return array(std::move(name), dtype, 0).at({});
}

Grid Builder::array(std::string name, DType dtype, int rank) {
  if (rank < 0 || rank > kMaxRank)
    fail(ErrorKind::kValue, "expected a rank from 0 to ", kMaxRank, " for ", name, ", got ", rank);
  return {builder_, builder_->add_array({Array::Kind::kOperand, std::move(name), dtype,
                                         Ints::filled(rank, kAnyExtent)})};
}

Place Builder::result(std::string name, DType dtype) {
  return result(std::move(name), dtype, {}).at({});
}

Grid Builder::result(std::string name, DType dtype, Ints extents) {
  return {builder_,
          builder_->add_array({Array::Kind::kResult, std::move(name), dtype, std::move(extents)})};
}

Grid Builder::local(std::string name, DType dtype, Ints extents) {
  return {builder_, builder_->declare(dtype, std::move(extents), std::move(name))};
}

Place Builder::variable(const Expr& first) {
  const Place place = local("variable", first.dtype(), {}).at({});
  place = first;
  return place;
}

Grid Builder::field(const Field& field) {
  return {builder_, stand_ins_.field(*builder_, field.store(), field.store().field_name)};
}

Expr Builder::constant(const Scalar& value, DType dtype) {
  return Operations(builder_).handle(builder_->constant(value, dtype));
}

Expr Builder::random(DType dtype) { return Operations(builder_).handle(builder_->random(dtype)); }

std::vector<Expr> Builder::begin_for(const std::vector<Turns>& axes, bool parallel, bool in_words) {
  const Operations out(builder_);
  std::vector<int> bounds;
  for (const Turns& axis : axes) {
    DType dtype = Operations::common_dtype(std::vector{axis.begin, axis.end});
    if (dtype.is_integer() && dtype != DType::kInt32)
      dtype = dtype.bits() < 32 ? DType::kInt32 : DType::kInt64;
    bounds.insert(bounds.end(), {out.value(axis.begin, dtype), out.value(axis.end, dtype)});
  }
  std::vector<Expr> variables;
  for (const int variable : out->begin_for(bounds, parallel, in_words))
    variables.push_back(out.handle(variable));
  return variables;
}

void Builder::parallel_for(const Turns& i, const std::function<void(Expr)>& body) {
  parallel_for(std::vector{i}, [&](const std::vector<Expr>& index) { body(index[0]); });
}

void Builder::parallel_for(const Turns& i, const Turns& j,
                           const std::function<void(Expr, Expr)>& body) {
  parallel_for(std::vector{i, j},
               [&](const std::vector<Expr>& index) { body(index[0], index[1]); });
}

void Builder::parallel_for(const std::vector<Turns>& axes,
                           const std::function<void(const std::vector<Expr>&)>& body) {
  body(begin_for(axes, true));
  builder_->end();
}

void Builder::parallel_for_in_words(const std::vector<Turns>& axes,
                                    const std::function<void(const std::vector<Expr>&)>& body) {
  body(begin_for(axes, true, true));
  builder_->end();
}

void Builder::serial_for(const Turns& i, const std::function<void(Expr)>& body) {
  body(begin_for({i}, false)[0]);
  builder_->end();
}

void Builder::while_loop(const std::function<Expr()>& condition, const Statements& body) {
  builder_->begin_loop();
  if_then(condition(), [] {}, [this] { break_loop(); });
  body();
  builder_->end();
}

void Builder::break_loop() { builder_->emit_break(); }

void Builder::continue_loop() { builder_->emit_continue(); }

void Builder::if_then(const Expr& condition, const Statements& body, const Statements& otherwise) {
  builder_->begin_if(Operations(builder_).value(condition, DType::kBool));
  body();
  if (otherwise) {
    builder_->begin_else();
    otherwise();
  }
  builder_->end();
}

void Builder::for_active(const Level& level,
                         const std::function<void(const std::vector<Expr>&)>& body, bool in_words) {
  std::vector<int> variables =
      builder_->begin_for(stand_ins_.bounds(*builder_, level.node()), true, in_words);
  variables.resize(level.shape().size());
  std::vector<Expr> cell;
  for (const int variable : variables) cell.push_back(Operations(builder_).handle(variable));
  body(cell);
  builder_->end();
}

std::vector<int> Builder::values_of(const std::vector<Expr>& indices) const {
  return Operations(builder_).values(indices);
}

Expr Builder::is_active(const Level& level, const std::vector<Expr>& cell) {
  return Operations(builder_).handle(
      stand_ins_.is_active(*builder_, level.node(), values_of(cell)));
}

void Builder::activate(const Level& level, const std::vector<Expr>& cell) {
  stand_ins_.activate(*builder_, level.node(), values_of(cell));
}

void Builder::deactivate(const Level& level, const std::vector<Expr>& cell) {
  stand_ins_.deactivate(*builder_, level.node(), values_of(cell));
}

Expr Builder::length(const Level& level, const std::vector<Expr>& list) {
  return Operations(builder_).handle(stand_ins_.length(*builder_, level.node(), values_of(list)));
}

Expr Builder::append(const Level& level, const std::vector<Expr>& list) {
  return Operations(builder_).handle(stand_ins_.append(*builder_, level.node(), values_of(list)));
}

void Builder::print(const std::vector<Phrase>& message) {
  Operations::Message made = Operations(builder_).message(message);
  made.texts.back() += '\n';
  builder_->set_origin("");
  builder_->print(made.texts, made.values, made.formats);
}

void Builder::check(const Located<Expr>& condition, const std::vector<Phrase>& message) {
  const auto complain = [&] {
    const Operations::Message made = Operations(builder_).message(message);
    builder_->set_origin(origin_at(condition.location));
    builder_->fail(made.texts, made.values, made.formats);
  };
  if_then(condition.value, [] {}, complain);
}

Kernel Builder::finish() { return Kernel(stand_ins_.lower(builder_->finish())); }

}  // namespace plait::lang
