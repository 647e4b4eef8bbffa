// Views and writes whose place comes from data. All are exact, accumulations too, since their order
// is fixed.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

// Records the pure op, or its twin.
using Write = std::function<Tensor(Builder&, const Tensor& x, bool in_place)>;

Shape block(Builder& b, bool for_threads = false) {
  return {b.dimension({5, 3, 2, for_threads ? 40 : 4}), 6,
          b.dimension({37, 1, 0, for_threads ? 301 : 16})};
}

// Valid starts of `size` elements within `extent`, some counted from the end.
Samples starts_within(const Shape& extents, const Shape& sizes) {
  return [=](const Tensor& tensor, const Sizes& named, Random& random) {
    for (size_t k = 0; k < extents.size(); ++k) {
      const int64_t extent = extents[k].evaluate(named);
      int64_t start = random.between(0, extent - sizes[k].evaluate(named));
      if (tensor.dtype().is_signed() && random.one_in(2)) start -= extent;
      Scalar(start).store(tensor.dtype(), tensor.raw_data() + k * tensor.dtype().bytes());
    }
  };
}

void add_write(Cases& cases, const std::string& name, int rarity, const Write& write) {
  for_dtypes(cases, name, kAny, rarity, [write](Builder& b, DType dtype) {
    b.check(write(b, b.input(block(b), dtype), false));
  });
  for_dtypes(cases, name + " to an input, on threads", kAny, 48,
             [write](Builder& b, DType dtype) { write(b, b.input(block(b, true), dtype), true); });
  for_dtypes(cases, name + " through views", kAny, 48, [write](Builder& b, DType dtype) {
    const Tensor whole = b.input({13, 2, 35, 5}, dtype);
    const Tensor part = ops::slice_(ops::select_(whole, {1}, 1), -2, {}, -2);
    b.check(write(b, ops::transpose_(part, {2, 0, 1}), true));
  });
  for_dtypes(cases, name + " to a constant", kAny, 48, [write](Builder& b, DType dtype) {
    b.check(write(b, b.constant({3, 6, 4}, dtype), false));
  });
}

Write scatter(int64_t axis, const std::string& reduction) {
  return [=](Builder& b, const Tensor& x, bool in_place) {
    const Shape shape = x.shape().with(1, 4).with(axis, plait::min(x.shape()[axis], 1) * 19);
    const Tensor indices = b.input(shape, DType::kInt32, indices_into(x.shape()[axis]));
    const Tensor values = b.input(shape, x.dtype(), uniform(0.75, 1.25));
    return (in_place ? ops::scatter_ : ops::scatter)(x, indices, values, axis, reduction);
  };
}

Write slices(decltype(&ops::index_add) pure, decltype(&ops::index_add) twin, int64_t axis) {
  return [=](Builder& b, const Tensor& x, bool in_place) {
    const Shape picked = {plait::min(x.shape()[axis], 1) * 7, 3};
    const Tensor indices = b.input(picked, DType::kInt64, indices_into(x.shape()[axis]));
    const Shape shape =
        x.shape().slice(0, axis).append(picked).append(x.shape().slice(axis + 1, 3));
    return (in_place ? twin : pure)(x, indices, b.input(shape, x.dtype()), axis);
  };
}

Write index_put(bool accumulate) {
  return [=](Builder& b, const Tensor& x, bool in_place) {
    const Tensor rows = b.input({9, 1}, DType::kInt8, indices_into(x.shape()[0]));
    const Tensor columns = b.input({11}, DType::kUInt32, indices_into(6));
    const Tensor values = b.input({11, x.shape()[2]}, x.dtype());
    return (in_place ? ops::index_put_ : ops::index_put)(x, {rows, columns}, values, accumulate);
  };
}

