#include "plait/lang/levels/writing.h"

#include <algorithm>
#include <iterator>

namespace plait::lang::levels {

DType Integer::dtype() const { return pen->code().values[id]; }

Integer Integer::as(DType dtype) const { return {pen, pen->writer().cast(id, dtype)}; }

Integer Integer::like(int64_t number) const { return pen->constant(number, dtype()); }

Integer Integer::with(ScalarOp op, Integer other) const {
  return {pen, pen->writer().apply(op, {id, other.id})};
}

Integer Integer::operator!() const { return {pen, pen->writer().apply(ScalarOp::kNot, {id})}; }

Integer Integer::operator/(int64_t divisor) const {
  if (divisor == 1) return *this;
  return {pen, pen->writer().define(
                   {.opcode = Opcode::kFloorDivide, .operands = {id, like(divisor).id}}, dtype())};
}

Integer Integer::operator%(int64_t divisor) const {
  if (divisor == 1) return like(0);
  return {pen, pen->writer().define(
                   {.opcode = Opcode::kFloorModulo, .operands = {id, like(divisor).id}}, dtype())};
}

Integer Integer::clamped(int64_t low, int64_t high) const {
  return with(ScalarOp::kMax, low).with(ScalarOp::kMin, high);
}

std::vector<int> ids_of(const Integers& values) {
  std::vector<int> ids;
  std::ranges::transform(values, std::back_inserter(ids), &Integer::id);
  return ids;
}

void Pen::into(Block& block, bool in_parallel, const Statements& body) {
  Block* outer = std::exchange(block_, &block);
  const bool was_parallel = std::exchange(in_parallel_, in_parallel);
  body();
  in_parallel_ = was_parallel;
  block_ = outer;
}

Block Pen::collect(const Statements& body) {
  Block block;
  into(block, in_parallel_, body);
  return block;
}

void Pen::append(Block block) { std::ranges::move(block, std::back_inserter(*block_)); }

Integer Pen::constant(int64_t number, DType dtype) {
  return value(writer().constant(number, dtype));
}

Integer Pen::select(Integer condition, Integer a, Integer b) {
  return value(writer().apply(ScalarOp::kSelect, {condition.id, a.id, b.id}));
}

int Pen::variable(Integer first) {
  const int array = writer().declare(first.dtype(), "variable");
  store(array, {}, first);
  return array;
}

Integer Pen::load(int array, const Integers& indices) {
  return value(
      writer().define({.opcode = Opcode::kLoad, .operands = ids_of(indices), .array = array},
                      code_.arrays[array].dtype));
}

void Pen::store(int array, const Integers& indices, Integer value) {
  std::vector<int> operands = ids_of(indices);
  operands.push_back(value.id);
  emit({.opcode = Opcode::kStore, .operands = std::move(operands), .array = array});
}

Integer Pen::exchange(int array, const Integers& indices, Integer expected, Integer value) {
  std::vector<int> operands = ids_of(indices);
  operands.insert(operands.end(), {expected.id, value.id});
  return {this, writer().define({.opcode = Opcode::kAtomic,
                                 .operands = std::move(operands),
                                 .op = ScalarOp::kEqual,
                                 .array = array},
                                value.dtype())};
}

Integer Pen::load_atomically(int array, const Integers& indices) {
  const Integer zero = constant(0, code_.arrays[array].dtype);
  return exchange(array, indices, zero, zero);
}

void Pen::when(Integer condition, const Statements& body) {
  writer().when(condition.id, collect(body));
}

void Pen::repeat(const Statements& body) { emit({.opcode = Opcode::kLoop, .body = collect(body)}); }

void Pen::leave_if(Integer condition) { writer().when(condition.id, {{.opcode = Opcode::kBreak}}); }

std::vector<Pen::Turns> Pen::turns_of(const Ints& extents) {
  std::vector<Turns> axes;
  for (const int64_t extent : extents) axes.push_back({constant(0), constant(extent)});
  return axes;
}

void Pen::for_each(const std::vector<Turns>& axes, bool parallel,
                   const std::function<void(const Integers&)>& body, bool in_words) {
  if (axes.empty()) return body({});
  Instruction loop{.opcode = Opcode::kFor, .parallel = parallel, .in_words = in_words};
  Integers variables;
  for (const auto& [begin, end] : axes) {
    loop.operands.insert(loop.operands.end(), {begin.id, end.id});
    variables.push_back(value(writer().new_value(begin.dtype())));
  }
  loop.results = ids_of(variables);
  into(loop.body, in_parallel_ || parallel, [&] { body(variables); });
  emit(std::move(loop));
}

void Pen::say(Opcode opcode, int site, const Integers& values) {
  emit({.opcode = opcode, .operands = ids_of(values), .site = site});
}

int Pen::add_site(Site site) {
  code_.sites.push_back(std::move(site));
  return static_cast<int>(code_.sites.size()) - 1;
}

}  // namespace plait::lang::levels
