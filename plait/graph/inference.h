// Inference gives an op's result type, and checks its operands and attributes. It is the one line
// of defence: whatever it accepts, and whose requirements then hold, every device can run safely.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/op.h"

namespace plait {

// What an op's inference is given. Its errors name the op, the problem and the operands' types.
class Call {
 public:
  Call(const OpDef& op, const std::vector<TensorType>& operands, const Attributes& attributes)
      : op_(op), operands_(operands), attributes_(attributes) {}

  size_t count() const { return operands_.size(); }
  const TensorType& type(size_t operand) const { return operands_[operand]; }
  const Shape& shape(size_t operand) const { return operands_[operand].shape; }
  DType dtype(size_t operand) const { return operands_[operand].dtype; }
  int rank(size_t operand) const { return shape(operand).rank(); }
  template <typename T>
  const T& get(std::string_view name) const {
    return attributes_.get<T>(name);
  }

  // The attribute, checked to be an axis of the first operand, from 0 up.
  int64_t axis(std::string_view name = "axis") const;
  // The same for a list of distinct axes.
  const Ints& axes(std::string_view name = "axes") const;
  // The dtype that the operands from `first` up to `end` must share.
  DType common_dtype(size_t first = 0, size_t end = SIZE_MAX) const;

  // Each fails now if it cannot hold, and becomes a requirement if it may not.
  void require_equal(const Dim& a, const Dim& b, std::string_view problem);
  void require_at_most(const Dim& a, const Dim& b, std::string_view problem);
  void require_broadcasts_to(const Shape& from, const Shape& to);
  Shape broadcast(const Shape& a, const Shape& b);
  // The shape to which all the operands broadcast.
  Shape broadcast_operands();

  void check(bool condition, std::string_view problem) const;
  [[noreturn]] void fail(ErrorKind kind, std::string_view problem) const;

  std::vector<Requirement> take_requirements() { return std::move(requirements_); }

 private:
  const OpDef& op_;
  const std::vector<TensorType>& operands_;
  const Attributes& attributes_;
  std::vector<Requirement> requirements_;
};

struct Inferred {
  Attributes attributes;  // Complete, and in the op's order.
  std::vector<TensorType> results;
  std::vector<Requirement> requirements;
};

// "model.py:14: " and then `message`, or `message` alone if the origin is empty.
std::string with_origin(std::string_view origin, std::string_view message);

// Errors start with `origin`, unless it is empty.
Inferred infer(const OpDef& op, const std::vector<TensorType>& operands, Attributes attributes,
               std::string_view origin = "");

// Throws unless the rank is within the limit, no static extent is negative and the size in bytes is
// representable. `what` names the tensor.
void check_type(const TensorType& type, std::string_view what);

// The requirements of the graph's nodes, each once, with the first node that has it.
enum class Reach : uint8_t { kOwnNodes, kBodiesToo };
std::vector<std::pair<Requirement, const Node*>> requirements_of(const Graph& graph,
                                                                 Reach reach = Reach::kBodiesToo);

// Throws what inference would have thrown for `node`, had it known `sizes`.
[[noreturn]] void fail_requirement(const Node& node, const Sizes& sizes);

}  // namespace plait
