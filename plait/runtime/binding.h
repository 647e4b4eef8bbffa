// The caller's tensors may be strided, may overlap and may lie on any device. A compiled graph
// takes none of that.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/alias.h"
#include "plait/runtime/instance.h"

namespace plait {

// The exact test is slow, and is needed only if the spans meet.
inline bool share_elements(const Tensor& a, const Tensor& b) {
  return a.may_overlap(b) && aliases(a, b);
}

// Whether a run that wants the tensor in `memory` can take it as it is.
inline bool is_ready(const Tensor& tensor, const std::string& memory) {
  const Storage& storage = *tensor.storage();
  return tensor.is_contiguous() && storage.device() == memory &&
         (storage.is_on_host() || !storage.is_reserved());
}
bool are_ready(const Executable& executable, std::span<const Tensor> inputs);

// Whether an input that `graph` writes shares an element with another.
bool is_entangled(const Graph& graph, std::span<const Tensor> inputs);

// The copies that a run takes for tensors which are not ready.
class Substitutes {
 public:
  // `tensor` itself, if it is contiguous and lies in `memory`.
  Tensor ready(const Tensor& tensor, const std::string& memory, bool is_written);
  void write_back() const;
  // Of all the copies, and of those that go back.
  int64_t bytes() const { return bytes_; }
  int64_t written_bytes() const { return written_bytes_; }

 private:
  int64_t bytes_ = 0, written_bytes_ = 0;
  std::vector<std::pair<Tensor, Tensor>> written_;
};

// The bytes that a run copied because of aliasing.
struct Copies {
  int64_t total() const { return forced + inputs + outputs; }

  int64_t forced = 0;   // By the graph's own writes.
  int64_t inputs = 0;   // Strided inputs that the graph writes, in and out again.
  int64_t outputs = 0;  // Bound outputs that overlap an input or each other.
};

// Runs an instance of `graph` on inputs that are not entangled. An output that is undefined gets
// memory of its own, where it was computed; the others are filled as if in order, after the inputs
// have been written.
Copies run_bound(const Graph& graph, const Instance& instance, std::span<const Tensor> inputs,
                 std::span<const VariableState> variables, std::span<Tensor> outputs,
                 Trace* trace = nullptr);

// Gives the caller the outputs of `graph`, each in the tensor that it bound if there is one. Throws
// before it fills any if one is not of its result's type.
void deliver(const Graph& graph, std::span<Tensor> results, std::span<Tensor> outputs);

}  // namespace plait
