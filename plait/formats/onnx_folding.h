// Shape arithmetic, folded into `Dim`s.
//
// ONNX computes shapes in tensors, where builders want `Dim`s. Importers build that arithmetic like
// any other, and the folder follows behind them, working out the elements of each small integer
// value. It reads Plait's primitives rather than ONNX's ops, so an importer needs no second,
// symbolic form. In the end the nodes that only served shapes are dropped.
#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/graph/graph.h"

namespace plait::onnx {

// The elements of a tensor, in row-major order. A `bool` is 0 or 1.
using Elements = std::vector<Dim>;

// Builds a tensor in the open graph: a constant, if every element is static.
Tensor tensor_of(const Elements& elements, const TensorType& type);

class Folder {
 public:
  // `graph` must be open whenever the folder is used.
  explicit Folder(const Graph& graph) : graph_(graph) {}

  // Empty if the elements depend on the inputs' data, or are not whole numbers.
  std::optional<Elements> elements(const Tensor& tensor);

  // A graph with only the nodes and constants that the outputs need, in which an integer value
  // whose elements are known is built straight from them.
  GraphPtr finish();

 private:
  void catch_up();
  std::optional<Elements> known(const Value* value) const;
  std::optional<Elements> fold(const Node& node);

  const Graph& graph_;
  size_t next_node_ = 0;
  std::unordered_map<const Value*, Elements> folded_;
};

}  // namespace plait::onnx
