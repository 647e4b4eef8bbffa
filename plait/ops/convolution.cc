// Convolution: a contraction for the devices that tile it, and a product of windows for the rest.
#include <algorithm>

#include "plait/graph/element.h"
#include "plait/graph/tiling.h"
#include "plait/ops/windows.h"

namespace plait::ops {
namespace {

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

// A convolution's indices, whichever way its channels lie.
class ConvAxes {
 public:
  explicit ConvAxes(const Node& node)
      : node_(node),
        rank_(node.output()->shape().rank()),
        order_(node.attributes.get<bool>("channels_last") ? channels_last_permutation(rank_)
                                                          : Ints::range(0, rank_)) {}

  // From [batch, channels, spatial...] to the order of `x` and the result, and back.
  Index arranged(const Index& index) const { return index.select(order_); }
  Index standard(const Index& index) const { return index.select(inverse_permutation(order_)); }
  const Shape& weight() const { return node_.inputs[1]->shape(); }
  Shape window() const { return weight().slice(2, rank_); }
  int64_t groups() const { return node_.attributes.get<int64_t>("groups"); }

  // The element of `x` that the window at `place` has at `tap`. It may be padding.
  Index source(const Dim& item, const Dim& channel, const Index& place, const Index& tap) const {
    const auto get = [&](const char* name, size_t i) {
      return node_.attributes.get<Ints>(name)[i];
    };
    Index index = {item, channel};
    for (size_t i = 0; i < place.size(); ++i)
      index.push_back(place[i] * get("strides", i) + tap[i] * get("dilations", i) -
                      get("padding", i));
    return arranged(index);
  }

  Ints padded_axes() const {
    const Ints& padding = node_.attributes.get<Ints>("padding");
    Ints axes;
    for (int i = 0; i < rank_ - 2; ++i) {
      if (padding[i] + padding[rank_ - 2 + i] > 0)
        axes.push_back(inverse_permutation(order_)[2 + i]);
    }
    return axes;
  }

