// A graph is a list of nodes in program order. It means what running them one by one means.
//
// Graphs only grow, and `add_node` infers and checks as it appends, so a graph is well formed by
// construction, whoever builds it. A pass makes a new graph rather than editing one.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "plait/core/shape.h"
#include "plait/graph/attributes.h"
#include "plait/graph/tensor.h"

namespace plait {

class Footprints;
class Graph;
class OpDef;
struct Node;

// A fact about sizes that inference could not prove. Each run checks it before it starts.
struct Requirement {
  enum class Relation : uint8_t { kEqual, kAtMost, kEqualOrOne };

  static bool holds(Relation relation, int64_t left, int64_t right);
  bool holds(const Sizes& sizes) const;
  friend bool operator==(const Requirement&, const Requirement&) = default;

  Relation relation;
  Dim left, right;  // For `kEqualOrOne`, an operand's extent and the extent it broadcasts to.
};

struct Value {
  enum class Kind : uint8_t { kInput, kConstant, kVariable, kResult };

  const Shape& shape() const { return type.shape; }
  DType dtype() const { return type.dtype; }
  bool is_constant() const { return kind == Kind::kConstant; }

  Kind kind = Kind::kResult;
  TensorType type;
  // Unique among the graph's inputs and variables. For other values only a hint, and may be empty.
  std::string name;
  int id = 0;  // The position in `Graph::values()`.
  const Graph* graph = nullptr;
  const Node* producer = nullptr;  // Of a result.
  Tensor data;                     // A constant's value or a variable's first one. Contiguous.

  // The value whose memory this one shows: itself, unless an alias. A view of several values is
  // its own root, and `roots_of` looks through it.
  const Value* root = nullptr;
  bool repeats = false;    // False of a view that is known to show no element twice.
  bool has_views = false;  // Set on a root that has an alias.
  bool written = false;    // Set on a root that some node writes.
};

// Where and how a node runs, as the partition pass decided.
struct Placement {
  int device = -1;
  bool library = false;
  bool channels_last = false;
  bool tiled = false;    // A template runs it.
  bool settled = false;  // Its transfers have been weighed.
  std::string why{};     // Empty on the first device, unless it is pinned there.
};

// Where a node comes from. Whatever a pass makes of the node keeps this.
struct Provenance {
  std::string origin;             // Such as "model.py:14", or an ONNX node. May be empty.
  const OpDef* source = nullptr;  // The op as the user wrote it. Never null on a node.
  int sequence = 0;               // Nodes that share one other than 0 run in the order written.
  std::string device{};           // The one that it is pinned to, or empty.
};

struct Node : Provenance {
  // Of a node that has one. Control flow may have any number, and a composite or a procedure
  // several.
  const Value* output() const { return outputs.front(); }
  // For matching patterns. To learn a property of a node, ask its op.
  bool is(std::string_view op_name) const;

  const OpDef* op = nullptr;
  std::vector<const Value*> inputs;
  std::vector<const Value*> outputs;
  Attributes attributes;
  std::vector<Requirement> requirements;
  std::vector<size_t> written;  // The positions of the operands that it writes.
  int id = 0;                   // The position in `Graph::nodes()`.
  Placement placement;
  // It, or a node of a body, may print or fail on purpose. Such nodes all run, in the order
  // written.
  bool speaks = false;
};

struct Output : Provenance {
  std::string name;
  const Value* value = nullptr;
  // How many nodes stand before it: a later write does not change an output.
  size_t position = 0;
  // Only after functionalizing: the input or variable whose final value this is. Has no name.
  const Value* target = nullptr;
};

// Always owned by a `shared_ptr`, which each `Tensor` of the graph shares.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(std::string name = "main") : name_(std::move(name)) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Each of these throws, and leaves the graph as it was, if given something invalid. An input,
  // variable or output with an empty name gets a fresh one. `data` is shared, not copied.
  const Value* add_input(TensorType type, std::string name);
  const Value* add_constant(const Tensor& data, std::string name = "");
  const Value* add_variable(const Tensor& data, std::string name = "");
  const Node& add_node(const OpDef& op, std::vector<const Value*> inputs, Attributes attributes,
                       Provenance provenance = {});
  // Appends a pure node with no checks, for copying one whose types are known.
  Node& add_inferred_node(const OpDef& op, std::vector<const Value*> inputs, Attributes attributes,
                          const std::vector<TensorType>& results);
  void add_output(const Value* value, std::string name, Provenance provenance = {});
  void add_update(const Value* target, const Value* value, Provenance provenance = {});

  // Names a constant or a result, for readers of the text form.
  void set_name(const Value* value, std::string name);
  // Gives a variable another first value, of the same type.
  void set_data(const Value* variable, const Tensor& data);
  void set_placement(const Node& node, Placement placement);

  const std::string& name() const { return name_; }
  const std::deque<Value>& values() const { return values_; }
  const std::deque<Node>& nodes() const { return nodes_; }
  const std::vector<const Value*>& inputs() const { return inputs_; }
  const std::vector<const Value*>& constants() const { return constants_; }
  const std::vector<const Value*>& variables() const { return variables_; }
  const std::vector<Output>& outputs() const { return outputs_; }

  // How deep bodies nest within it, and how many nodes it has once each body counts at each use.
  int depth() const { return depth_; }
  int64_t expanded_size() const { return expanded_size_; }
  // Whether an input or a variable has this name.
  bool has_source(const std::string& name) const { return source_names_.contains(name); }

  // A name for a size that depends on data, which nothing in the graph has yet.
  Dim new_size(std::string_view stem);
  // Whether a node, or one in a body, finds a size from data.
  bool finds_sizes() const { return finds_sizes_; }
  bool speaks() const { return speaks_; }

 private:
  void note_sizes(const Node& node);
  void check_writable(const OpDef& op, const Value& target, const std::string& origin);
  void note_effects(Node& node);
  Value& add_value(Value::Kind kind, TensorType type, std::string name);
  void check_owns(const Value* value, std::string_view user) const;

  std::string name_;
  std::deque<Value> values_;
  std::deque<Node> nodes_;
  std::vector<const Value*> inputs_, constants_, variables_;
  std::vector<Output> outputs_;
  std::unordered_set<std::string> source_names_, output_names_, size_names_;
  bool finds_sizes_ = false, speaks_ = false;
  int depth_ = 0;
  int64_t expanded_size_ = 0;
  std::shared_ptr<Footprints> footprints_;  // What checking writes has learnt of the views.
};

using GraphPtr = std::shared_ptr<Graph>;

// For each value, by id, how many operands and outputs name it.
std::vector<int> count_uses(const Graph& graph);

// The values that own the memory which `value` shows, each once.
std::vector<const Value*> roots_of(const Value& value);

// The graphs that a node runs, in the order of its attributes.
std::vector<Body> bodies_of(const Attributes& attributes);

}  // namespace plait
