// Pooling: composites that reduce a tensor's sliding windows.
#include <algorithm>
#include <utility>

#include "plait/ops/windows.h"

namespace plait::ops {
namespace {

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
  if (std::ranges::count(out_pads, 0) != std::ssize(out_pads))
    refuse(ErrorKind::kValue, function, cat("out_pads must be zeros, but is ", out_pads), x);
  if (std::ranges::count(in_dilations, 1) != std::ssize(in_dilations))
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

static const OpDef& max_pool_op = define(
    pool_op("MaxPool",
            "The greatest element of each window, or NaN if it has one. The parameters are "
            "as for `conv`, and `auto_pad` is its `pad_type`. `out_pads` may only be zeros and "
            "`in_dilations` ones, and `storage_order` has no effect.",
            DTypes::kAny)
        .picks_extremes()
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
