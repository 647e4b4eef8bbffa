// Builders hand each op to the thread's recorder. An open graph appends a node; with none open, the
// executor that the runtime installs runs the op at once.
#pragma once

#include <functional>
#include <source_location>
#include <string>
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
  // The value that stands for `tensor` in the open graph.
  static const Value* value_of(const Tensor& tensor);

 private:
  GraphPtr graph_;
  Capture capture_;
  GraphScope* outer_;
};

// Says where the ops that this thread records come from, for errors and explanations.
class OriginScope {
 public:
  explicit OriginScope(std::string origin);
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope();

  // The innermost origin, or null.
  static const std::string* current();

 private:
  std::string origin_;
  const std::string* outer_;
};

// These need an open graph. `constant` and `variable` copy `data`.
Tensor input(Shape shape, DType dtype, std::string name = "");
Tensor constant(const Tensor& data, std::string name = "");
Tensor variable(const Tensor& data, std::string name = "");
// The output takes the value that `tensor` has at this point.
void output(const Tensor& tensor, std::string name = "");

// Records or runs one op on exactly these operands, with no promotion.
std::vector<Tensor> record(const OpDef& op, const std::vector<Tensor>& operands,
                           Attributes attributes = {});

// What the layers below the runtime need from it.
class Executor {
 public:
  virtual ~Executor() = default;

  // Runs a pure op on tensors with data. The results have memory of their own.
  virtual std::vector<Tensor> run(const OpDef& op, const std::vector<Tensor>& operands,
                                  const Attributes& attributes, const std::string& device) = 0;
  virtual Tensor transfer(const Tensor& tensor, const std::string& device) = 0;

  static Executor& installed();
  static void install(Executor& executor);
};

}  // namespace plait
