// Products, convolutions and attention that span several tiles of rows, panels of columns and
// blocks of depth, and end within one of each. The sums are of small whole numbers, so they are
// exact in any order, and a term that is lost or added twice cannot hide in a bound.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

// A 16-bit result is rounded once, from a sum that is exact.
constexpr Bound kExact = {.signed_zeros = false};
constexpr int kRarely = 8;

Samples small() { return whole(-2, 2); }

void add_products(Cases& cases) {
  for_dtypes(cases, "large matmul of any sizes", kFloats, 2, [](Builder& b, DType dtype) {
    const Dim depth = b.dimension({1100, 513, 37, 0});
    const Tensor x = b.input({b.dimension({23, 7, 530, 13}), depth}, dtype, small());
    b.check(ops::matmul(x, b.input({depth, b.dimension({70, 131, 65, 67})}, dtype, small())),
            kExact);
  });
  for_dtypes(cases, "large matmul by a constant", kFloats, 2, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({15, 1, 0, 4}), 1031}, dtype, small());
    b.check(ops::matmul(x, b.constant({1031, 139}, dtype, small())), kExact);
  });
  for_dtypes(cases, "wide matmul by a constant", kFloats, kRarely, [](Builder& b, DType dtype) {
    const Tensor x =
        b.input({b.dimension({2, 1, 1, 3}), b.dimension({19, 1, 6, 2}), 9}, dtype, small());
    b.check(ops::matmul(x, b.constant({9, 2051}, dtype, small())), kExact);
  });
  for_dtypes(cases, "large matmul of transposes", kFloats, kRarely, [](Builder& b, DType dtype) {
    const Dim depth = b.dimension({530, 17, 1, 64});
    const Tensor x = b.input({2, depth, b.dimension({19, 75, 33, 1})}, dtype, small());
    const Tensor w = b.input({2, b.dimension({67, 130, 1, 16}), depth}, dtype, small());
    b.check(ops::matmul(ops::transpose(x, {0, 2, 1}), ops::transpose(w, {0, 2, 1})), kExact);
  });
  for_dtypes(cases, "large matmul between neighbours", kFloats, kRarely,
             [](Builder& b, DType dtype) {
               const Dim rows = b.dimension({13, 1, 0, 25});
               const Tensor x = ops::abs(b.input({rows, 600}, dtype, whole(-1, 1)));
               const Tensor w = ops::transpose(b.constant({70, 600}, dtype, whole(-1, 1)));
               const Tensor y = ops::matmul(x, w) + b.constant({70}, dtype, small());
               b.check(ops::relu(y) + b.input({rows, 70}, dtype, small()), kExact);
             });
}

void add_quantized_products(Cases& cases) {
  // Scales of 1, 2 and 4 keep the sums exact.
  const auto weights = [](Builder& b, bool fixed, int bits, DType dtype, const Shape& shape) {
    const DType codes = qint(bits, bits % 2 == 0);
    const Shape groups = shape.with(0, ceil_div(shape[0], 32));
    const auto drawn = [&](const Shape& own) {
      return ops::cast(b.operand(fixed, own, DType::kUInt8), codes);
    };
    return ops::Quantized{drawn(shape), b.operand(fixed, groups, dtype, repeated({1, 2, 4})),
                          bits % 3 == 0 ? Tensor() : drawn(groups)};
  };
  for (int bits = 2; bits <= 8; ++bits) {
    cases.push_back(
        {cat("matmul by constants of ", bits, " bits"),
         [=](Builder& b) {
           const Tensor x = b.input({b.dimension({1, 27, 0, 8}), 300}, DType::kFloat32, small());
           b.check(ops::quantized_matmul(x, weights(b, true, bits, x.dtype(), {300, 70})), kExact);
         },
         bits == 4 ? 1 : kRarely});
  }
  for_dtypes(cases, "quantized_matmul", kFloats, kRarely, [=](Builder& b, DType dtype) {
    const Dim depth = b.dimension({300, 32, 5, 0});
    const Tensor x = b.input({b.dimension({1, 15, 2, 3}), depth}, dtype, small());
    const ops::Quantized given = weights(b, false, 4, dtype, {depth, b.dimension({70, 3, 64, 9})});
    b.check(ops::quantized_matmul(x, given), kExact);
  });
  for_dtypes(cases, "dequantize", kFloats, kRarely, [=](Builder& b, DType dtype) {
    const Shape shape = {b.dimension({70, 32, 1, 0}), b.dimension({19, 1, 64, 3})};
    b.check(ops::dequantize(weights(b, false, 5, dtype, shape)), kExact);
  });
}

