// Matrix products, convolutions, pooling and attention, with the neighbours that a library or a
// template may take into them.
#include <cmath>

#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

// For a sum of `terms` products, and a few more ops that may each round to the dtype.
Bound layer_bound(DType dtype, double terms) {
  return {.relative = 8,
          .absolute = 2 * accumulated(dtype, terms).absolute + 4 * std::sqrt(terms) + 8,
          .signed_zeros = false};
}

void add_products(Cases& cases) {
  for_dtypes(cases, "matmul", kNumbers, 1, [](Builder& b, DType dtype) {
    const Dim k = b.dimension({19, 3, 0, 1});
    const Tensor x = b.input({b.dimension({5, 0, 2, 1}), k}, dtype);
    b.check(ops::matmul(x, b.input({k, b.dimension({37, 4, 3, 1})}, dtype)),
            accumulated(dtype, 19));
  });
  for_dtypes(cases, "matmul whose batches broadcast at run time", kNumbers, 6,
             [](Builder& b, DType dtype) {
               const Tensor x = b.input({b.dimension({3, 1, 3, 0}), 4, 9}, dtype);
               b.check(ops::matmul(x, b.input({b.dimension({3, 2, 1, 1}), 9, 17}, dtype)),
                       accumulated(dtype, 9));
             });
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{7}, {7}},           {{33}, {33, 18}},
      {{18, 33}, {33}},     {{1, 1}, {1, 1}},
      {{2, 0}, {0, 3}},     {{0, 4}, {4, 3}},
      {{19, 1}, {1, 35}},   {{2, 5, 16}, {16, 32}},
      {{5, 8}, {3, 8, 17}}, {{2, 1, 3, 9}, {4, 9, 5}},
      {{67, 70}, {70, 45}}, {{2, 1100}, {1100, 3}}};
  for (const auto& [left, right] : shapes) {
    for (const int fixed : {0, 1, 2}) {
      const std::string name = cat("matmul of ", fixed == 1 ? "constant " : "", left, " and ",
                                   fixed == 2 ? "constant " : "", right);
      for_dtypes(cases, name, kNumbers, 16, [=](Builder& b, DType dtype) {
        const Tensor x = b.operand(fixed == 1, left, dtype);
        b.check(ops::matmul(x, b.operand(fixed == 2, right, dtype)),
                accumulated(dtype, static_cast<double>(left.back().value())));
      });
    }
  }
  for_dtypes(cases, "matmul of transposes", kNumbers, 6, [](Builder& b, DType dtype) {
    const Tensor x = b.input({2, b.dimension({19, 0, 1, 40}), 3, 8}, dtype);
    const Tensor heads = ops::transpose(x, {0, 2, 1, 3});
    b.check(ops::matmul(heads, ops::transpose(x, {0, 2, 3, 1})), accumulated(dtype, 8));
    b.check(ops::matmul(heads, ops::transpose(b.constant({21, 8}, dtype))), accumulated(dtype, 8));
  });
  for_dtypes(cases, "matmul passes NaN on", kFloats, 1, [](Builder& b, DType dtype) {
    const Tensor x = b.input({9, 4}, dtype, repeated({1, 2, 3, 4, 5, 6, std::nan("")}));
    b.check(ops::relu(ops::matmul(x, b.constant({4, 20}, dtype))), layer_bound(dtype, 20));
  });
}

// What follows a product or a convolution. `channels` broadcasts along its output channels.
using Epilogue = std::function<Tensor(Builder&, const Tensor& y, const Shape& channels)>;

