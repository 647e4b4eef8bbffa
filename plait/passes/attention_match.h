// The parts of `recognize_attention`: finding attention that is written out, and saying what its
// masks do in the terms of the `Attention` op.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "plait/graph/graph.h"

namespace plait::passes::attention {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Shape batch_of(const Shape& shape) { return shape.slice(0, shape.rank() - 2); }
inline Shape matrix_of(const Shape& shape) { return shape.slice(shape.rank() - 2, shape.rank()); }

inline bool is_division(const Node& node) { return node.is("Div") || node.is("TrueDivide"); }
// The value of a constant that has one element.
std::optional<double> number_of(const Value* value);
// Whether the node is a reshape that leaves the last two axes alone.
bool reshapes_batch(const Node& node);

// Finding it (attention_match.cc).

// One thing that is done to the scores on their way to the softmax.
struct Adjustment {
  enum class Kind : uint8_t {
    kMultiply,  // For these two, `operand` is the same for all keys.
    kDivide,
    kTanh,  // It has no operand.
    kAdd,
    kSubtract,
    kKeep,   // `fill` where `operand` is false.
    kHide,   // `fill` where `operand` is true.
    kRaise,  // The greater of the score and `operand`.
  };

  bool scales() const { return kind == Kind::kMultiply || kind == Kind::kDivide; }

  Kind kind;
  const Value* operand;
  const Value* fill = nullptr;
  Shape batch{};  // Of the scores at this point.
};

struct Match {
  const Node* product = nullptr;  // Of the queries and the transposed keys.
  const Node* softmax = nullptr;
  std::vector<Adjustment> adjustments{};  // In order.
  bool zeroes_nan = false;                // A probability that is NaN counts as 0.
  // From `product` on, without the product with the values. Nothing else uses their results.
  std::vector<const Node*> nodes{};
};

// The attention that ends with `node`, if any. `uses` is from `count_uses`.
std::optional<Match> match(const Node& node, std::span<const int> uses);

// Bounding a mask's elements (attention_bounds.cc).

// Some pairs of a query and a key: those that causal attention sees, or the others.
enum class Keys : uint8_t { kUpToQuery, kAfterQuery };

// `bool` counts as 0 and 1. Only what is unknown may be NaN.
struct Bounds {
  bool is_known() const { return low > -kInfinity || high < kInfinity; }
  bool is(double number) const { return low == number && high == number; }

  double low = -kInfinity, high = kInfinity;
  std::optional<Dim> integer{};  // The element itself, in terms of its index.
};

class Prover {
 public:
  // `scores` has at least two queries and two keys, or may have.
  explicit Prover(const Shape& scores) : scores_(scores), index_(index_over(scores, "score")) {}

  // Of the element that broadcasting pairs with a score.
  Index index_of(const Value* mask) const;
  // These hold at all sizes and for all inputs.
  Bounds bounds(const Value* mask, Keys keys) { return bounds(mask, index_of(mask), keys); }
  Bounds bounds(const Value* value, const Index& index, Keys keys);

 private:
  Bounds visit(const Value* value, const Index& index);
  Bounds of_constant(const Value* value, const Index& index);
  Bounds of_elementwise(const Node& node, const Index& index);
  Bounds compare(const Bounds& a, const Bounds& b, bool or_equal) const;

  Shape scores_;
  Index index_;
  Keys keys_ = Keys::kUpToQuery;
  int visits_left_ = 0;
  // By constant, and by the diagonal of it on which a query meets its own key.
  std::map<std::tuple<int, std::optional<int64_t>, Keys>, Bounds> scanned_;
};

// Translating the masks (attention_masks.cc). These add to the open graph.

// `x`, whose leading axes broadcast to `from`, for leading axes that were reshaped to `to`. It gets
// an axis for each of those, and two more.
Tensor rebatch(const Tensor& x, const Shape& from, const Shape& to);

// A score is `(kept ? product : 0) + mask`, or a `bool` mask selects it. Each tensor has the rank
// of the scores, and `kept` comes only with a mask.
struct Masking {
  std::optional<Tensor> mask, kept;
  bool causal = false;
};

// The operands of `adjustments` are of the open graph, and have the rank of `scores`. What is made
// here never reads the operands of a `pinned` node. Gives nothing if no mask would be exact.
std::optional<Masking> translate_masks(std::span<const Adjustment> adjustments,
                                       const TensorType& scores,
                                       const std::unordered_set<const Node*>& pinned);

}  // namespace plait::passes::attention
