// Ops that make, move or pick elements without arithmetic. All are exact.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using Transform = std::function<Tensor(const Tensor&)>;
using enum DTypes;

// Applies `transform` to [a, b, c] of every dtype with named dimensions, and to other forms of
// some.
void add_transform(Cases& cases, const std::string& name, int rarity, const Transform& transform) {
  for_dtypes(cases, name, kAny, rarity, [transform](Builder& b, DType dtype) {
    const Shape shape = {b.dimension({3, 0, 1, 2}), 6, b.dimension({37, 5, 1, 0})};
    b.check(transform(b.input(shape, dtype, special())));
  });
  for_dtypes(cases, name + ", static", kAny, 24, [transform](Builder& b, DType dtype) {
    b.check(transform(b.input({5, 6, 35}, dtype)));
  });
  for_dtypes(cases, name + ", constant", kAny, 24, [transform](Builder& b, DType dtype) {
    b.check(transform(b.constant({2, 6, 3}, dtype)));
    b.check(transform(b.constant({2, 6, 0}, dtype)));
  });
  for_dtypes(cases, name + ", on threads", kAny, 96, [transform](Builder& b, DType dtype) {
    b.check(transform(b.input({b.dimension({67, 1, 1, 1}), 6, 331}, dtype)));
  });
}

void add_rearrangements(Cases& cases) {
  const auto common = [&](const std::string& name, const Transform& transform) {
    add_transform(cases, name, 1, transform);
  };
  const auto rare = [&](const std::string& name, const Transform& transform) {
    add_transform(cases, name, 8, transform);
  };
  common("clone", [](const Tensor& x) { return ops::clone(x); });
  common("transpose", [](const Tensor& x) { return ops::transpose(x, {2, 0, 1}); });
  rare("transpose rows", [](const Tensor& x) { return ops::transpose(x, {1, 0, 2}); });
  common("reshape a transpose", [](const Tensor& x) {
    return ops::reshape(ops::transpose(x), {3, x.shape()[0] * 2, x.shape()[2]});
  });
  rare("flatten a slice", [](const Tensor& x) { return ops::flatten(ops::slice(x, 1, 4, 1, 1)); });
  rare("squeeze", [](const Tensor& x) { return ops::squeeze(ops::unsqueeze(x, {0, -1}), 0); });
  common("broadcast_to", [](const Tensor& x) {
    return ops::broadcast_to(ops::unsqueeze(x, 2), {2, x.shape()[0], 6, 3, x.shape()[2]});
  });
  common("slice", [](const Tensor& x) { return ops::slice(x, {1, 1}, {5, -1}, {2, 1}, {1, 2}); });
  rare("slice by steps", [](const Tensor& x) { return ops::slice(x, {}, {}, {2, -4, 3}); });
  rare("slice past the ends", [](const Tensor& x) { return ops::slice(x, 100, -100, -2, 2); });
  rare("slice by a huge step", [](const Tensor& x) { return ops::slice(x, 2, 6, 1LL << 40, 1); });
  common("select", [](const Tensor& x) { return ops::select(x, {-2}, 1); });
  rare("select by a dimension",
       [](const Tensor& x) { return ops::select(x, {x.shape()[0] % 6 - 3}, 1); });
  rare("flip", [](const Tensor& x) { return ops::flip(x); });
  rare("split", [](const Tensor& x) { return ops::split(x, Shape{1, 3, 2}, 1)[1]; });
  rare("tile", [](const Tensor& x) { return ops::tile(x, {2, 1, 3}); });
  common("pad", [](const Tensor& x) { return ops::pad(x, {0, 1, 2}, {1, 0, 3}, true); });
  rare("pad by a dimension",
       [](const Tensor& x) { return ops::pad(x, {0, 0, x.shape()[0]}, {0, 0, 0}, false); });
  common("concat", [](const Tensor& x) {
    return ops::concat({x, ops::slice(x, 0, 0, 1, 2), ops::flip(x), ops::slice(x, 1, 3, 1, 2)}, 2);
  });
  rare("concat rows", [](const Tensor& x) { return ops::concat({x, x}, 0); });
  rare("stack", [](const Tensor& x) { return ops::stack({x, ops::flip(x, 1), x}, -1); });
  common("tril", [](const Tensor& x) { return ops::tril(x, 1); });
  common("triu", [](const Tensor& x) { return ops::triu(x, -2); });
  common("windows", [](const Tensor& x) {
    const Attributes attributes = {
        {"window", Shape{2, 3}}, {"strides", Ints{1, 2}}, {"dilations", Ints{3, 1}}};
    return record(op_named("Windows"), {ops::pad(x, {0, 0, 0}, {0, 0, 3}, false)}, attributes)[0];
  });
}