 private:
  const Node& node_;
  int rank_;
  Ints order_;
};

loops::Register conv_element(Element& e) {
  const ConvAxes axes(e.node());
  const Index index = axes.standard(e.index());
  const Dim &channel = index[1], &per_group = axes.weight()[1];
  const Dim group = axes.groups() == 1 ? Dim(0) : channel / (axes.weight()[0] / axes.groups());
  loops::Emitter& out = e.emitter();
  const DType dtype = e.dtype().arithmetic();
  const loops::Register sum =
      e.reduce(ScalarOp::kAdd, dtype, axes.window().append({per_group}), [&](const Index& inner) {
        const Index tap = inner.slice(0, inner.rank() - 1);
        const Index source = axes.source(index[0], group * per_group + inner.back(),
                                         index.slice(2, index.rank()), tap);
        const auto load = [&] { return e.load(0, source); };
        const Ints padded = axes.padded_axes();
        const loops::Register x = e.when_within(source.select(padded), e.shape(0).select(padded),
                                                load, [&] { return out.constant(0, dtype); });
        return out.apply(ScalarOp::kMul, {x, e.load(1, Index{channel, inner.back()}.append(tap))});
      });
  return e.count() == 3 ? out.apply(ScalarOp::kAdd, {sum, e.load(2, {channel})}) : sum;
}

// With so few channels, testing each tap for padding would take longer than multiplying it. A
// padded copy also puts the taps along a line side by side.
bool is_better_padded_first(const Shape& weight, int64_t groups, const Ints& padding) {
  constexpr int64_t kFewChannels = 7;
  return std::ranges::max(padding) > 0 && groups == 1 && provably_at_most(weight[1], kFewChannels);
}

// A group of so few channels fills one vector at most, so a tile gains more from sharing its loads
// between places than between columns.
bool has_narrow_groups(const Shape& weight, int64_t groups) {
  constexpr int64_t kHalfVector = 8, kVector = 16;
  if (groups == 1 || !weight.slice(0, 2).is_static()) return false;
  const int64_t inputs = weight[1].value(), outputs = weight[0].value() / groups;
  return outputs == kVector ? inputs <= kVector : inputs <= kHalfVector && outputs <= kHalfVector;
}

// Each place of the window is a row, and each output channel a column. Wide groups are a batch.
std::optional<Tiling> conv_tiling(const Node& node) {
  const ConvAxes axes(node);
  const Shape& weight = axes.weight();
  const int64_t groups = axes.groups();
  if (is_better_padded_first(weight, groups, node.attributes.get<Ints>("padding")))
    return std::nullopt;
  const Shape shape = axes.standard(node.output()->shape());
  const Index rows = index_over(Shape{shape[0]}.append(shape.slice(2, shape.rank())), "r");
  const Index place = rows.slice(1, rows.rank());
  const Index tap = index_over(axes.window(), "t");
  const Dim inner = index_over({weight[1]}, "k")[0];
  const bool narrow = has_narrow_groups(weight, groups);
  const Dim outputs = weight[0] / groups;
  const Dim batch = index_over({narrow ? 1 : groups}, "g")[0];
  const Dim column = index_over({narrow ? weight[0] : outputs}, "c")[0];
  const Dim channel = batch * outputs + column, group = narrow ? column / outputs : batch;
  return Tiling{
      Contraction{.batch = {batch},
                  .rows = rows,
                  .depth = tap.append({inner}),
                  .column = column,
                  .result = axes.arranged(Index{rows[0], channel}.append(place)),
                  .left = axes.source(rows[0], group * weight[1] + inner, place, tap),
                  .right = Index{channel, inner}.append(tap),
                  .addend = node.inputs.size() == 3 ? std::optional(Index{channel}) : std::nullopt,
                  .padded_axes = axes.padded_axes()}};
}

Tensor padded_input(const Application& in) {
  const Ints to_last = channels_last_permutation(in[0].rank());
  return pad_spatial(
      in.get<bool>("channels_last") ? transpose(in[0], inverse_permutation(to_last)) : in[0],
      in.get<Ints>("padding"), 0);
}

// From [batch, channels, spatial...].
Tensor arranged(const Tensor& x, const Application& in) {
  return in.get<bool>("channels_last") ? transpose(x, channels_last_permutation(x.rank())) : x;
}

// For each item and group, the weights times a matrix that has a window in each column.
Tensor multiply_windows(const Application& in) {
  const int rank = in[0].rank();
  const Shape& weight = in[1].shape();
  const auto groups = in.get<int64_t>("groups");
  const Tensor padded = padded_input(in);
  const Tensor all = windows(padded, weight.slice(2, rank), in);
  const Shape places = all.shape().slice(2, rank);
  const Ints window_first =
      Shape{0, 1}.append(Ints::range(rank, all.rank())).append(Ints::range(2, rank)).sizes();
  const Dim inner = weight.slice(1, rank).numel();
  const Tensor columns =
      reshape(transpose(all, window_first), {padded.shape()[0], groups, inner, places.numel()});
  Tensor result = matmul(reshape(in[1], {groups, weight[0] / groups, inner}), columns);
  if (in.operands.size() == 3) result = result + reshape(in[2], {groups, weight[0] / groups, 1});
  return arranged(reshape(result, Shape{padded.shape()[0], weight[0]}.append(places)), in);
}

Tensor convolve(const Application& in) {
  const Ints& padding = in.get<Ints>("padding");
  if (!is_better_padded_first(in[1].shape(), in.get<int64_t>("groups"), padding))
    return widened(multiply_windows)(in);
  // This keeps its dtype, and so the device's fast ways with that.
  Operands operands(in.operands.begin(), in.operands.end());
  operands[0] = arranged(padded_input(in), in);
  Attributes attributes = in.attributes;
  attributes.set("padding", Ints::filled(padding.size(), 0));
  return apply_op(op_named("Conv"), operands, std::move(attributes));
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
        .element(conv_element, Cost::kReduction)
        .tiles(conv_tiling)
        .decompose(convolve));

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

}  // namespace plait::ops
