// Transposed convolution, as one ordinary convolution whose results are interleaved.
//
// Along an axis, element `i` and tap `t` meet at position `i * stride + t * dilation`. Taps that
// lie `stride` apart share a *phase*: they meet elements at the same offset within each stride. So
// each phase is an ordinary convolution with a short window, and the phases are its output
// channels.
#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "plait/ops/windows.h"

namespace plait::ops {
namespace {

// One spatial axis. The result is `size` positions from `cut` on.
struct Phased {
  Phased(const Dim& window, int64_t given_stride, int64_t given_dilation, Dim given_cut,
         Dim given_size)
      : spacing(std::gcd(given_stride, given_dilation)),
        stride(given_stride / spacing),
        dilation(given_dilation / spacing),
        phases(window.is_static() ? std::clamp<int64_t>(window, 1, stride) : stride),
        taps(ceil_div(window, phases)),
        cut(std::move(given_cut)),
        size(std::move(given_size)),
        first_place((cut / spacing - (is_skewed() ? (stride - 1) * dilation : 0)) / stride),
        places((cut + size - 1) / spacing / stride - first_place + 1) {}

  // Phase `r` at place `q` is position `q * stride + r * dilation`, which may be out of order.
  bool is_skewed() const { return stride > 1 && dilation > 1; }
  // Whether some positions belong to no phase.
  bool has_gaps() const { return spacing > 1 || phases < stride; }
  Dim reach() const { return (taps - 1) * dilation; }

