// Builders hand each op to the thread's recorder. An open graph appends a node; with none open, the
// executor that the runtime installs runs the op at once.
#pragma once

#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

// Opens a graph on this thread. Scopes nest, and must end in the reverse order.
class GraphScope {
 public:
  // Says what stands in the graph for a tensor with data that an op is given. Without one, the data
  // is copied into a constant.
  using Capture = std::function<Tensor(const Tensor& data)>;

  explicit GraphScope(Graph& graph, Capture capture = nullptr);
  // Opens no graph: ops run at once until the scope ends.
  explicit GraphScope(std::nullptr_t);
  GraphScope(const GraphScope&) = delete;
  GraphScope& operator=(const GraphScope&) = delete;
  ~GraphScope();

  // The open graph, or null.
  static Graph* current();
  // The graph around all the open subgraphs, which holds the variables. Null if there is none, as
  // in a subgraph that is traced to run at once.
  static Graph* outermost();
  // A name for a size that depends on data, which no open graph has yet.
  static Dim new_size(std::string_view stem);
  // The value that stands for `tensor` in the open graph. A subgraph captures it if need be. A
  // value that is out of reach is given as it is, for the graph to refuse.
  static const Value* value_of(const Tensor& tensor);

 private:
  friend class SubgraphScope;

  // The innermost scope that is no subgraph's, or null.
  static GraphScope* base();
  bool is_within(const Graph* graph) const;
  const Value* capture(const Tensor& tensor);

  GraphPtr graph_;
  Capture capture_;
  GraphScope* outer_;
  int depth_ = 0;  // Of a subgraph, from 1 up.
  std::vector<Tensor> captures_;
  // By identity, each tensor that was captured or carried in, and what stands for it.
  std::unordered_map<const void*, std::pair<Tensor, const Value*>> stand_ins_;
};

// Throws unless `value` belongs to the open graph. `user` names the op.
void check_within_reach(const Value& value, std::string_view user);

// Says where the ops that this thread records come from, for errors and explanations.
class OriginScope {
 public:
  explicit OriginScope(std::string origin);
  // For what a pass makes of a node or an output.
  explicit OriginScope(Provenance provenance);
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope();

  // The innermost origin, or null.
  static const std::string* current();
  // What a node that is recorded now gets.
  static Provenance provenance();

 private:
  Provenance provenance_;
  const Provenance* outer_;
};

// The origin that names a line of C++: "model.cc:14".
std::string origin_at(const std::source_location& location);

// The ops that this thread records while one lives run in the order written.
class InSequence {
 public:
  InSequence();
  InSequence(const InSequence&) = delete;
  InSequence& operator=(const InSequence&) = delete;
  ~InSequence();

 private:
  int outer_;
};

// A `Provenance::sequence` that no node has yet.
int new_sequence();

// For `const auto pinned = in_sequence();`.
[[nodiscard]] inline InSequence in_sequence() { return {}; }

// The ops that this thread records or runs while one lives are pinned to a device. The innermost
// wins, and so does a pin within a subgraph over that of its call.
class OnDevice {
 public:
  explicit OnDevice(std::string device);
  // Lifts the pin, for graphs that Plait builds for itself.
  explicit OnDevice(std::nullptr_t);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

  // The innermost pin, or null.
  static const std::string* current();

 private:
  std::string device_;
  const std::string* outer_;
};

// For `const auto pinned = on_device("cpu");`.
[[nodiscard]] inline OnDevice on_device(std::string device) { return OnDevice(std::move(device)); }

// These need an open graph. `constant` and `variable` copy `data`. A subgraph declares no inputs or
// outputs, and a variable that it declares belongs to the outermost graph.
Tensor input(Shape shape, DType dtype, std::string name = "");
Tensor constant(const Tensor& data, std::string name = "");
Tensor variable(const Tensor& data, std::string name = "");
// The output takes the value that `tensor` has at this point.
void output(const Tensor& tensor, std::string name = "",
            std::source_location location = std::source_location::current());

// Records or runs one op on exactly these operands, with no promotion. Each size that the op finds
// gets a new name, unless `attributes` has one.
std::vector<Tensor> record(const OpDef& op, const std::vector<Tensor>& operands,
                           Attributes attributes = {});

// What the layers below the runtime need from it.
class Executor {
 public:
  virtual ~Executor() = default;

  // Runs any op but a view on tensors with data. Writes reach the operands. The result of an op
  // that writes is its target, and other results have memory of their own.
  virtual std::vector<Tensor> run(const OpDef& op, const std::vector<Tensor>& operands,
                                  const Attributes& attributes, const std::string& device) = 0;
  // Copies between two tensors of one type on one device, which have strides and do not overlap.
  virtual void copy_strided(const Tensor& from, const Tensor& to) = 0;
  // The same between vectors, for some elements. Each row of `pairs`, which is `int64[n, 2]`, has a
  // position in `from` and one in `to`.
  virtual void copy_listed(const Tensor& from, const Tensor& to, const Tensor& pairs) = 0;

  static Executor& installed();
  static void install(Executor& executor);
};

}  // namespace plait
