// A problem at some sizes, in the terms that NVIDIA's libraries have. Nothing here calls them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plait/devices/common/problem.h"

namespace plait::cuda {

// Thrown where a library cannot do something, so that generated code must.
struct Declined {
  std::string reason;
};

// In elements.
struct Strided {
  // From the first element to past the last.
  int64_t span() const;

  std::vector<int64_t> shape, strides;
};

// An extent of 1 gets a stride of 0.
Strided at_sizes(const common::Layout& layout, const Sizes& sizes);

// `y = x * w`, for each of a batch.
struct Product {
  struct Matrix {
    bool by_rows;
    int64_t line_stride, batch_stride;
  };

  int64_t batch, rows, depth, columns;
  Matrix x, w, y;
};

// All are [items or output channels, channels, spatial...], with two or three spatial axes.
struct Convolution {
  Strided x, w, y;
  std::vector<int64_t> strides, dilations, before, after;
};

// All are [batch, heads, length, features]. The key and the value may have fewer heads.
struct Attention {
  Strided query, key, value, y;
  // It is added to the scores. Where items or heads share it, it has an extent of 1.
  std::optional<Strided> mask;
  float scale;
  bool causal;
};

using Form = std::variant<Product, Convolution, Attention>;

// A convolution's weights are taken to have their channels last, and a mask to have become
// `additive_mask`. Throws `Declined`.
Form form_of(const common::Problem& problem, const Sizes& sizes);
// Equal texts mean equal forms.
std::string to_text(const Form& form);

// The dense layout of the floats that stand for a mask.
common::Layout additive_mask(const common::Layout& mask);

}  // namespace plait::cuda