  // Only every so many positions are met. `stride` and `dilation` count those alone.
  int64_t spacing, stride, dilation;
  int64_t phases;
  Dim taps;  // Of each phase.
  Dim cut, size;
  Dim first_place, places;  // Of the ordinary convolution.
};

// What gives 1 when multiplied by `value`, which has no factor in common with `modulus`.
int64_t inverse_modulo(int64_t value, int64_t modulus) {
  value %= modulus;
  return value == 1 ? 1 : modulus - (inverse_modulo(modulus, value) * modulus - 1) / value;
}

Tensor pad_axis(const Tensor& x, int64_t axis, const Dim& before, const Dim& after) {
  const Shape none = Shape::filled(x.rank(), 0);
  if (before == 0 && after == 0) return x;
  return pad(x, none.with(axis, before), none.with(axis, after));
}

// Unlike `slice`, it does not clamp, so a named `size` stays as it is.
Tensor crop(const Tensor& x, int64_t axis, const Dim& start, const Dim& size) {
  if (start == 0 && x.shape()[axis] == size) return x;
  return apply_op(op_named("Slice"), {x},
                  {{"starts", Shape::filled(x.rank(), 0).with(axis, start)},
                   {"sizes", x.shape().with(axis, size)},
                   {"steps", Ints::filled(x.rank(), 1)}});
}

// `x` with `spacing - 1` zeros after each element of `axis`.
Tensor spaced(const Tensor& x, int64_t axis, int64_t spacing) {
  if (spacing == 1) return x;
  return reshape(pad_axis(unsqueeze(x, axis + 1), axis + 1, 0, spacing - 1),
                 x.shape().with(axis, x.shape()[axis] * spacing));
}

// From [channels, outputs, window...] to [groups * phases * outputs, channels / groups, taps...].
Tensor split_into_phases(Tensor weight, int64_t groups, const std::vector<Phased>& axes) {
  const Dim inputs = weight.shape()[0] / groups, outputs = weight.shape()[1];
  Shape split = {groups, inputs, outputs}, phases, window, after = {0, 0};
  Ints phase_axes, tap_axes;
  for (const Phased& axis : axes) {
    after.push_back(axis.taps * axis.phases - weight.shape()[after.size()]);
    tap_axes.push_back(split.rank());
    phase_axes.push_back(split.rank() + 1);
    split = split.append({axis.taps, axis.phases});
    phases.push_back(axis.phases);
    window.push_back(axis.taps);
  }
  if (const Shape none = Shape::filled(after.size(), 0); after != none)
    weight = pad(weight, none, after);
  const Ints order = Shape{0}.append(phase_axes).append({2, 1}).append(tap_axes).sizes();
  return reshape(transpose(flip(reshape(weight, split), tap_axes), order),
                 Shape{groups * phases.numel() * outputs, inputs}.append(window));
}

// The ordinary convolution: [batch, groups * phases * outputs, places...].
Tensor convolve_phases(Tensor x, const Tensor& weight, const OptionalOperand& bias, int64_t groups,
                       const std::vector<Phased>& axes) {
  Ints padding = Ints::filled(2 * axes.size(), 0), dilations;
  int64_t phases = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Phased& own = axes[i];
    const auto axis = static_cast<int64_t>(i) + 2;
    const Dim before = own.reach() - own.first_place;
    const Dim after = own.first_place + own.places - x.shape()[axis];
    const auto fits = [](const Dim& amount) {
      return amount.is_static() && amount >= 0 && amount <= kLargestParameter;
    };
    if (fits(before) && fits(after)) {
      padding[i] = before;
      padding[axes.size() + i] = after;
    } else {
      x = crop(pad_axis(x, axis, plait::max(before, 0), plait::max(after, 0)), axis,
               plait::max(-before, 0), own.places + own.reach());
    }
    dilations.push_back(own.dilation);
    phases *= own.phases;
  }
  OptionalOperand repeated = bias;
  if (const Dim& outputs = weight.shape()[1]; bias && phases > 1) {
    repeated =
        reshape(broadcast_to(reshape(*bias, {groups, 1, outputs}), {groups, phases, outputs}),
                {groups * phases * outputs});
  }
  return conv(x, split_into_phases(weight, groups, axes), 1, padding, dilations, groups, repeated);
}

// From [batch, groups * phases * outputs, places...] to [batch, groups * outputs, positions...].
Tensor interleave_phases(Tensor y, int64_t groups, const Dim& outputs,
                         const std::vector<Phased>& axes) {
  const auto count = static_cast<int64_t>(axes.size());
  if (std::ranges::any_of(axes, [](const Phased& axis) { return axis.stride > 1; })) {
    Shape split = {y.shape()[0], groups}, merged = {y.shape()[0], groups * outputs};
    Ints order = {0, 1, 2 + count};
    for (int64_t i = 0; i < count; ++i) {
      split.push_back(axes[i].phases);
      merged.push_back(y.shape()[2 + i] * axes[i].stride);
      order.insert(order.end(), {3 + count + i, 2 + i});
    }
    y = transpose(reshape(y, split.append({outputs}).append(y.shape().slice(2, y.rank()))), order);
    for (int64_t i = 0; i < count; ++i)
      y = pad_axis(y, 4 + 2 * i, 0, axes[i].stride - axes[i].phases);
    y = reshape(y, merged);
  }
  for (int64_t i = 0; i < count; ++i) {
    const Phased& own = axes[i];
    Dim first = own.first_place * own.stride;
    if (own.is_skewed()) {
      const int64_t inverse = inverse_modulo(own.dilation, own.stride);
      first = own.cut / own.spacing;
      const Tensor position =
          arange(first, (own.cut + own.size - 1) / own.spacing + 1, DType::kInt64);
      const Tensor phase = remainder(remainder(position, own.stride) * inverse, own.stride);
      y = index_select(y, position - phase * (own.dilation - 1) - own.first_place * own.stride,
                       2 + i);
    }
    y = crop(spaced(y, 2 + i, own.spacing), 2 + i, own.cut - first * own.spacing, own.size);
  }
  return y;
}

Tensor convolve_transposed(const Operands& operands, int64_t groups,
                           const std::vector<Phased>& axes) {
  const Tensor x = operands[0].to_tensor(), weight = operands[1].to_tensor();
  const Dim& outputs = weight.shape()[1];
  const OptionalOperand bias = operands.size() == 3 ? OptionalOperand(operands[2]) : std::nullopt;
  if (!bias || std::ranges::none_of(axes, &Phased::has_gaps))
    return interleave_phases(convolve_phases(x, weight, bias, groups, axes), groups, outputs, axes);
  // The gaps need the bias too, so it comes last, and the sums must not round before it.
  const auto wide = [&](const Operand& operand) {
    return with_dtype(operand, x.dtype().arithmetic());
  };
  const Tensor sums = convolve_transposed({wide(x), wide(weight)}, groups, axes);
  const Shape per_channel = Shape::filled(x.rank() - 1, 1).with(0, groups * outputs);
  return with_dtype(sums + reshape(wide(*bias), per_channel), x.dtype()).to_tensor();
}

}  // namespace

