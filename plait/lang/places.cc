// `Builder`'s arrays, their elements, and parts of those.
#include <utility>

#include "plait/graph/builder.h"
#include "plait/lang/operations.h"

namespace plait::lang {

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
  return {builder_, array_, Operations(builder_).values(indices), origin_at(location)};
}

}  // namespace plait::lang
