#include "plait/formats/onnx_folding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"

namespace plait::onnx {
namespace {

using loops::ScalarOp;

// Enough for the longest list that describes a shape: the two paddings of each axis.
constexpr int64_t kMostElements = int64_t{2} * kMaxRank;

bool is_small(const Shape& shape) {
  const auto is_short = [](const Dim& d) { return d.is_static() && d.value() <= kMostElements; };
  return std::ranges::all_of(shape, is_short) && shape.numel().value() <= kMostElements;
}

bool is_static(const Elements& elements) { return std::ranges::all_of(elements, &Dim::is_static); }

std::optional<Dim> whole_number(const Scalar& scalar) {
  if (scalar.is_float()) {
    const auto number = scalar.as<double>();
    if (!(std::abs(number) < 0x1p53) || number != std::trunc(number)) return std::nullopt;
  } else if (!scalar.fits(DType::kInt64)) {
    return std::nullopt;
  }
  return Dim(scalar.as<int64_t>());
}

// 1 if `a < b`, else 0.
Dim is_less(const Dim& a, const Dim& b) {
  if (provably_at_most(b, a)) return 0;
  if (provably_at_most(a + 1, b)) return 1;
  return min(max(b - a, 0), 1);
}

Dim differ(const Dim& a, const Dim& b) { return is_less(a, b) + is_less(b, a); }

// Tensors truncate where `Dim`s floor.
std::optional<Dim> truncating_divide(const Dim& a, const Dim& b) {
  if (provably_at_most(0, b)) return max(a, 0) / b - max(-a, 0) / b;
  if (provably_at_most(b, 0)) return truncating_divide(-a, -b);
  return std::nullopt;
}

// `dtype` is that of the first operand.
std::optional<Dim> compute(ScalarOp op, DType dtype, const Elements& x) {
  switch (op) {
    case ScalarOp::kCast:
      return x[0];
    case ScalarOp::kNeg:
      return -x[0];
    case ScalarOp::kAbs:
      return max(x[0], -x[0]);
    case ScalarOp::kNot:
      return dtype.is_bool() ? 1 - x[0] : -1 - x[0];
    case ScalarOp::kAdd:
      return x[0] + x[1];
    case ScalarOp::kSub:
      return x[0] - x[1];
    case ScalarOp::kMul:
      return x[0] * x[1];
    case ScalarOp::kDiv:
      return truncating_divide(x[0], x[1]);
    case ScalarOp::kFmod: {
      const std::optional<Dim> quotient = truncating_divide(x[0], x[1]);
      return quotient ? std::optional((x[0] - *quotient * x[1]) * differ(x[1], 0)) : std::nullopt;
    }
    case ScalarOp::kMax:
      return max(x[0], x[1]);
    case ScalarOp::kMin:
      return min(x[0], x[1]);
    case ScalarOp::kAnd:
      return dtype.is_bool() ? std::optional(min(x[0], x[1])) : std::nullopt;
    case ScalarOp::kOr:
      return dtype.is_bool() ? std::optional(max(x[0], x[1])) : std::nullopt;
    case ScalarOp::kXor:
      return dtype.is_bool() ? std::optional(differ(x[0], x[1])) : std::nullopt;
    case ScalarOp::kEqual:
      return 1 - differ(x[0], x[1]);
    case ScalarOp::kNotEqual:
      return differ(x[0], x[1]);
    case ScalarOp::kLess:
      return is_less(x[0], x[1]);
    case ScalarOp::kLessEqual:
      return 1 - is_less(x[1], x[0]);
    case ScalarOp::kSelect:
      return x[0] * x[1] + (1 - x[0]) * x[2];
    default:
      return std::nullopt;
  }
}

// What `number` becomes in `dtype`. A size is taken to fit 32 bits if the model casts it so.
std::optional<Dim> narrow(const Dim& number, DType dtype) {
  if (number.is_static()) return whole_number(Scalar(number.value()).cast(dtype));
  if (dtype.is_bool()) return differ(number, 0);
  if (dtype.is_packed() || dtype.bits() < 32 ||
      (dtype.is_unsigned() && !provably_at_most(0, number))) {
    return std::nullopt;
  }
  return number;
}

// One node whose operands' elements are known.
class Evaluation {
 public:
  Evaluation(const Node& node, std::vector<Elements> operands)
      : node_(node), operands_(std::move(operands)), result_(node.output()->type) {}

