#include "plait/devices/common/problem.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <unordered_set>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/op.h"

namespace plait::common {
namespace {

// Ends the reading of a region. Never leaves this file.
struct Refusal {
  std::string reason;
};

void require(bool condition, std::string_view otherwise) {
  if (!condition) throw Refusal{std::string(otherwise)};
}

// The value of `address` where the loop variable `one` is 1, and all others are 0.
Dim address_at(const Dim& address, const Dim& one) {
  return address.substitute([&](const Dim& atom) -> std::optional<Dim> {
    if (atom.atom()->kind != Atom::Kind::kIndex) return std::nullopt;
    return Dim(atom == one ? 1 : 0);
  });
}

// Reads strides off `address`, which is in terms of `index`, the loop variables over `shape`.
Layout affine_layout(const Dim& address, const Index& index, const Shape& shape) {
  Layout layout{.shape = shape, .offset = address_at(address, 0)};
  Dim affine = layout.offset;
  for (const Dim& variable : index) {
    layout.strides.push_back(address_at(address, variable) - layout.offset);
    affine += layout.strides.back() * variable;
  }
  require(affine == address, "strides cannot express the view");
  return layout;
}

class Reader {
 public:
  explicit Reader(const Graph& region) : region_(region) {}

  Problem read() {
    const Node* anchor = find_anchor(region_);
    require(anchor != nullptr, "it is no matrix product, convolution or attention");
    read_anchor(*anchor);
    const std::vector<int> uses = count_uses(region_);
    for (const Node& node : region_.nodes()) {
      if (std::ranges::count(node.inputs, result_) == 0) continue;
      const bool is_linear = node.is("Add") || node.is("Mul") || node.is("Div");
      if (node.op->is_elementwise() && (!is_linear || uses[result_->id] > 1)) {
        read_activation(node);
      } else {
        read_consumer(node);
      }
    }
    require(read_.size() == region_.nodes().size() && region_.outputs().size() == 1 &&
                region_.outputs().front().value == result_,
            "only views may come before the product, and only one chain of ops after it");
    place_result();
    return std::move(problem_);
  }

 private:
  // The steps of the epilogue, which may each come once and in this order.
  enum class Step : uint8_t { kProduct, kBias, kResidual, kScale, kActivation };

  // One element of an input or a constant of the region.
  struct Element {
    const Value* source;
    Dim address;
  };

  void read_anchor(const Node& node) {
    read_.insert(&node);
    result_ = node.output();
    index_ = position_ = index_over(result_->shape(), "i");
    problem_.dtype = result_->dtype();
    problem_.y.shape = result_->shape();
    problem_.x = whole_operand(node.inputs[0]);
    problem_.w = whole_operand(node.inputs[1]);
    if (node.is("Attention")) return read_attention(node);
    if (!node.is("Conv")) return;

    const Attributes& attributes = node.attributes;
    problem_.convolution = {.strides = attributes.get<Ints>("strides"),
                            .dilations = attributes.get<Ints>("dilations"),
                            .padding = attributes.get<Ints>("padding"),
                            .groups = attributes.get<int64_t>("groups"),
                            .channels_last = attributes.get<bool>("channels_last")};
    if (node.inputs.size() > 2) {
      advance_to(Step::kBias);
      problem_.bias = whole_operand(node.inputs[2]);
      require(problem_.bias->is_dense(), "the bias has gaps");
    }
  }

  void read_attention(const Node& node) {
    Attention& attention =
        problem_.attention.emplace(std::get<Attending>(node.op->tiling_rule()(node).value().form),
                                   whole_operand(node.inputs[2]));
    if (node.inputs.size() > Attending::kFirstMask) {
      attention.mask = whole_operand(node.inputs[Attending::kFirstMask]);
      attention.mask_is_bool = node.inputs[Attending::kFirstMask]->dtype().is_bool();
    }
    step_ = Step::kActivation;
  }

  void read_consumer(const Node& node) {
    read_.insert(&node);
    const Shape& shape = node.output()->shape();
    if (node.is("Transpose")) {
      position_ = position_.select(node.attributes.get<Ints>("permutation"));
    } else if (node.is("Reshape")) {
      position_ = unflatten_index(flatten_index(position_, result_->shape()), shape);
    } else {
      require(node.is("Add") || node.is("Mul") || node.is("Div"),
              "a generated kernel does it better than an epilogue");
      require(shape == result_->shape(), "the product would have to broadcast");
      const bool result_first = node.inputs[0] == result_;
      require(result_first || !node.is("Div"), "the product is the divisor");
      const Element other = broadcast_element(node.inputs[result_first ? 1 : 0]);
      if (node.is("Add")) {
        read_addend(other);
      } else {
        read_scale(node.is("Div") ? 1 / number(other) : number(other));
      }
    }
    result_ = node.output();
  }

  void read_addend(const Element& addend) {
    const Dim offset = address_at(addend.address, 0);
    if (step_ < Step::kBias && addend.address - offset == index_[problem_.channel_axis()]) {
      advance_to(Step::kBias);
      problem_.bias = operand(addend, index_, problem_.y.shape);
    } else {
      advance_to(Step::kResidual);
      problem_.residual = operand(addend, index_, problem_.y.shape);
    }
  }

