#include "plait/devices/cpu/onednn_problem.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <unordered_set>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/op.h"

namespace plait::cpu::onednn {
namespace {

// oneDNN multiplies strides, dilations and padding by extents in 32 bits.
constexpr int64_t kLargestWindowParameter = 1024;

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

// Whether consecutive elements along `inner` make lines that do not overlap along `outer`.
bool has_lines(const Layout& layout, int outer, int inner) {
  return (layout.shape[inner] == 1 || layout.strides[inner] == 1) &&
         (layout.shape[outer] == 1 || provably_at_most(layout.shape[inner], layout.strides[outer]));
}

// oneDNN's fast products take matrices stored by rows or by columns, and write them by rows.
bool is_matrix_stack(const Layout& layout, bool may_be_by_columns) {
  const int rows = layout.shape.rank() - 2, columns = rows + 1;
  const auto ascends = [](const Dim& stride) { return provably_at_most(0, stride); };
  return layout.is_dense() || (std::ranges::all_of(layout.strides, ascends) &&
                               (has_lines(layout, rows, columns) ||
                                (may_be_by_columns && has_lines(layout, columns, rows))));
}

class Reader {
 public:
  explicit Reader(const Graph& region) : region_(region) {}

  Problem read() {
    const auto anchor = std::ranges::find_if(
        region_.nodes(), [](const Node& node) { return node.is("MatMul") || node.is("Conv"); });
    require(anchor != region_.nodes().end(), "it is no matrix product or convolution");
    read_anchor(*anchor);
    for (const Node& node : region_.nodes()) {
      if (std::ranges::count(node.inputs, result_) > 0) read_consumer(node);
    }
    require(read_.size() == region_.nodes().size() && region_.outputs().size() == 1 &&
                region_.outputs().front().value == result_,
            "only views may come before the product, and only one chain of ops after it");
    place_result();
    check_layouts();
    return std::move(problem_);
  }

 private:
  // The steps of the epilogue, which may each come once and in this order.
  enum class Step : uint8_t { kProduct, kBias, kResidual, kScale, kRelu };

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
    if (!node.is("Conv")) return;

    const int spatial_rank = result_->shape().rank() - 2;
    require(spatial_rank >= 1 && spatial_rank <= 3, "oneDNN convolves along one to three axes");
    const Attributes& attributes = node.attributes;
    problem_.convolution = {.strides = attributes.get<Ints>("strides"),
                            .dilations = attributes.get<Ints>("dilations"),
                            .padding = attributes.get<Ints>("padding"),
                            .groups = attributes.get<int64_t>("groups"),
                            .channels_last = attributes.get<bool>("channels_last")};
    for (const char* name : {"strides", "dilations", "padding"}) {
      require(std::ranges::max(attributes.get<Ints>(name)) <= kLargestWindowParameter,
              "a stride, a dilation or the padding is too large for oneDNN");
    }
    if (node.inputs.size() > 2) {
      advance_to(Step::kBias);
      problem_.bias = whole_operand(node.inputs[2]);
      require(problem_.bias->is_dense(), "the bias has gaps");
    }
  }

  void read_consumer(const Node& node) {
    read_.insert(&node);
    const Shape& shape = node.output()->shape();
    if (node.is("Transpose")) {
      position_ = position_.select(node.attributes.get<Ints>("permutation"));
    } else if (node.is("Reshape")) {
      position_ = unflatten_index(flatten_index(position_, result_->shape()), shape);
    } else {
      require(node.is("Add") || node.is("Mul") || node.is("Div") || node.is("Maximum"),
              "a generated kernel does it better than an epilogue");
      require(shape == result_->shape(), "the product would have to broadcast");
      const bool result_first = node.inputs[0] == result_;
      require(result_first || !node.is("Div"), "the product is the divisor");
      const Element other = broadcast_element(node.inputs[result_first ? 1 : 0]);
      if (node.is("Add")) {
        read_addend(other);
      } else if (node.is("Maximum")) {
        read_relu(number(other));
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

  void read_relu(double bound) {
    advance_to(Step::kRelu);
    require(bound == 0 && !std::signbit(bound) && problem_.dtype == DType::kFloat32,
            "the only maximum that it takes is a ReLU in float32");
    problem_.relu = true;
  }

  void advance_to(Step step) {
    require(step_ < step, "an epilogue is a bias, a residual, a factor and a ReLU, in that order");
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

  void check_layouts() const {
    const Problem& problem = problem_;
    if (problem.convolution) {
      require(problem.x.is_dense() && problem.w.is_dense() && problem.y.is_dense(),
              "a convolution is fast only on dense tensors");
      return;
    }
    require(is_matrix_stack(problem.x, true) && is_matrix_stack(problem.w, true) &&
                is_matrix_stack(problem.y, false),
            "a product is slow on such strides");
    const bool could_pack = problem.w.is_constant() && problem.w.is_static() &&
                            problem.w.shape.slice(0, problem.w.shape.rank() - 2).numel() == 1;
    require(!could_pack || (problem.x.is_dense() && problem.y.is_dense()),
            "packed weights gain more than the copy costs, and need dense rows");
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

std::variant<Problem, std::string> read_problem(const Graph& region) {
  try {
    return Reader(region).read();
  } catch (Refusal& refusal) {
    return std::move(refusal.reason);
  }
}

}  // namespace plait::cpu::onednn
