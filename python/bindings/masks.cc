// Keeps `x[mask] = y[mask] * 2` one pass.
//
// Python has recorded the value by the time that it is assigned: selections, and then elementwise
// ops on them. Where those selections use the assignment's own mask, the same ops on the whole
// operands give the value for every position. Nothing then needs the packed one, so it is dropped.
#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "plait/graph/alias.h"
#include "plait/graph/builder.h"
#include "plait/graph/op.h"
#include "plait/ops/ops.h"
#include "python/bindings/graph.h"
#include "python/bindings/origin.h"

namespace plait::python {
namespace {

// The last node within [begin, end) that may write `value`, or null. Two inputs may prove to be the
// same memory when the graph runs.
const Node* last_write(const Value* value, size_t begin, size_t end) {
  const auto shows_input = [](const Value* view) {
    return std::ranges::count(roots_of(*view), Value::Kind::kInput, &Value::kind) > 0;
  };
  for (size_t position = end; position-- > begin;) {
    const Node& node = value->graph->nodes()[position];
    for (const size_t operand : node.written) {
      const Value* target = node.inputs[operand];
      if (shows_input(target) && shows_input(value)) return &node;
      if (aliases(Tensor(target), Tensor(value))) return &node;
    }
  }
  return nullptr;
}

// What a chain of writes started from.
const Value* before_writes(const Value* value) {
  while (value->producer != nullptr && value->producer->op->effect() == Effect::kWrite) {
    value = value->producer->inputs.front();
  }
  return value;
}

class Unpacking {
 public:
  // `depth` axes follow the selected one.
  Unpacking(const Value* mask, int depth)
      : mask_(mask), depth_(depth), now_(mask->graph->nodes().size()) {}

  // What node `reader` saw of `value`, at every position.
  std::optional<Tensor> of(const Value* value, size_t reader) {
    const int axis = value->shape().rank() - 1 - depth_;
    if (axis < 0 || value->shape()[axis] == 1) {
      return is_unchanged(value, reader) ? std::optional(Tensor(value)) : std::nullopt;
    }
    const Value* packed = before_writes(value);
    if (packed->producer == nullptr || packed->root != packed) return std::nullopt;
    const Node* write = last_write(packed, packed->producer->id + 1, reader);
    if (write != nullptr && before_writes(write->inputs[write->written.front()]) != packed) {
      return std::nullopt;
    }
    const Node& node = write != nullptr ? *write : *packed->producer;
    if (const auto found = known_.find(&node); found != known_.end()) return found->second;
    return known_[&node] = repeat(node, axis);
  }

 private:
  // Bounds the recursion. A longer expression is computed on the selected elements alone.
  static constexpr int kMaxNodes = 256;

  std::optional<Tensor> repeat(const Node& node, int axis) {
    if (node.is("Compress")) {
      const bool same = node.attributes.get<int64_t>("axis") == axis &&
                        selects_alike(node.inputs[1], node.id) &&
                        is_unchanged(node.inputs[0], node.id);
      return same ? std::optional(Tensor(node.inputs[0])) : std::nullopt;
    }
    // An element that is not selected must not raise.
    const OpDef& op = node.op->pure();
    if (!op.is_elementwise() || op.fault_rule() || ++nodes_ > kMaxNodes) return std::nullopt;
    std::vector<Tensor> operands;
    for (const Value* input : node.inputs) {
      std::optional<Tensor> operand = of(input, node.id);
      if (!operand) return std::nullopt;
      operands.push_back(*std::move(operand));
    }
    return Operand(record(op, operands, node.attributes).front()).to_tensor(node.output()->dtype());
  }

  bool selects_alike(const Value* other, size_t reader) const {
    const auto source_of = [&](const Value* flat) {
      if (flat->producer == nullptr || !flat->producer->is("Reshape")) return flat;
      reader = std::min<size_t>(reader, flat->producer->id);
      return flat->producer->inputs.front();
    };
    const Value* source = source_of(mask_);
    return source == source_of(other) && is_unchanged(source, reader) &&
           is_unchanged(mask_, reader) && is_unchanged(other, reader);
  }

  bool is_unchanged(const Value* value, size_t since) const {
    return last_write(value, since, now_) == nullptr;
  }

  const Value* mask_;
  int depth_;
  size_t now_;
  int nodes_ = 0;
  std::map<const Node*, std::optional<Tensor>> known_;
};

// `value`, which has an entry for each position that the vector `mask` selects, with one for every
// position instead. None if that would take more than elementwise ops.
nb::object unpack(const TensorHandle& value, const TensorHandle& mask, int depth) {
  const Value* packed = GraphScope::value_of(value.operand());
  const Value* flat = GraphScope::value_of(mask.operand());
  const Graph* graph = GraphScope::current();
  if (packed->graph != graph || flat->graph != graph) return nb::none();
  const OriginScope origin(callers_line());
  const std::optional<Tensor> whole = Unpacking(flat, depth).of(packed, graph->nodes().size());
  if (!whole) return nb::none();
  // The assignment does read what `x[mask] += 1` wrote, so that write must draw no warning.
  if (packed->root->written) ops::clone(Tensor(packed));
  return to_python(*whole);
}

}  // namespace

void bind_masks(nb::module_& module) { module.def("unpack", unpack); }

}  // namespace plait::python