  void read_scale(double scale) {
    advance_to(Step::kScale);
    problem_.scale = static_cast<float>(scale);
    require(std::isnormal(*problem_.scale), "the factor is too large or too small");
  }

  // It takes up the elementwise ops from `first` on.
  void read_activation(const Node& first) {
    advance_to(Step::kActivation);
    std::vector<const Node*> rest;
    for (const Node& node : region_.nodes()) {
      if (node.id < first.id || read_.contains(&node)) continue;
      if (!node.op->is_elementwise()) break;
      read_.insert(rest.emplace_back(&node));
    }
    const std::optional<Activation> activation = recognize_activation(*result_, rest);
    require(activation.has_value(), "a generated kernel does it better than an epilogue");
    problem_.activation = activation.value_or(Activation::kNone);
    result_ = rest.back()->output();
    require(result_->dtype() == problem_.dtype, "an epilogue does not change the dtype");
  }

  void advance_to(Step step) {
    require(step_ < step,
            "an epilogue is a bias, a residual, a factor and an activation, in that order");
    step_ = step;
  }

  void place_result() {
    problem_.y =
        affine_layout(flatten_index(position_, result_->shape()), index_, problem_.y.shape);
    if (!problem_.residual) return;

    const Operand& residual = *problem_.residual;
    require(residual.strides == problem_.y.strides,
            "the addend is neither one value a channel nor laid out as the result is");
    const bool read_otherwise = residual.input == problem_.x.input ||
                                residual.input == problem_.w.input ||
                                (problem_.bias && residual.input == problem_.bias->input);
    if (!residual.is_constant() && !read_otherwise && residual.offset == 0 &&
        region_.inputs()[residual.input]->shape().numel() == result_->shape().numel()) {
      problem_.reusable_input = residual.input;
    }
  }

  // Follows the element of `value` at `index` back through views.
  Element element(const Value* value, Index index) {
    while (const Node* view = value->producer) {
      require(view->op->view_map() != nullptr, "only views may come before the product");
      read_.insert(view);
      const Value* source = view->inputs.front();
      index = view->op->view_map()({index, source->shape(), value->shape(), view->attributes});
      value = source;
    }
    return {value, flatten_index(index, value->shape())};
  }

  // The element of `value` that meets the result's present one.
  Element broadcast_element(const Value* value) {
    const Shape& shape = value->shape();
    const int missing = result_->shape().rank() - shape.rank();
    Index index;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      require(shape[axis] == 1 || shape[axis] == result_->shape()[missing + axis],
              "whether the other operand broadcasts depends on its size");
      index.push_back(shape[axis] == 1 ? Dim(0) : position_[missing + axis]);
    }
    return element(value, std::move(index));
  }

  static double number(const Element& element) {
    require(element.source->is_constant() && element.address.is_static(),
            "the other operand is not one constant number");
    return element.source->data.at(element.address.value()).as<double>();
  }

  Operand operand(const Element& element, const Index& index, const Shape& shape) const {
    Operand operand{affine_layout(element.address, index, shape)};
    if (element.source->is_constant()) {
      operand.constant = element.source->data;
    } else {
      const auto& inputs = region_.inputs();
      operand.input = static_cast<int>(std::ranges::find(inputs, element.source) - inputs.begin());
    }
    return operand;
  }

  Operand whole_operand(const Value* value) {
    const Index index = index_over(value->shape(), "i");
    return operand(element(value, index), index, value->shape());
  }

  const Graph& region_;
  Problem problem_;
  std::unordered_set<const Node*> read_;
  Step step_ = Step::kProduct;
  const Value* result_ = nullptr;  // The end of the chain so far.
  Index index_;                    // Of an element of the product.
  Index position_;                 // Where `result_` has that element.
};

}  // namespace

bool Layout::is_dense() const {
  const Shape dense = shape.strides();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!(shape[axis] == 1 || strides[axis] == dense[axis])) return false;
  }
  return true;
}

bool Layout::has_lines(int outer, int inner) const {
  return (shape[inner] == 1 || strides[inner] == 1) &&
         (shape[outer] == 1 || provably_at_most(shape[inner], strides[outer]));
}

int Problem::channel_axis() const {
  return convolution && !convolution->channels_last ? 1 : y.shape.rank() - 1;
}

bool Problem::is_flat_product() const {
  const auto rows = [](const Shape& shape) { return shape.slice(0, shape.rank() - 1).numel(); };
  const auto is_zero = [](const Dim& stride) { return stride == 0; };
  return !convolution && x.is_dense() && y.is_dense() && rows(x.shape) == rows(y.shape) &&
         std::all_of(w.strides.begin(), w.strides.end() - 2, is_zero);
}

bool Problem::has_fixed_weights() const {
  return w.is_constant() && w.is_static() && (convolution || is_flat_product());
}

const Node* find_anchor(const Graph& region) {
  const auto found = std::ranges::find_if(region.nodes(), [](const Node& node) {
    return node.is("MatMul") || node.is("Conv") || node.is("Attention");
  });
  return found == region.nodes().end() ? nullptr : &*found;
}

std::variant<Problem, std::string> read_problem(const Graph& region) {
  try {
    return Reader(region).read();
  } catch (Refusal& refusal) {
    return std::move(refusal.reason);
  }
}

}  // namespace plait::common
