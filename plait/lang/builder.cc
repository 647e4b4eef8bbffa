#include "plait/lang/builder.h"

#include <algorithm>
#include <span>

#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/lang/messages.h"
#include "plait/lang/code_builder.h"
#include "plait/lang/levels/transfers.h"
#include "plait/lang/nodes.h"

namespace plait::lang {

// Between handles and the positions that a `CodeBuilder` takes.
class Operations {
 public:
  explicit Operations(std::shared_ptr<CodeBuilder> builder) : builder_(std::move(builder)) {}

  // For the kernel that the operands belong to.
  static Operations on(std::span<const Expr> operands) {
    for (const Expr& operand : operands) {
      if (operand.builder_ != nullptr) return Operations(operand.builder_);
    }
    fail(ErrorKind::kValue, "numbers alone belong to no kernel: make one a Builder::constant");
  }

  // Values promote as tensors do. A number takes their dtype if that is of its kind and holds it.
  static DType common_dtype(std::span<const Expr> operands) {
    std::optional<DType> common;
    const auto include = [&](DType dtype) {
      const std::optional<DType> both = common ? promote(*common, dtype) : dtype;
      if (!both) fail(ErrorKind::kType, "no dtype holds both ", *common, " and ", dtype);
      common = both;
    };
    for (const Expr& operand : operands) {
      if (operand.builder_ != nullptr) include(operand.dtype());
    }
    for (const Expr& operand : operands) {
      if (operand.builder_ != nullptr || (common && common->is_float())) continue;
      const Scalar& number = operand.number_;
      if (!common || number.is_float() || common->is_bool() || !number.fits(*common))
        include(operand.dtype());
    }
    PLAIT_CHECK(common.has_value());
    return *common;
  }

  CodeBuilder* operator->() const { return builder_.get(); }

  Expr handle(int value) const { return {builder_, value}; }

  int value(const Expr& x, DType dtype) const {
    if (x.builder_ == nullptr) return builder_->constant(x.number_, dtype);
    if (x.builder_ != builder_) {
      fail(ErrorKind::kValue, heading(builder_->code(), ""), "a value of the kernel ",
           x.builder_->code().name, " cannot be used here");
    }
    return builder_->cast(x.value_, dtype);
  }

  // The arguments of `CodeBuilder::print` and `CodeBuilder::fail`.
  struct Message {
    std::vector<std::string> texts{""}, formats{};
    std::vector<int> values{};
  };

  Message message(const std::vector<Phrase>& phrases) const {
    Message made;
    for (const Phrase& phrase : phrases) {
      if (!phrase.value) {
        made.texts.back() += phrase.text;
        continue;
      }
      made.values.push_back(value(*phrase.value, phrase.value->dtype()));
      made.formats.push_back(phrase.text);
      made.texts.emplace_back();
    }
    return made;
  }

 private:
  std::shared_ptr<CodeBuilder> builder_;
};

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

Place::Place(std::shared_ptr<CodeBuilder> builder, int array, std::vector<int> indices,
             std::string origin)
    : builder_(std::move(builder)),
      array_(array),
      indices_(std::move(indices)),
      origin_(std::move(origin)) {}

DType Place::dtype() const {
  return member_ ? member_->dtype : builder_->code().arrays[array_].dtype;
}

Expr Place::shown(int element) const {
  Expr value = Operations(builder_).handle(element);
  const DType held = dtype();
  if (member_) value = bitcast(cast(value >> member_->first, qint(held.bits(), false)), held);
  if (!held.is_packed()) return value;
  return cast(value, held.is_float() ? held.arithmetic() : DType::integer(4, held.is_signed()));
}

Expr Place::member_bits(const Expr& value) const {
  const Operations out(builder_);
  const Expr code = bitcast(out.handle(out.value(value, dtype())), qint(dtype().bits(), false));
  return cast(code, out->code().arrays[array_].dtype) << member_.value().first;
}

Expr Place::other_bits() const {
  const Operations out(builder_);
  const uint64_t own = dtype().code_mask() << member_.value().first;
  return out.handle(out->constant(~own, out->code().arrays[array_].dtype));
}

Place Place::bits(int first, DType member) const {
  const DType word = dtype();
  if (!word.is_unsigned() || word.is_packed() || !member.is_packed()) {
    fail(ErrorKind::kType,
         "bits: a word is a plain unsigned integer, and holds packed dtypes, but ", word,
         " was to hold ", member);
  }
  if (first < 0 || first > word.bits() - member.bits()) {
    fail(ErrorKind::kValue, "bits: ", member.bits(), " bits from bit ", first,
         " overflow a word of ", word.bits());
  }
  Place part = *this;
  part.member_ = {first, member};
  return part;
}

Place::operator Expr() const {
  builder_->set_origin(origin_);
  return shown(builder_->load(array_, indices_));
}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
void Place::operator=(const Expr& value) const {
  builder_->set_origin(origin_);
  if (!member_)
    return builder_->store(array_, indices_, Operations(builder_).value(value, dtype()));
  const Place word(builder_, array_, indices_, origin_);
  const Expr own = member_bits(value);
  word &= own | other_bits();
  word |= own;
}

void Place::operator-=(const Expr& value) const {
  const Operations out(builder_);
  // An unsigned packed float holds no term's negative.
  if (dtype().kind() == DType::Kind::kPackedFloat) {
    update([&](const Expr& old) { return old - value; });
  } else {
    *this += -out.handle(out.value(value, dtype()));
  }
}

Expr Place::atomic(ScalarOp op, const Expr& value) const {
  const Operations out(builder_);
  const int term = out.value(value, dtype());
  if (member_) return update([&](const Expr& old) { return apply(op, {old, out.handle(term)}); });
  out->set_origin(origin_);
  return shown(out->atomic(op, array_, indices_, term));
}

Expr Place::update(const std::function<Expr(Expr)>& change) const {
  const Operations out(builder_);
  const DType element = out->code().arrays[array_].dtype;
  const auto bits_of = [&](int value) {
    return element.is_packed() ? out->bitcast(value, qint(element.bits(), false)) : value;
  };
  out->set_origin(origin_);
  const int seen = out->declare(element, {}, "seen");
  out->store(seen, {}, out->load(array_, indices_));
  out->begin_loop();
  const int old = out->load(seen, {});
  Expr next = change(shown(old));
  if (member_) next = (out.handle(old) & other_bits()) | member_bits(next);
  out->set_origin(origin_);
  const int found = out->exchange(array_, indices_, old, out.value(next, element));
  out->store(seen, {}, found);
  out->begin_if(out->apply(ScalarOp::kEqual, {bits_of(old), bits_of(found)}));
  out->emit_break();
  out->end();
  out->end();
  return shown(out->load(seen, {}));
}

Expr Grid::extent(int axis) const {
  return Operations(builder_).handle(builder_->extent(array_, axis));
}

Place Grid::at(const std::vector<Expr>& indices, std::source_location location) const {
  std::vector<int> values;
  for (const Expr& index : indices)
    values.push_back(Operations(builder_).value(index, index.dtype()));
  return {builder_, array_, std::move(values), origin_at(location)};
}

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
    return call(lowered_.code, operands);
  } catch (const Error&) {
    if (GraphScope::current() != nullptr) throw;
    for (const levels::Node* pointer : lowered_.deactivated)
      deactivation(*pointer)->run({scalar_tensor(false, DType::kBool)}, levels::operand_for);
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
  return {builder_, stand_ins_.field(*builder_, field.store(), field.store().name())};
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
  std::vector<int> values;
  for (const Expr& index : indices)
    values.push_back(Operations(builder_).value(index, index.dtype()));
  return values;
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