struct Layer {
  std::string name;
  Shape image, weight;
  Ints stride = 1, padding = 0, dilation = 1;
  int64_t groups = 1;
};

void add_convolutions(Cases& cases) {
  const std::vector<Layer> layers = {
      {"3x3", {70, 5, 7}, {67, 70, 3, 3}, 1, 1},
      {"1x1", {530, 3, 5}, {70, 530, 1, 1}},
      {"of more channels than a block", {520, 9}, {18, 520, 3}, 2, 1},
      {"7x7 by 2", {3, 19, 23}, {66, 3, 7, 7}, 2, 3},
      {"dilated, in groups", {40, 6, 7}, {70, 20, 3, 2}, 1, 2, 2, 2},
      {"by channel", {70, 7, 19}, {70, 1, 3, 3}, 1, 1, 1, 70},
      {"in three dimensions", {21, 3, 3, 4}, {34, 21, 3, 3, 3}, 1, 1},
  };
  for (const Layer& layer : layers) {
    for_dtypes(cases, "large conv " + layer.name, kFloats, kRarely, [=](Builder& b, DType dtype) {
      const Tensor x =
          b.input(Shape{b.dimension({2, 0, 1, 1})}.append(layer.image), dtype, small());
      b.check(ops::conv(x, b.constant(layer.weight, dtype, small()), layer.stride, layer.padding,
                        layer.dilation, layer.groups),
              kExact);
    });
  }
  for_dtypes(cases, "large conv_transpose", kFloats, kRarely, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({2, 0, 1, 1}), 35, 4, 5}, dtype, whole(-1, 1));
    b.check(ops::conv_transpose(x, b.constant({35, 67, 3, 4}, dtype, whole(-1, 1)), 2, 1), kExact);
  });
}

void add_attention(Cases& cases) {
  for (const std::string mask : {"a causal", "a bool", "an added"}) {
    for_dtypes(cases, cat("long attention with ", mask, " mask"), kFloats, kRarely,
               [mask](Builder& b, DType dtype) {
                 const Dim queries = b.dimension({141, 7, 1, 70});
                 const Dim keys = b.dimension({141, 600, 270, 33});
                 // Two heads share their keys and values.
                 const Tensor query = b.input({2, queries, 12}, dtype);
                 const Tensor key = b.input({1, keys, 12}, dtype);
                 const Tensor value = b.input({1, keys, 18}, dtype);
                 OptionalOperand given;
                 if (mask == "a bool") given = b.input({keys}, DType::kBool, repeated({1, 1, 0}));
                 if (mask == "an added") given = b.input({queries, keys}, dtype, uniform(-4, 0));
                 b.check(ops::attention(query, key, value, given, {}, mask == "a causal"),
                         {.relative = 16, .absolute = 16, .signed_zeros = false});
               });
  }
  // The compiler makes one node of this.
  cases.push_back({"large attention with a cap and a fill", [](Builder& b) {
                     const Dim queries = b.dimension({141, 7, 1, 70});
                     const Dim keys = b.dimension({141, 200, 270, 33});
                     const Tensor query = b.input({2, queries, 12}, DType::kFloat32);
                     const Tensor key = b.input({2, keys, 12}, DType::kFloat32);
                     const Tensor kept = b.input({queries, keys}, DType::kBool);
                     const Tensor scores =
                         ops::tanh(ops::matmul(query, ops::matrix_transpose(key)) / 8);
                     b.check(ops::matmul(ops::softmax(ops::where(kept, scores * 2, -1)), key),
                             {.relative = 16, .absolute = 16, .signed_zeros = false});
                   }});
}

}  // namespace

Cases tile_cases() {
  Cases cases;
  add_products(cases);
  add_quantized_products(cases);
  add_convolutions(cases);
  add_attention(cases);
  return cases;
}

}  // namespace plait::conformance
