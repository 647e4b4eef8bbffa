// What a drawing shows, whatever its format: boxes and edges in nested scopes, and an arena.
//
// A body is a scope within the box of the op that runs it, and has boxes of its own for its
// arguments. So no edge leaves a scope, and each scope is laid out alone.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace plait {
class Graph;
struct Explanation;
}  // namespace plait

namespace plait::drawing {

struct Line {
  enum class Kind : uint8_t { kResult, kConstant, kFar, kNote, kWarning };

  Kind kind;
  std::string text;
};

// An op within a kernel.
struct Chip {
  std::string text;
  bool faint = false;
};

struct Box {
  enum class Kind : uint8_t {
    kInput,
    kVariable,
    kOutput,
    kOp,
    kView,
    kKernel,
    kTransfer,
    kControl,
    kNote
  };

  bool is_port() const { return kind <= Kind::kOutput; }
  // Does nothing if `text` is empty.
  void add_fact(std::string label, std::string text);

  Kind kind;
  std::string title;
  std::string badge{};  // Beside the title.
  std::vector<Chip> chips{};
  std::vector<Line> lines{};
  std::vector<int> scopes{};
  // Shown on request: labels with their texts, and the lines of a user's kernel.
  std::vector<std::pair<std::string, std::string>> facts{};
  std::vector<std::string> listing{};
  int device = -1;
  bool heavy = false;  // A product, a convolution or the like.
  int step = -1;       // Its column in the arena's chart.
  int rank = 0;        // Its row in its scope.
};

struct Edge {
  // Where two join the same boxes, the later kind stands for both.
  enum class Kind : uint8_t {
    kOrder,  // It must wait, for a write or a size, but takes no operand from there.
    kData,
    kView,   // The result is an alias of the operand.
    kWrite,  // The result takes the operand's memory.
  };

  int from;
  Kind kind;
  std::string value;  // What it carries.
  int to = -1;
  bool far = false;  // A line in each of its boxes stands for it.
};

struct Scope {
  std::string title;
  std::vector<int> boxes{};  // Each after all that have edges to it.
  std::vector<int> edges{};
};

struct Block {
  int64_t offset, bytes;
  int first, last;  // Steps.
  std::string name, description;
  std::vector<int> boxes{};  // Those that touch it, in order.
};

// The blocks of one memory.
struct Lane {
  std::string title;
  int64_t height = 0;
  std::vector<Block> blocks{};
};

struct Diagram {
  int add_scope(std::string scope_title);
  // `incoming` are the edges to it.
  int add_box(int scope, Box box, std::vector<Edge> incoming = {});
  // -1 for an empty name.
  int device_number(const std::string& name);

  std::string title, summary;
  std::vector<std::string> devices;
  std::vector<Scope> scopes;  // The first is the outermost.
  std::vector<Box> boxes;
  std::vector<Edge> edges;

  std::vector<std::string> steps;  // Their labels, in order.
  std::vector<Lane> lanes;
  std::string without_lanes;  // Why a compiled graph has none.
};

Diagram diagram_of(const Graph& graph, int64_t max_boxes);
Diagram diagram_of(const Explanation& explanation, int64_t max_boxes);

// Gives each box its row, and replaces the edges that would be too long to follow.
void assign_ranks(Diagram& diagram);
// Until this, any text may be any bytes, of any length. Writers take only what has been through it.
void make_legible(Diagram& diagram);

}  // namespace plait::drawing
