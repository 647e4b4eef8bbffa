// A region as a library sees it: one matrix product, convolution or attention, whose operands and
// result are strided. The first two may be followed by a fixed sequence of optional steps:
//
//   y = activation((x * w + bias + residual) * scale)
//
// Views need no patterns: their index maps compose, and any address that comes out affine will do.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "plait/devices/common/activation.h"
#include "plait/graph/graph.h"
#include "plait/graph/tiling.h"

namespace plait::common {

// Where the elements of a tensor lie within a buffer, in elements. A static extent of 1 has a
// stride of 0.
struct Layout {
  // Row-major, with no gaps.
  bool is_dense() const;
  // Whether consecutive elements along `inner` make lines that do not overlap along `outer`.
  bool has_lines(int outer, int inner) const;
  bool is_static() const { return shape.is_static() && strides.is_static() && offset.is_static(); }

  Shape shape, strides;
  Dim offset;
};

struct Operand : Layout {
  bool is_constant() const { return input < 0; }

  int input = -1;   // Its position among the region's inputs.
  Tensor constant;  // Or else the data that it shows.
};

struct Convolution {
  Ints strides, dilations;
  Ints padding;  // The starts, then the ends.
  int64_t groups = 1;
  bool channels_last = false;
};

// The query is the problem's `x`, and the key its `w`.
struct Attention {
  Attending form;
  Operand value;
  std::optional<Operand> mask;
  bool mask_is_bool = false;
};

struct Problem {
  // The result's axis along which the bias runs.
  int channel_axis() const;
  // Whether this is a product of consecutive rows with one matrix, whatever the batch axes.
  bool is_flat_product() const;
  // Whether the weights are the same on every run, and worth a layout of the library's.
  bool has_fixed_weights() const;

  DType dtype;
  // A matrix product has neither.
  std::optional<Convolution> convolution;
  std::optional<Attention> attention;
  Operand x, w;
  Layout y;                         // Fills the output, with its axes in some order.
  std::optional<Operand> bias;      // Consecutive elements.
  std::optional<Operand> residual;  // Laid out as the output is.
  std::optional<float> scale;
  Activation activation = Activation::kNone;
  int reusable_input = -1;
};

// The region's first product, convolution or attention, or null.
const Node* find_anchor(const Graph& region);

// The problem that `region` poses, or why it poses none.
std::variant<Problem, std::string> read_problem(const Graph& region);

}  // namespace plait::common