  std::optional<Elements> run() const {
    Elements elements;
    for (int64_t position = 0; position < result_.shape.numel().value(); ++position) {
      std::optional<Dim> element = at(unflatten_index(position, result_.shape));
      if (element) element = narrow(*element, result_.dtype);
      if (!element) return std::nullopt;
      elements.push_back(*element);
    }
    return elements;
  }

 private:
  const Shape& shape(size_t operand) const { return node_.inputs[operand]->shape(); }

  // An operand's element. The index is aligned at its end, and an axis of extent 1 broadcasts.
  std::optional<Dim> load(size_t operand, const Index& index) const {
    if (!index.is_static()) return std::nullopt;
    const Shape& extents = shape(operand);
    Index own = index.slice(index.rank() - extents.rank(), index.rank());
    for (int axis = 0; axis < own.rank(); ++axis) {
      if (extents[axis] == 1) own[axis] = 0;
    }
    const auto position = static_cast<size_t>(flatten_index(own, extents).value());
    if (position >= operands_[operand].size()) return std::nullopt;
    return operands_[operand][position];
  }

  std::optional<Dim> at(const Index& index) const {
    if (const auto op = node_.op->scalar_op()) return scalar(*op, index);
    if (const auto& map = node_.op->view_map()) {
      return load(0, map({index, shape(0), result_.shape, node_.attributes}));
    }
    if (node_.is("Size")) return node_.attributes.get<Dim>("value");
    if (node_.is("Iota")) return index[0];
    if (node_.is("Clone")) return load(0, index);
    if (node_.is("Concat")) return concat(index);
    if (node_.is("IndexSelect")) return index_select(index);
    if (node_.is("ReduceSum")) return reduce(ScalarOp::kAdd);
    if (node_.is("ReduceProd")) return reduce(ScalarOp::kMul);
    if (node_.is("ReduceMax")) return reduce(ScalarOp::kMax);
    if (node_.is("ReduceMin")) return reduce(ScalarOp::kMin);
    return std::nullopt;
  }

  std::optional<Dim> scalar(ScalarOp op, const Index& index) const {
    // Floats round, so they are only carried, for `Range` to take a size that was cast to one.
    if (node_.inputs.back()->dtype().is_float()) return std::nullopt;
    Elements arguments;
    for (size_t operand = 0; operand < operands_.size(); ++operand) {
      arguments.push_back(load(operand, index).value());
    }
    return compute(op, node_.inputs[0]->dtype(), arguments);
  }

  std::optional<Dim> concat(Index index) const {
    const int64_t axis = node_.attributes.get<int64_t>("axis");
    size_t operand = 0;
    while (index[axis].value() >= shape(operand)[axis].value()) {
      index[axis] -= shape(operand++)[axis];
    }
    return load(operand, index);
  }

  std::optional<Dim> index_select(const Index& index) const {
    const int64_t axis = node_.attributes.get<int64_t>("axis");
    const int64_t end = axis + shape(1).rank();
    const Dim chosen = load(1, index.slice(axis, end)).value();
    const int64_t extent = shape(0)[axis];
    // One that is out of range stays in the graph, to be reported when it runs.
    if (!chosen.is_static() || chosen.value() < -extent || chosen.value() >= extent) {
      return std::nullopt;
    }
    return load(0, index.slice(0, axis)
                       .append({chosen.value() < 0 ? chosen + extent : chosen})
                       .append(index.slice(end, index.rank())));
  }

  // Only over a whole tensor.
  std::optional<Dim> reduce(ScalarOp op) const {
    const Elements& terms = operands_[0];
    if (result_.dtype.is_float() || result_.shape.numel() != 1 || terms.empty()) {
      return std::nullopt;
    }
    Dim total = terms[0];
    for (size_t i = 1; i < terms.size(); ++i) {
      total = compute(op, result_.dtype, {total, terms[i]}).value();
    }
    return total;
  }