void add_writes(Cases& cases) {
  add_write(cases, "dynamic_update", 1, [](Builder& b, const Tensor& x, bool in_place) {
    const Tensor index = b.input({2}, DType::kInt16, starts_within({6, x.shape()[0]}, {3, 2}));
    const Tensor update = b.input({2, 3, x.shape()[2]}, x.dtype(), special());
    return (in_place ? ops::dynamic_update_ : ops::dynamic_update)(x, index, update, {1, 0}, {3, 2},
                                                                   false);
  });
  add_write(cases, "scatter", 1, scatter(0, "none"));
  add_write(cases, "scatter along rows", 16, scatter(2, "none"));
  add_write(cases, "scatter a sum", 8, scatter(2, "sum"));
  add_write(cases, "scatter a product", 8, scatter(1, "prod"));
  add_write(cases, "scatter a maximum", 8, scatter(0, "max"));
  add_write(cases, "scatter a minimum", 8, scatter(1, "min"));
  add_write(cases, "index_add", 1, slices(ops::index_add, ops::index_add_, 0));
  add_write(cases, "index_add along rows", 8, slices(ops::index_add, ops::index_add_, 2));
  add_write(cases, "index_copy", 1, slices(ops::index_copy, ops::index_copy_, 1));
  add_write(cases, "index_put", 1, index_put(false));
  add_write(cases, "index_put accumulating", 8, index_put(true));
  for_dtypes(cases, "scatter_reduce", kAny, 1, [](Builder& b, DType dtype) {
    const Tensor data = b.input({b.dimension({19, 0, 1}), 3}, dtype);
    const Tensor indices = b.input({data.shape()[0]}, DType::kInt32, indices_into(7));
    b.check(ops::scatter_reduce(data, indices, "max", {}, 0, 7));
  });
  add_write(cases, "masked_scatter", 1, [](Builder& b, const Tensor& x, bool in_place) {
    const Tensor mask = b.input({6, 1}, DType::kBool, repeated({0, 1, 1, 0, 1, 1}));
    const Tensor values = b.input(x.shape().with(1, 4), x.dtype(), special());
    return (in_place ? ops::masked_scatter_ : ops::masked_scatter)(x, mask, values);
  });
  for_dtypes(cases, "a histogram's many writes to few places", kNumbers, 8,
             [](Builder& b, DType dtype) {
               const Shape shape = {b.dimension({37, 0, 1, 100'003})};
               const Tensor indices = b.input(shape, DType::kInt64, indices_into(3));
               b.check(ops::index_add(b.input({3}, dtype), indices, b.input(shape, dtype)));
               b.check(ops::scatter(b.input({3}, dtype), indices, b.input(shape, dtype)));
             });
}

void add_views(Cases& cases) {
  for_dtypes(cases, "dynamic_slice", kAny, 1, [](Builder& b, DType dtype) {
    const Shape shape = block(b, dtype == DType::kFloat32);
    const Shape sizes = {ceil_div(shape[2], 2), 2};
    const Tensor index = b.input({2}, DType::kInt64, starts_within(shape.select({2, 0}), sizes));
    b.check(ops::detach(ops::dynamic_slice(b.input(shape, dtype), index, {2, 0}, sizes)));
  });
  for_dtypes(cases, "dynamic_slice_ at an index of", kIntegers, 3, [](Builder& b, DType dtype) {
    const Tensor x = b.input({100, b.dimension({37, 1, 0, 3001})}, DType::kFloat32);
    const Tensor index = b.input({}, dtype, starts_within({100}, {30}));
    b.check(ops::neg_(ops::detach_(ops::dynamic_slice_(x, index, {0}, {30}))));
  });
  for_dtypes(cases, "concat_", kAny, 8, [](Builder& b, DType dtype) {
    const Shape shape = block(b);
    const Tensor x = b.input(shape, dtype);
    const Tensor joined = ops::concat_({ops::slice_(x, 4, {}, {}, 1), b.input(shape, dtype)}, 1);
    b.check(ops::copy_(ops::slice_(joined, 1, 7, 1, 1), ops::flip_(x, 1)));
  });
  cases.push_back({"large writes that read what they change", [](Builder& b) {
                     const Tensor x = b.input({400, 301}, DType::kFloat32);
                     ops::copy_(ops::slice_(x, 1), ops::slice_(x, 0, -1));
                     const Tensor y = b.input({301, 301}, DType::kFloat32);
                     ops::copy_(y, ops::transpose_(y));
                     const Tensor before = ops::clone(y);
                     const Tensor row = b.input({}, DType::kInt32, indices_into(301));
                     ops::index_copy_(y, row, 0);
                     b.check(before - y);
                     ops::neg_(b.input({400, 301}, DType::kFloat32));
                   }});
  cases.push_back({"large dynamic_slice_ and concat_", [](Builder& b) {
                     const Tensor x = b.input({400, 301}, DType::kFloat32);
                     const Tensor index = b.input({}, DType::kInt32, starts_within({400}, {300}));
                     b.check(
                         ops::concat_({-x, ops::dynamic_slice_(ops::detach_(x), index, 0, {300})}));
                   }});
}

void add_control(Cases& cases) {
  cases.push_back(
      {"writes within control flow", [](Builder& b) {
         const Tensor table = b.input({9, b.dimension({37, 1, 0, 20'001})}, DType::kInt32);
         const Tensor row = b.input({}, DType::kInt32, whole(0, 8));
         const Subgraph step = create_graph(
             [&](const Tensor& at) {
               ops::index_add_(table, at, ops::select(table, {0}));
               return ops::increment_mod(at, 1, 9);
             },
             row);
         const Subgraph keep = create_graph([](const Tensor& at) { return at + 0; }, row);
         const Subgraph more = create_graph([](const Tensor& at) { return at != 4; }, row);
         Tensor at = ops::call(step, row)[0];
         at = ops::repeat(step, row, at)[0];
         at = ops::conditional(at < 5, step, keep, at, at)[0];
         b.check(at);
         b.check(ops::while_loop(more, step, at)[0]);
       }});
}

}  // namespace

Cases write_cases() {
  Cases cases;
  add_writes(cases);
  add_views(cases);
  add_control(cases);
  return cases;
}

}  // namespace plait::conformance