Tensor conv_transpose(const Operand& x, const Operand& weight, const Ints& stride,
                      const Ints& padding, const Ints& dilation, int64_t groups,
                      const std::string& pad_type, const Ints& output_padding,
                      const Shape& output_shape, const OptionalOperand& bias) {
  constexpr std::string_view kName = "conv_transpose";
  const CallSite site(x);
  const auto check = [&](bool condition, const auto&... problem) {
    if (!condition) refuse(ErrorKind::kValue, kName, cat(problem...), x);
  };
  choose(kName, "pad_type", pad_type, {"not_set", "valid", "same_upper", "same_lower"});
  check(x.rank() >= 3 && x.rank() <= 8,
        "x needs a batch axis, a channel axis and one to six spatial axes");
  check(weight.rank() == x.rank(), "weight needs the rank of x, but has shape ", weight.shape());
  const Dim& channels = weight.shape()[0];
  check(!(channels - x.shape()[1]).is_static() || channels == x.shape()[1], "x has ", x.shape()[1],
        " channels, but weight expects ", channels);
  check(groups >= 1 && (!channels.is_static() || channels % groups == 0),
        "the channels do not divide into ", groups, " groups");
  if (bias) {
    const Dim outputs = weight.shape()[1] * groups;
    check(bias->rank() == 1 &&
              (!(bias->shape()[0] - outputs).is_static() || bias->shape()[0] == outputs),
          "bias needs an element for each of ", outputs, " output channels, but has shape ",
          bias->shape());
  }
  const size_t count = x.shape().size() - 2;
  const auto parameter = [&](const char* name, const Ints& given, size_t entries, int64_t least) {
    Ints values = spread(given.empty() ? least : given, count);
    if (values.size() * 2 == entries) values = Shape(values).append(values).sizes();
    const auto valid = [&](int64_t value) { return value >= least && value <= kLargestParameter; };
    check(values.size() == entries && std::ranges::all_of(values, valid), name, " needs ", entries,
          " entries from ", least, " to ", kLargestParameter, ", but is ", given);
    return values;
  };
  const Ints strides = parameter("stride", stride, count, 1);
  const Ints dilations = parameter("dilation", dilation, count, 1);
  const Ints cuts = parameter("padding", padding, 2 * count, 0);
  const Ints extra = parameter("output_padding", output_padding, count, 0);
  check(pad_type == "not_set" || std::ranges::max(cuts) == 0, "pad_type ", quote(pad_type),
        " decides the padding, but it is given as ", padding);
  check(output_shape.empty() || output_shape.size() == count || output_shape.rank() == x.rank(),
        "output_shape needs an entry for each spatial axis, but is ", output_shape);

  const Operands operands =
      promote(kName, bias ? Operands{x, weight, *bias} : Operands{x, weight}, Promotion::kCommon);
  if (operands[0].dtype().is_bool()) refuse(ErrorKind::kType, kName, "needs numbers", x);
  std::vector<Phased> axes;
  for (size_t i = 0; i < count; ++i) {
    const auto axis = static_cast<int64_t>(i) + 2;
    const Dim reach = (weight.shape()[axis] - 1) * dilations[i];
    const Dim whole = (x.shape()[axis] - 1) * strides[i] + reach + 1 + extra[i];
    Dim cut = cuts[i];
    Dim size = whole - cuts[i] - cuts[count + i];
    if (!output_shape.empty() || pad_type.starts_with("same")) {
      size = output_shape.empty() ? x.shape()[axis] * strides[i]
                                  : output_shape[output_shape.size() - count + i];
      const Dim total = plait::max(whole - size, 0);
      cut = pad_type == "same_upper" ? total / 2 : total - total / 2;
    }
    check(!size.is_static() || size >= 1, "axis ", axis, " of the result would have size ", size);
    axes.emplace_back(weight.shape()[axis], strides[i], dilations[i], cut, size);
  }
  return convolve_transposed(operands, groups, axes);
}

static const Function& conv_transpose_function = expose(
    "conv_transpose", conv_transpose,
    "The gradient of `conv` by its input, as in ONNX. `weight` is [channels, out channels / "
    "groups, "
    "window...]. `padding` is cut from the result, and `output_padding` added at its end. "
    "`output_shape`, or `same_upper` and `same_lower` for `extent * stride`, decide the padding.",
    {"x",
     "weight",
     {"stride", Ints(1)},
     {"padding", Ints(0)},
     {"dilation", Ints(1)},
     {"groups", int64_t{1}},
     {"pad_type", std::string("not_set")},
     {"output_padding", kNone},
     {"output_shape", kNone},
     {"bias", kNone}});

}  // namespace plait::ops