void add_writes(Cases& cases) {
  const auto write = [&](const std::string& name, int rarity, const Transform& view) {
    add_transform(cases, "write through " + name, rarity, [view](const Tensor& x) {
      const Tensor written = ops::clone(x);
      ops::copy_(view(written), ops::flip_(view(written)));
      return written;
    });
  };
  write("a slice", 1,
        [](const Tensor& x) { return ops::slice_(x, {1, 1}, {6, -1}, {2, 1}, {1, 2}); });
  write("a reversed slice", 8, [](const Tensor& x) { return ops::slice_(x, {}, {}, {1, 1, -3}); });
  write("a flattened transpose", 8, [](const Tensor& x) {
    return ops::slice_(ops::flatten_(ops::transpose_(x, {1, 2, 0})), 3, -2, 2);
  });
  write("a selection", 8, [](const Tensor& x) { return ops::select_(x, {-2}, 1); });
  write("a squeeze", 8, [](const Tensor& x) { return ops::squeeze_(ops::unsqueeze_(x, 1), 1); });
  add_transform(cases, "read through views that repeat", 8, [](const Tensor& x) {
    const Tensor written = ops::clone(x);
    const Attributes attributes = {
        {"window", Shape{2}}, {"strides", Ints{1}}, {"dilations", Ints{1}}};
    const Tensor windows =
        record(op_named("WindowsInplace"), {ops::transpose_(written, {0, 2, 1})}, attributes)[0];
    const Tensor view = ops::broadcast_to_(windows, Shape{2}.append(windows.shape()));
    ops::fill_(ops::slice_(written, 2, 3, 1, 1), true);
    return view;
  });
  for_dtypes(cases, "write an input", kAny, 4, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 100'003})}, dtype, special());
    ops::copy_(ops::slice_(x, 1), ops::slice_(x, 0, -1));
    b.check(x);
  });
}

void add_creation(Cases& cases) {
  for_dtypes(cases, "full", kAny, 4, [](Builder& b, DType dtype) {
    b.check(ops::full({b.dimension({37, 0, 1, 50'001}), 3}, true, dtype));
    b.check(ops::zeros({}, dtype));
  });
  for_dtypes(cases, "arange", kNumbers, 4, [](Builder& b, DType dtype) {
    b.check(ops::arange(3, b.dimension({37, 0, 4, 100}), dtype, 2));
  });
  for_dtypes(cases, "a size", kNumbers, 4, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({37, 0, 1, 50});
    b.check(b.input({n}, dtype, whole(0, 9)) + (2 * n + 1) / 3);
  });
  cases.push_back(
      {"iota", [](Builder& b) { b.check(ops::arange(b.dimension({37, 0, 1, 100'003}))); }});
}

void add_indexing(Cases& cases) {
  for (const int64_t axis : {0, 1, 2}) {
    const int rarity = axis == 1 ? 1 : 8;
    for_dtypes(
        cases, cat("index_select on axis ", axis), kAny, rarity, [=](Builder& b, DType dtype) {
          const Shape shape = {b.dimension({3, 2, 1, 40}), 6, b.dimension({37, 5, 1, 130})};
          const Tensor indices =
              b.input({b.dimension({19, 0, 1, 11}), 2}, DType::kInt64, indices_into(shape[axis]));
          b.check(ops::index_select(b.input(shape, dtype, special()), indices, axis));
        });
    for_dtypes(cases, cat("take_along_axis ", axis), kAny, rarity, [=](Builder& b, DType dtype) {
      const Shape shape = {b.dimension({3, 2, 1, 40}), 6, b.dimension({37, 5, 1, 130})};
      const Shape taken = shape.with(axis, b.dimension({19, 0, 1, 21}));
      const Tensor indices =
          b.input(taken.with((axis + 1) % 3, 1), DType::kInt32, indices_into(shape[axis]));
      b.check(ops::take_along_axis(b.input(shape.with((axis + 2) % 3, 1), dtype, special()),
                                   indices, axis));
    });
  }
  for (const int fixed : {0, 1, 2, 3}) {
    const std::string name = cat(fixed % 2 == 1 ? "constant" : "given", " data at ",
                                 fixed / 2 == 1 ? "constant" : "given", " indices of");
    for_dtypes(cases, name, kIntegers, fixed == 0 ? 1 : 3, [fixed](Builder& b, DType dtype) {
      const Tensor x = b.operand(fixed % 2 == 1, {300}, DType::kFloat32);
      const Tensor indices = b.operand(fixed / 2 == 1, {70}, dtype, indices_into(300));
      b.check(ops::index_select(x, indices));
      b.check(ops::take_along_axis(x, indices));
      b.check(ops::index_select(x, b.operand(fixed / 2 == 1, {}, dtype, indices_into(300))));
    });
  }
  cases.push_back({"no indices into an empty axis", [](Builder& b) {
                     const Dim n = b.dimension({0, 1, 20, 0});
                     b.check(ops::index_select(b.input({3, n}, DType::kFloat32),
                                               b.input({n}, DType::kInt64, indices_into(n)), 1));
                   }});
}

}  // namespace

Cases structure_cases() {
  Cases cases;
  add_rearrangements(cases);
  add_writes(cases);
  add_creation(cases);
  add_indexing(cases);
  return cases;
}

}  // namespace plait::conformance
