// Puts each box in a row, and decides which edges are too long to draw.
#include <algorithm>
#include <climits>
#include <ranges>
#include <set>

#include "plait/runtime/drawing/diagram.h"
#include "plait/runtime/drawing/text.h"

namespace plait::drawing {
namespace {

// Lengths are in rows. An edge may skip a whole block of a network, as a residual does.
constexpr int kLongestEdge = 48;
// A hub, such as a mask, is read in several distant rows, and keeps only its short edges.
constexpr int kDistant = 8;
constexpr size_t kDistantRowsOfAHub = 3;
constexpr int kLongestFromAHub = 4;
// Layout takes time in proportion to the rows that edges pass through.
constexpr int64_t kPassesAllowed = 4000;
constexpr int64_t kPassesForEachBox = 4;

constexpr int kNameWidth = 28;

class Ranker {
 public:
  explicit Ranker(Diagram& diagram)
      : diagram_(diagram), leaving_(diagram.boxes.size()), entering_(diagram.boxes.size()) {
    for (Edge& edge : diagram.edges) {
      leaving_[edge.from].push_back(&edge);
      ++entering_[edge.to];
    }
  }

  void rank(const Scope& scope) {
    place_in_rows(scope);
    for (const int box : scope.boxes) {
      if (is_hub(box)) cut(box, kLongestFromAHub);
    }
    const int64_t allowed = kPassesAllowed + kPassesForEachBox * std::ssize(scope.boxes);
    for (int longest = kLongestEdge; longest > 0; longest /= 2) {
      int64_t passes = 0;
      for (const int box : scope.boxes) passes += cut(box, longest);
      if (passes <= allowed) break;
    }
    for (const int box : scope.boxes) add_lines(box);
  }

 private:
  int& rank_of(int box) { return diagram_.boxes[box].rank; }
  int length(const Edge& edge) { return rank_of(edge.to) - rank_of(edge.from); }

  // As early as may be. Then each box sinks towards its readers, unless that lengthens more edges
  // than it shortens.
  void place_in_rows(const Scope& scope) {
    for (const int box : scope.boxes) {
      for (const Edge* edge : leaving_[box])
        rank_of(edge->to) = std::max(rank_of(edge->to), rank_of(box) + 1);
    }
    for (const int box : scope.boxes | std::views::reverse) {
      if (leaving_[box].empty() || leaving_[box].size() < entering_[box]) continue;
      int nearest = INT_MAX;
      for (const Edge* edge : leaving_[box]) nearest = std::min(nearest, rank_of(edge->to));
      rank_of(box) = nearest - 1;
    }
  }

  bool is_hub(int box) {
    std::set<int> distant;
    for (const Edge* edge : leaving_[box]) {
      if (length(*edge) > kDistant) distant.insert(length(*edge));
    }
    return distant.size() >= kDistantRowsOfAHub;
  }

  // Gives the number of rows that the box's other edges pass through, side by side.
  int cut(int box, int longest) {
    int passes = 0;
    for (Edge* edge : leaving_[box]) {
      edge->far = edge->far || length(*edge) > longest;
      if (!edge->far) passes = std::max(passes, length(*edge) - 1);
    }
    return passes;
  }

  void add_lines(int box) {
    const Edge* any = nullptr;
    int count = 0;
    for (const Edge* edge : leaving_[box]) {
      if (!edge->far) continue;
      const char* verb = edge->kind == Edge::Kind::kWrite   ? "↑ overwrites "
                         : edge->kind == Edge::Kind::kOrder ? "↑ after "
                                                            : "↑ ";
      diagram_.boxes[edge->to].lines.push_back({Line::Kind::kFar, verb + edge->value});
      any = edge;
      ++count;
    }
    if (any == nullptr) return;
    std::string text = "↓ ";
    if (!diagram_.boxes[box].is_port()) append(text, legible(any->value, kNameWidth), " ");
    append(text, "to ", count, " far below");
    diagram_.boxes[box].lines.push_back({Line::Kind::kFar, text});
  }

  Diagram& diagram_;
  std::vector<std::vector<Edge*>> leaving_;  // By box, as is the count of those entering.
  std::vector<size_t> entering_;
};

}  // namespace

void assign_ranks(Diagram& diagram) {
  Ranker ranker(diagram);
  for (const Scope& scope : diagram.scopes) ranker.rank(scope);
}

}  // namespace plait::drawing
