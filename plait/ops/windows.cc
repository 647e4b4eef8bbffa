#include "plait/ops/windows.h"

#include <algorithm>
#include <utility>

namespace plait::ops {

void check_parameter(const Call& call, const char* name, size_t count, int64_t least) {
  const Ints& values = call.get<Ints>(name);
  const auto valid = [&](int64_t value) { return value >= least && value <= kLargestParameter; };
  if (values.size() == count && std::ranges::all_of(values, valid)) return;
  call.fail(ErrorKind::kValue,
            cat(name, " needs ", count, count == 1 ? " entry" : " entries", " from ", least, " to ",
                kLargestParameter, ", but is ", values));
}

Shape count_windows(Call& call, const Shape& extents, const Shape& window) {
  check_parameter(call, "strides", window.size(), 1);
  check_parameter(call, "dilations", window.size(), 1);
  Shape counts;
  for (size_t i = 0; i < window.size(); ++i) {
    const Dim span = (window[i] - 1) * call.get<Ints>("dilations")[i] + 1;
    call.require_at_most(1, window[i], "the window is empty");
    call.require_at_most(
        span, extents[i],
        cat("the window spans ", span, " elements, but the padded axis has only ", extents[i]));
    counts.push_back((extents[i] - span) / call.get<Ints>("strides")[i] + 1);
  }
  return counts;
}

Shape padded_extents(const Call& call, Shape extents) {
  check_parameter(call, "padding", 2 * extents.size(), 0);
  const Ints& padding = call.get<Ints>("padding");
  for (size_t i = 0; i < extents.size(); ++i)
    extents[i] += padding[i] + padding[extents.size() + i];
  return extents;
}

Tensor pad_spatial(const Tensor& x, const Shape& amounts, const Scalar& value) {
  if (amounts == Shape::filled(amounts.size(), 0)) return x;
  const int count = amounts.rank() / 2;
  const Shape none = Shape::filled(x.rank() - count, 0);
  return pad(x, none.append(amounts.slice(0, count)),
             none.append(amounts.slice(count, amounts.rank())), value);
}

Attributes window_attributes(const Operand& x, const Ints& stride, const Ints& padding,
                             const Ints& dilation) {
  const size_t count = std::max(x.rank() - 2, 0);
  const auto or_else = [&](const Ints& values, int64_t usual) {
    return spread(values.empty() ? usual : values, count);
  };
  Ints both_ends = or_else(padding, 0);
  if (both_ends.size() == count) both_ends = Shape(both_ends).append(both_ends).sizes();
  return {
      {"strides", or_else(stride, 1)}, {"padding", both_ends}, {"dilations", or_else(dilation, 1)}};
}

Shape apply_pad_type(std::string_view function, const Operand& x, const Shape& window,
                     const std::string& pad_type, Attributes& attributes) {
  choose(function, "pad_type", pad_type, {"not_set", "valid", "same_upper", "same_lower"});
  if (pad_type == "not_set") return {};
  if (const Ints& given = attributes.get<Ints>("padding");
      std::ranges::count(given, 0) != std::ssize(given)) {
    refuse(ErrorKind::kValue, function,
           cat("pad_type ", quote(pad_type), " decides the padding, but it is given as ", given),
           x);
  }
  const Ints& strides = attributes.get<Ints>("strides");
  const Ints& dilations = attributes.get<Ints>("dilations");
  const size_t count = window.size();
  // Inference words the error for these.
  const bool invalid = count == 0 || x.shape().size() != count + 2 || strides.size() != count ||
                       dilations.size() != count || std::ranges::min(strides) < 1;
  if (pad_type == "valid" || invalid) return {};
  Shape padding = Shape::filled(2 * count, 0);
  for (size_t i = 0; i < count; ++i) {
    const Dim& extent = x.shape()[2 + i];
    const Dim last_start = (ceil_div(extent, strides[i]) - 1) * strides[i];
    const Dim total = plait::max(last_start + (window[i] - 1) * dilations[i] + 1 - extent, 0);
    padding[i] = pad_type == "same_upper" ? total / 2 : total - total / 2;
    padding[count + i] = total - padding[i];
  }
  if (!padding.is_static()) return padding;
  attributes.set("padding", padding.sizes());
  return {};
}

OpDef windowed(std::string name, std::string doc, DTypes dtypes) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x", dtypes)
      .attribute("strides", AttributeKind::kInts)
      .attribute("dilations", AttributeKind::kInts);
}

static const OpDef& windows_op = define(
    windowed(
        "Windows",
        "Every window over the last k axes: [..., extents...] gives [..., places..., window...].",
        DTypes::kAny)
        .attribute("window", AttributeKind::kShape)
        .infer([](Call& call) {
          const Shape& shape = call.shape(0);
          const Shape& window = call.get<Shape>("window");
          call.check(window.size() <= shape.size(), "the window has more axes than x");
          const int first = shape.rank() - window.rank();
          const Shape places = count_windows(call, shape.slice(first, shape.rank()), window);
          return TensorType{call.dtype(0), shape.slice(0, first).append(places).append(window)};
        })
        .view([](const ViewSite& view) {
          const Ints& strides = view.attributes.get<Ints>("strides");
          Index index = view.index.slice(0, view.source.rank());
          for (size_t i = 0; i < strides.size(); ++i) {
            Dim& position = index[index.size() - strides.size() + i];
            position = position * strides[i] +
                       view.index[index.size() + i] * view.attributes.get<Ints>("dilations")[i];
          }
          return index;
        })
        .repeats());

Tensor windows(const Tensor& x, const Shape& window, const Application& in) {
  return apply_op(windows_op, {x},
                  {{"strides", in.get<Ints>("strides")},
                   {"dilations", in.get<Ints>("dilations")},
                   {"window", window}});
}

}  // namespace plait::ops