std::vector<std::pair<std::string, Epilogue>> epilogues() {
  const auto after_bias = [](Tensor (*activation)(const Operand&)) -> Epilogue {
    return [activation](Builder& b, const Tensor& y, const Shape& channels) {
      return activation(y + b.constant(channels, y.dtype()));
    };
  };
  return {
      {"relu", after_bias(ops::relu)},
      {"gelu", after_bias(ops::gelu)},
      {"gelu_tanh", after_bias(ops::gelu_tanh)},
      {"silu", after_bias(ops::silu)},
      {"tanh", after_bias(ops::tanh)},
      {"sigmoid", after_bias(ops::sigmoid)},
      {"a clip",
       [](Builder&, const Tensor& y, const Shape&) { return ops::clip(y * 0.5, -1, 0.5); }},
      {"a given bias",
       [](Builder& b, const Tensor& y, const Shape& c) { return b.input(c, y.dtype()) - y; }},
      {"a scale",
       [](Builder& b, const Tensor& y, const Shape& c) { return y * b.constant(c, y.dtype()); }},
      {"a residual",
       [](Builder& b, const Tensor& y, const Shape&) {
         return ops::relu(y + ops::tanh(b.input(y.shape(), y.dtype())));
       }},
      {"a residual that is read again",
       [](Builder& b, const Tensor& y, const Shape&) {
         const Tensor residual = ops::tanh(b.input(y.shape(), y.dtype()));
         return ops::flip(y + residual) - residual;
       }},
      {"itself", [](Builder&, const Tensor& y, const Shape&) { return ops::relu(y) - y; }},
      {"something larger",
       [](Builder& b, const Tensor& y, const Shape&) {
         return y + b.input(Shape{2}.append(y.shape()), y.dtype());
       }},
  };
}

void add_layers(Cases& cases) {
  for (const auto& [name, epilogue] : epilogues()) {
    for_dtypes(cases, "matmul and " + name, kFloats, 8, [=](Builder& b, DType dtype) {
      const Tensor x = b.input({2, b.dimension({19, 0, 1, 40}), 24}, dtype);
      b.check(epilogue(b, ops::matmul(x, b.constant({24, 35}, dtype)), {35}),
              layer_bound(dtype, 24));
    });
    for_dtypes(cases, "conv and " + name, kFloats, 8, [=](Builder& b, DType dtype) {
      const Tensor x = b.input({b.dimension({2, 0, 1, 1}), 4, 5, 6}, dtype);
      const Tensor y = ops::conv(x, b.constant({18, 4, 3, 3}, dtype), 1, 1);
      b.check(epilogue(b, y, {18, 1, 1}), layer_bound(dtype, 36));
    });
  }
  for_dtypes(cases, "a residual block", kFloats, 3, [](Builder& b, DType dtype) {
    const auto layer = [&](const Tensor& x, int64_t window) {
      const Tensor y = ops::conv(x, b.constant({8, 8, window, window}, dtype, uniform(-0.1, 0.1)),
                                 1, window / 2);
      const Tensor p = b.constant({8}, dtype, uniform(0.5, 1));
      return ops::batch_norm(y, p, p, p, p);
    };
    const Tensor x =
        layer(b.input({b.dimension({2, 0, 1, 1}), 8, b.dimension({9, 3, 3, 4}), 7}, dtype), 1);
    const Tensor y = ops::relu(layer(ops::relu(layer(x, 3)), 1) + x);
    b.check(ops::mean(ops::max_pool(y, 3, 2, 1), {2, 3}), layer_bound(dtype, 72));
  });
}

struct Window {
  std::string name;
  Shape image, size;
  Ints stride = 1, padding = 0, dilation = 1;
  int64_t groups = 1;
};

std::vector<Window> windows() {
  return {
      {"3x3", {7, 19}, {3, 3}, 1, 1},
      {"1x1", {4, 5}, {1, 1}},
      {"1x1 by 2", {5, 6}, {1, 1}, 2},
      {"7x7 by 2", {12, 11}, {7, 7}, 2, 3},
      {"unevenly padded", {6, 9}, {3, 2}, {2, 3}, {1, 0, 0, 1}},
      {"dilated", {9, 9}, {3, 3}, 1, 1, {2, 3}},
      {"of the whole image", {3, 4}, {3, 4}},
      {"in groups", {5, 5}, {2, 2}, 1, 0, 1, 2},
      {"by channel", {6, 18}, {3, 3}, 1, 1, 1, 6},
      {"in one dimension", {41}, {4}, 3, 2},
      {"in three dimensions", {3, 4, 5}, {2, 2, 3}, 1, 1},
  };
}

Tensor image_for(Builder& b, const Window& w, DType dtype, const Samples& samples) {
  const int64_t side = w.image[0];
  const Dim height =
      b.random().one_in(2) ? b.dimension({side, side, side + 1, side + 2}) : w.image[0];
  return b.input(Shape{b.dimension({2, 0, 1, 1}), 6}.append(w.image.with(0, height)), dtype,
                 samples);
}

