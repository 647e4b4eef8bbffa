// What the text form and the `.plait` file share. Each is the graph as one list of statements, in
// which ops and attributes go by name.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

// An input, constant or variable; a node, which defines its results; or an output.
using Statement = std::variant<const Value*, const Node*, const Output*>;

// Values are defined in the order of their ids, and each output stands at its position.
std::vector<Statement> statements(const Graph& graph);

// The bodies within `graph` at any depth, each once and after those that it runs.
std::vector<const Graph*> subgraphs_of(const Graph& graph);
// Those, and then the graph itself.
std::vector<const Graph*> with_subgraphs(const Graph& graph);
// Appends the devices that nodes are pinned to, at any depth, unless they are there.
void add_pinned_devices(const Graph& graph, std::vector<std::string>& devices);

// The kernels' code within `graph` at any depth. Equal code is one entry, even if it is held twice,
// as by a graph that was built from two loads of a file.
struct Codes {
  std::vector<lang::CodePtr> distinct;
  std::unordered_map<const lang::Code*, size_t> positions;
};
Codes codes_of(const Graph& graph);

// A sequence's id means something only in the process that made it. A file numbers them from 1 in
// order of appearance, and 0 is no sequence in both.
class SequenceNumbers {
 public:
  uint64_t number_of(int sequence);
  int sequence_of(uint64_t number);

 private:
  std::unordered_map<int, uint64_t> numbers_;
  std::unordered_map<uint64_t, int> sequences_;
};

// A graph bounds what its own calls expand to, but a file could hold many graphs that nothing runs,
// and checking each use of a subgraph takes time and memory in proportion to it.
class SubgraphUses {
 public:
  // Throws once the file's uses exceed what a graph could hold.
  void note(const Graph& body);

 private:
  int64_t nodes_ = 0;
};

// The messages for names that this release does not have. `names` may repeat.
std::string describe_unknown_ops(const std::vector<std::string_view>& names);
std::string describe_unknown_attribute(const OpDef& op, std::string_view name);

}  // namespace plait
