// Convolution and pooling: composites over one primitive, the view of a tensor's sliding windows.
#include <algorithm>

#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr int64_t kLargestParameter = INT32_MAX;

void check_parameter(const Call& call, const char* name, size_t count, int64_t least) {
  const Ints& values = call.get<Ints>(name);
  const auto valid = [&](int64_t value) { return value >= least && value <= kLargestParameter; };
  if (values.size() == count && std::ranges::all_of(values, valid)) return;
  call.fail(ErrorKind::kValue,
            cat(name, " needs ", count, count == 1 ? " entry" : " entries", " from ", least, " to ",
                kLargestParameter, ", but is ", values));
}

// How many places `window` takes along each of `extents`.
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

// Pads the last axes of `x`. `padding` has their starts, then their ends.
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

// Sets the padding that `pad_type` asks for. An attribute is static, so padding that depends on a
// named dimension is returned instead, for the caller to add.
Shape apply_pad_type(std::string_view function, const Operand& x, const Shape& window,
                     const std::string& pad_type, Attributes& attributes) {
  choose(function, "pad_type", pad_type, {"not_set", "valid", "same_upper", "same_lower"});
  if (pad_type == "not_set") return {};
  if (const Ints& given = attributes.get<Ints>("padding"); given != Ints::filled(given.size(), 0)) {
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

const OpDef& windows_op = define(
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

TensorType infer_conv(Call& call) {
  const int rank = call.rank(0);
  call.check(rank >= 3 && rank <= 8,
             "x needs a batch axis, a channel axis and one to six spatial axes");
  call.check(call.rank(1) == rank, "the ranks of x and weight differ");
  const Ints to_last = channels_last_permutation(rank);
  const bool last = call.get<bool>("channels_last");
  const Shape x = last ? call.shape(0).select(inverse_permutation(to_last)) : call.shape(0);
  const Shape& weight = call.shape(1);
  const auto groups = call.get<int64_t>("groups");
  call.check(groups >= 1, "there must be at least one group");
  call.require_equal(x[1], weight[1] * groups,
                     cat("x has ", x[1], " channels, but weight expects ", weight[1] * groups));
  call.require_equal(weight[0] % groups, 0,
                     cat("the output channels do not divide into ", groups, " groups"));
  if (call.count() == 3) {
    call.check(call.rank(2) == 1, "bias must have one axis");
    call.require_equal(call.shape(2)[0], weight[0],
                       "bias needs an element for each output channel");
  }
  const Shape places =
      count_windows(call, padded_extents(call, x.slice(2, rank)), weight.slice(2, rank));
  const Shape result = Shape{x[0], weight[0]}.append(places);
  return {call.common_dtype(), last ? result.select(to_last) : result};
}

// For each item and group, the weights times a matrix that has a window in each column.
Tensor convolve(const Application& in) {
  const int rank = in[0].rank();
  const Ints to_last = channels_last_permutation(rank);
  const bool last = in.get<bool>("channels_last");
  const Tensor x = last ? transpose(in[0], inverse_permutation(to_last)) : in[0];
  const Shape& weight = in[1].shape();
  const auto groups = in.get<int64_t>("groups");
  const Tensor all = windows(pad_spatial(x, in.get<Ints>("padding"), 0), weight.slice(2, rank), in);
  const Shape places = all.shape().slice(2, rank);
  const Ints window_first =
      Shape{0, 1}.append(Ints::range(rank, all.rank())).append(Ints::range(2, rank)).sizes();
  const Dim inner = weight.slice(1, rank).numel();
  const Tensor columns =
      reshape(transpose(all, window_first), {x.shape()[0], groups, inner, places.numel()});
  Tensor result = matmul(reshape(in[1], {groups, weight[0] / groups, inner}), columns);
  if (in.operands.size() == 3) result = result + reshape(in[2], {groups, weight[0] / groups, 1});
  result = reshape(result, Shape{x.shape()[0], weight[0]}.append(places));
  return last ? transpose(result, to_last) : result;
}

TensorType infer_pool(Call& call) {
  const Shape& x = call.shape(0);
  call.check(x.rank() >= 3 && x.rank() <= 8,
             "x needs a batch axis, a channel axis and one to six spatial axes");
  const size_t count = x.size() - 2;
  check_parameter(call, "window", count, 1);
  check_parameter(call, "strides", count, 1);
  const Ints& strides = call.get<Ints>("strides");
  const bool ceil_mode = call.get<bool>("ceil_mode");
  Shape extents = padded_extents(call, x.slice(2, x.rank()));
  for (size_t i = 0; ceil_mode && i < count; ++i) extents[i] += strides[i] - 1;
  Shape places = count_windows(call, extents, call.get<Ints>("window"));
  // Rounding up adds no window that starts past the end of x.
  for (size_t i = 0; ceil_mode && i < count; ++i) {
    places[i] =
        plait::min(places[i], ceil_div(x[2 + i] + call.get<Ints>("padding")[i], strides[i]));
  }
  return {call.dtype(0), x.slice(0, 2).append(places)};
}

// Reduces each window of `x`. `padding` fills the padding, and `beyond` what rounding up adds.
Tensor pool(const Tensor& x, const Application& in,
            Tensor (*reduction)(const Operand&, const Axes&, bool), const Scalar& padding,
            const Scalar& beyond) {
  const Ints& strides = in.get<Ints>("strides");
  const auto count = static_cast<int>(strides.size());
  const Ints window_axes = Ints::range(x.rank(), x.rank() + count);
  const Tensor padded = pad_spatial(x, in.get<Ints>("padding"), padding);
  if (!in.get<bool>("ceil_mode"))
    return reduction(windows(padded, in.get<Ints>("window"), in), window_axes, false);
  Ints extra = Ints::filled(count, 0);
  for (const int64_t stride : strides) extra.push_back(stride - 1);
  const Tensor all = windows(pad_spatial(padded, extra, beyond), in.get<Ints>("window"), in);
  const Shape places = in.result.shape.slice(2, 2 + count);
  return reduction(slice(all, {}, places, {}, Ints::range(x.rank() - count, x.rank())), window_axes,
                   false);
}

OpDef pool_op(std::string name, std::string doc, DTypes dtypes) {
  return windowed(std::move(name), std::move(doc), dtypes)
      .attribute("padding", AttributeKind::kInts)
      .attribute("window", AttributeKind::kInts)
      .attribute("ceil_mode", false)
      .infer(infer_pool);
}

struct Pooling {
  Attributes attributes;
  Shape named_padding;
};

Pooling plan_pooling(std::string_view function, const Operand& x, const Ints& kernel_size,
                     const Ints& stride, const Ints& padding, const Ints& dilation, bool ceil_mode,
                     const std::string& pad_type) {
  Attributes attributes = window_attributes(x, stride, padding, dilation);
  const Ints window = spread(kernel_size, std::max(x.rank() - 2, 0));
  attributes.set("window", window);
  attributes.set("ceil_mode", ceil_mode && pad_type == "not_set");
  Shape named_padding = apply_pad_type(function, x, window, pad_type, attributes);
  return {std::move(attributes), std::move(named_padding)};
}

// PopXL's pooling has two more parameters, which hold places in its order.
void check_neutral(std::string_view function, const Operand& x, const Ints& out_pads,
                   const Ints& in_dilations) {
  if (out_pads != Ints::filled(out_pads.size(), 0))
    refuse(ErrorKind::kValue, function, cat("out_pads must be zeros, but is ", out_pads), x);
  if (in_dilations != Ints::filled(in_dilations.size(), 1))
    refuse(ErrorKind::kValue, function, cat("in_dilations must be ones, but is ", in_dilations), x);
}

std::vector<Parameter> pool_parameters(Parameter last) {
  return {"x",
          "kernel_size",
          Parameter("stride", Ints(1)).or_none(),
          Parameter("padding", Ints(0)).or_none(),
          {"out_pads", kNone},
          Parameter("dilation", Ints(1)).or_none(),
          {"in_dilations", kNone},
          Parameter("auto_pad", std::string("not_set")).also("pad_type"),
          Parameter("ceil_mode", false).or_none(),
          std::move(last)};
}

}  // namespace

static const OpDef& conv_op = define(
    windowed(
        "Conv",
        "Cross-correlates `x`, [batch, channels, spatial...], with `weight`, [out channels, "
        "channels / groups, window...]. `stride`, `padding` and `dilation` have one entry, or one "
        "for each spatial axis; `padding` may also give all the starts and then all the ends. "
        "A `pad_type` other than `not_set` decides the padding: none for `valid`, and for "
        "`same_upper` "
        "and `same_lower` enough for `ceil(extent / stride)` places, the odd element last or "
        "first.",
        DTypes::kNumbers)
        .operand("weight", DTypes::kNumbers)
        .operand("bias", DTypes::kNumbers, kOptional)
        .attribute("padding", AttributeKind::kInts)
        .attribute("groups", int64_t{1})
        .attribute("channels_last", false)
        .infer(infer_conv)
        .decompose(widened(convolve)));

Tensor conv(const Operand& x, const Operand& weight, const Ints& stride, const Ints& padding,
            const Ints& dilation, int64_t groups, const OptionalOperand& bias,
            const std::string& pad_type) {
  const CallSite site(x);
  Attributes attributes = window_attributes(x, stride, padding, dilation);
  attributes.set("groups", groups);
  Operands operands =
      promote("conv", bias ? Operands{x, weight, *bias} : Operands{x, weight}, Promotion::kCommon);
  const Shape window = weight.shape().slice(std::min(2, weight.rank()), weight.rank());
  const Shape named_padding = apply_pad_type("conv", x, window, pad_type, attributes);
  operands[0] = pad_spatial(operands[0].to_tensor(), named_padding, 0);
  return apply_op(conv_op, operands, std::move(attributes));
}

static const Function& conv_function =
    expose("conv",
           +[](const Operand& x, const Operand& weight, const Ints& stride, const Ints& padding,
               const Ints& dilation, int64_t groups, const std::string& pad_type,
               const OptionalOperand& bias) {
             return conv(x, weight, stride, padding, dilation, groups, bias, pad_type);
           },
           conv_op.doc(),
           {"x",
            "weight",
            {"stride", Ints(1)},
            {"padding", Ints(0)},
            {"dilation", Ints(1)},
            {"groups", int64_t{1}},
            {"pad_type", std::string("not_set")},
            {"bias", kNone}});

static const OpDef& max_pool_op = define(
    pool_op("MaxPool",
            "The greatest element of each window, or NaN if it has one. The parameters are "
            "as for `conv`, and `auto_pad` is its `pad_type`. `out_pads` may only be zeros and "
            "`in_dilations` ones, and `storage_order` has no effect.",
            DTypes::kAny)
        .decompose([](const Application& in) {
          const Scalar lowest = Scalar::lowest(in[0].dtype());
          return pool(in[0], in, max, lowest, lowest);
        }));

Tensor max_pool(const Operand& x, const Ints& kernel_size, const Ints& stride, const Ints& padding,
                const Ints& dilation, bool ceil_mode, const std::string& pad_type) {
  const CallSite site(x);
  const auto [attributes, named_padding] =
      plan_pooling("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode, pad_type);
  return apply_op(max_pool_op,
                  {pad_spatial(x.to_tensor(), named_padding, Scalar::lowest(x.dtype()))},
                  attributes);
}

static const Function& max_pool_function = expose(
    "max_pool",
    +[](const Operand& x, const Ints& kernel_size, const Ints& stride, const Ints& padding,
        const Ints& out_pads, const Ints& dilation, const Ints& in_dilations,
        const std::string& auto_pad, bool ceil_mode, bool /*storage_order*/) {
      check_neutral("max_pool", x, out_pads, in_dilations);
      return max_pool(x, kernel_size, stride, padding, dilation, ceil_mode, auto_pad);
    },
    max_pool_op.doc(), pool_parameters({"storage_order", kNone}));

static const OpDef& average_pool_op =
    define(pool_op("AveragePool",
                   "The mean of each window. Padding counts as zeros with `count_include_pad`, and "
                   "otherwise not at all. The parameters are as for `max_pool`.",
                   DTypes::kFloats)
               .attribute("count_include_pad", false)
               .decompose(widened([](const Application& in) {
                 const Tensor& x = in[0];
                 const bool include = in.get<bool>("count_include_pad");
                 const bool unpadded = std::ranges::max(in.get<Ints>("padding")) == 0;
                 const Tensor totals = pool(x, in, sum, 0, 0);
                 if (!in.get<bool>("ceil_mode") && (include || unpadded))
                   return totals / Shape(in.get<Ints>("window")).numel();
                 return totals / pool(ones(x.shape().slice(2, x.rank()), x.dtype()), in, sum,
                                      include ? 1 : 0, 0);
               })));

Tensor average_pool(const Operand& x, const Ints& kernel_size, const Ints& stride,
                    const Ints& padding, const Ints& dilation, bool ceil_mode,
                    bool count_include_pad, const std::string& pad_type) {
  const CallSite site(x);
  Pooling plan =
      plan_pooling("average_pool", x, kernel_size, stride, padding, dilation, ceil_mode, pad_type);
  plan.attributes.set("count_include_pad", count_include_pad);
  const auto average = [&](const Tensor& image) {
    return apply_op(average_pool_op, {pad_spatial(image, plan.named_padding, 0)}, plan.attributes);
  };
  const Tensor image = promote("average_pool", {x}, Promotion::kFloat)[0].to_tensor();
  if (count_include_pad || plan.named_padding.empty()) return average(image);
  // Padding by a node of its own is always counted, so divide by the share that is not padding.
  return average(image) / average(ones(x.shape().with(0, 1).with(1, 1), image.dtype()));
}

static const Function& average_pool_function = expose(
    "average_pool",
    +[](const Operand& x, const Ints& kernel_size, const Ints& stride, const Ints& padding,
        const Ints& out_pads, const Ints& dilation, const Ints& in_dilations,
        const std::string& auto_pad, bool ceil_mode, bool count_include_pad) {
      check_neutral("average_pool", x, out_pads, in_dilations);
      return average_pool(x, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad,
                          auto_pad);
    },
    average_pool_op.doc(), pool_parameters({"count_include_pad", false}));

}  // namespace plait::ops