void add_windows(Cases& cases) {
  for (const Window& w : windows()) {
    const int rarity = w.name == "3x3" ? 1 : 12;
    for (const bool fixed : {true, false}) {
      const std::string name = cat("conv ", w.name, fixed ? "" : " with given weights");
      for_dtypes(cases, name, kNumbers, fixed ? rarity : 24, [=](Builder& b, DType dtype) {
        const Tensor x = image_for(b, w, dtype, uniform());
        const Tensor weight = b.operand(fixed, Shape{12, 6 / w.groups}.append(w.size), dtype);
        OptionalOperand bias;
        if (b.random().one_in(2)) bias = b.operand(b.random().one_in(2), {12}, dtype);
        b.check(ops::conv(x, weight, w.stride, w.padding, w.dilation, w.groups, bias),
                layer_bound(dtype, static_cast<double>(6 * w.size.numel().value())));
      });
    }
    for_dtypes(cases, "max_pool " + w.name, kAny, rarity, [=](Builder& b, DType dtype) {
      const Tensor x = image_for(b, w, dtype, sometimes_not_finite(100));
      b.check(
          ops::max_pool(x, w.size.sizes(), w.stride, w.padding, w.dilation, b.random().one_in(2)),
          {.signed_zeros = false});
    });
    for_dtypes(cases, "average_pool " + w.name, kFloats, rarity, [=](Builder& b, DType dtype) {
      const Tensor x = image_for(b, w, dtype, uniform());
      const int64_t mode = b.random().between(0, 3);
      b.check(ops::average_pool(x, w.size.sizes(), w.stride, w.padding, w.dilation, mode % 2 == 1,
                                mode / 2 == 1),
              {.relative = 4, .absolute = 4, .signed_zeros = false});
    });
  }
}

void add_attention(Cases& cases) {
  for (const std::string mask : {"no", "a causal", "a bool", "an added"}) {
    for_dtypes(cases, cat("attention with ", mask, " mask"), kFloats, mask == "no" ? 1 : 3,
               [mask](Builder& b, DType dtype) {
                 const Dim batch = b.dimension({2, 0, 1, 1});
                 const Dim keys = b.dimension({19, 2, 1, 70});
                 const Tensor query = b.input({batch, 3, b.dimension({5, 2, 1, 33}), 16}, dtype);
                 const Tensor key = b.input({batch, 3, keys, 16}, dtype);
                 const Tensor value = b.input({batch, 3, keys, 20}, dtype);
                 OptionalOperand given;
                 if (mask == "a bool")
                   given = b.input({batch, 1, 1, keys}, DType::kBool, repeated({1, 1, 0}));
                 if (mask == "an added")
                   given = b.input({query.shape()[2], keys}, dtype, uniform(-4, 0));
                 b.check(ops::attention(query, key, value, given, {}, mask == "a causal"),
                         {.relative = 16, .absolute = 16, .signed_zeros = false});
               });
  }
}

void add_quantization(Cases& cases) {
  // Each group's scale is 1, so no device's division can move a code.
  for_dtypes(cases, "quantize", kFloats, 1, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({30, 6, 12, 0})}, dtype, repeated({-8, 7, 2.25}));
    const ops::Quantized parts = ops::quantize(x, 4, 9, {}, /*symmetric=*/dtype.bits() > 16);
    b.check(ops::cast(parts.codes, DType::kInt32));
    b.check(parts.scales, {.relative = 2});
  });
  for_dtypes(cases, "dequantize codes", kNumbers, 1, [](Builder& b, DType dtype) {
    const Dim rows = b.dimension({7, 3, 1, 0});
    const Shape groups = {ceil_div(rows, 3), 5};
    b.check(
        ops::dequantize({b.input({rows, 5}, dtype, whole(0, 100)), b.input(groups, DType::kFloat32),
                         b.input(groups, dtype, whole(0, 100)), 3}));
  });
  for_dtypes(cases, "small quantized_matmul", kFloats, 1, [](Builder& b, DType dtype) {
    const ops::Quantized weights{b.constant({9, 5}, DType::kInt8, whole(-3, 3)),
                                 b.constant({3, 5}, dtype, repeated({1, 2})),
                                 {},
                                 4};
    b.check(ops::quantized_matmul(b.input({b.dimension({1, 7, 0, 2}), 9}, dtype, whole(-2, 2)),
                                  weights),
            {.signed_zeros = false});
  });
}

}  // namespace

Cases network_cases() {
  Cases cases;
  add_products(cases);
  add_quantization(cases);
  add_layers(cases);
  add_windows(cases);
  add_attention(cases);
  return cases;
}

}  // namespace plait::conformance