  const Node& node_;
  std::vector<Elements> operands_;
  const TensorType& result_;
};

}  // namespace

Tensor tensor_of(const Elements& elements, const TensorType& type) {
  if (is_static(elements)) {
    const Tensor data = Tensor::empty({type.dtype.code(), type.shape});
    for (size_t i = 0; i < elements.size(); ++i) {
      Scalar(elements[i].value()).store(type.dtype, data.raw_data() + i * type.dtype.bytes());
    }
    return constant(tensor_from_codes(data, type.dtype));
  }
  std::vector<Tensor> parts;
  for (const Dim& element : elements) parts.push_back(Operand(element).to_tensor(DType::kInt64));
  Tensor result = type.shape.empty() ? parts[0] : ops::stack(parts);
  if (result.shape() != type.shape) result = ops::reshape(result, type.shape);
  return Operand(result).to_tensor(type.dtype);
}

std::optional<Elements> Folder::elements(const Tensor& tensor) {
  catch_up();
  return known(tensor.value());
}

std::optional<Elements> Folder::known(const Value* value) const {
  if (const auto found = folded_.find(value); found != folded_.end()) return found->second;
  if (!value->is_constant()) return std::nullopt;
  Elements elements;
  for (int64_t position = 0, count = value->data.numel(); position < count; ++position) {
    const std::optional<Dim> element = whole_number(value->data.at(position));
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

// Folding a composite appends its expansion and catches up with that alone, so this recurses only
// as deeply as composites nest.
void Folder::catch_up() {
  const size_t end = graph_.nodes().size();
  for (size_t position = std::exchange(next_node_, end); position < end; ++position) {
    const Node& node = graph_.nodes()[position];
    try {
      if (auto elements = fold(node)) folded_.emplace(node.output(), std::move(*elements));
    } catch (const Error& error) {
      // A `Dim` refuses to overflow or to grow without bound. The node then computes the value.
      if (error.kind() == ErrorKind::kInternal || error.kind() == ErrorKind::kMemory) throw;
    }
  }
}

std::optional<Elements> Folder::fold(const Node& node) {
  if (node.outputs.size() != 1 || node.op->finds_sizes() || !is_small(node.output()->shape()))
    return std::nullopt;
  std::vector<Elements> operands;
  for (const Value* input : node.inputs) {
    std::optional<Elements> elements = is_small(input->shape()) ? known(input) : std::nullopt;
    if (!elements) return std::nullopt;
    operands.push_back(std::move(*elements));
  }
  if (const auto& decompose = node.op->decomposition()) {
    if (node.output()->dtype().is_float()) return std::nullopt;
    // Nothing uses the nodes that this adds, so `finish` drops them.
    const std::vector<Tensor> tensors(node.inputs.begin(), node.inputs.end());
    return elements(decompose({tensors, node.attributes, node.output()->type}).front());
  }
  return Evaluation(node, std::move(operands)).run();
}

GraphPtr Folder::finish() {
  catch_up();
  const auto is_replaced = [&](const Node& node) {
    return folded_.contains(node.output()) && !node.output()->dtype().is_float();
  };
  std::vector<bool> needed(graph_.values().size());
  const auto is_needed = [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](const Value* v) -> bool { return needed[v->id]; });
  };
  for (const Output& output : graph_.outputs()) needed[output.value->id] = true;
  for (const Node& node : graph_.nodes() | std::views::reverse) {
    if (!is_needed(node) || is_replaced(node)) continue;
    for (const Value* input : node.inputs) needed[input->id] = true;
  }

  Rewriter rewriter(graph_);
  return rewriter.run([&](const Node& node) {
    if (!is_needed(node)) return;
    if (is_replaced(node)) {
      rewriter.map(node.output(), tensor_of(folded_.at(node.output()), node.output()->type));
    } else {
      rewriter.copy(node);
    }
  });
}

}  // namespace plait::onnx
