// Sweeps up and down, sorting each row by the mean position of its neighbours, and keeps the order
// that had the fewest crossings.
#include <algorithm>
#include <cstdint>
#include <ranges>

#include "plait/runtime/drawing/rows.h"

namespace plait::drawing {
namespace {

constexpr int kSweeps = 8;

void number(Rows& graph, const std::vector<int>& row) {
  for (int i = 0; i < std::ssize(row); ++i) graph.items[row[i]].position = i;
}

// Depth first along links either way, which keeps together what is connected.
void start_order(Rows& graph) {
  std::vector<bool> seen(graph.items.size());
  std::vector<int> pending;
  for (int start = 0; start < std::ssize(graph.items); ++start) {
    for (pending = {start}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (seen[next]) continue;
      seen[next] = true;
      const Rows::Item& item = graph.items[next];
      graph.rows.resize(std::max<size_t>(graph.rows.size(), item.row + 1));
      graph.rows[item.row].push_back(next);
      pending.insert(pending.end(), item.above.rbegin(), item.above.rend());
      pending.insert(pending.end(), item.below.rbegin(), item.below.rend());
    }
  }
  for (const std::vector<int>& row : graph.rows) number(graph, row);
}

// Counts inversions among the lower ends of each row's links, with a Fenwick tree.
int64_t count_crossings(const Rows& graph) {
  int64_t crossings = 0;
  std::vector<int> tree;
  for (size_t row = 0; row + 1 < graph.rows.size(); ++row) {
    const auto size = static_cast<int>(graph.rows[row + 1].size());
    tree.assign(size + 1, 0);
    for (const int upper : graph.rows[row] | std::views::reverse) {
      const std::vector<int>& below = graph.items[upper].below;
      for (const int lower : below) {
        for (int i = graph.items[lower].position; i > 0; i -= i & -i) crossings += tree[i];
      }
      for (const int lower : below) {
        for (int i = graph.items[lower].position + 1; i <= size; i += i & -i) ++tree[i];
      }
    }
  }
  return crossings;
}

// An item with no neighbour on that side stays where it is.
void sort_row(Rows& graph, std::vector<int>& row, std::vector<int> Rows::Item::* side) {
  std::vector<std::pair<double, int>> moving;
  for (const int item : row) {
    const std::vector<int>& neighbours = graph.items[item].*side;
    if (neighbours.empty()) continue;
    double sum = 0;
    for (const int neighbour : neighbours) sum += graph.items[neighbour].position;
    moving.emplace_back(sum / static_cast<double>(neighbours.size()), item);
  }
  std::ranges::stable_sort(moving, {}, &std::pair<double, int>::first);
  auto next = moving.begin();
  for (int& item : row) {
    if (!(graph.items[item].*side).empty()) item = next++->second;
  }
  number(graph, row);
}

}  // namespace

void order_rows(Rows& graph) {
  start_order(graph);
  std::vector<std::vector<int>> best = graph.rows;
  int64_t fewest = count_crossings(graph);
  for (int sweep = 0; sweep < kSweeps && fewest > 0; ++sweep) {
    if (sweep % 2 == 0) {
      for (std::vector<int>& row : graph.rows) sort_row(graph, row, &Rows::Item::above);
    } else {
      for (std::vector<int>& row : graph.rows | std::views::reverse)
        sort_row(graph, row, &Rows::Item::below);
    }
    if (const int64_t crossings = count_crossings(graph); crossings < fewest) {
      fewest = crossings;
      best = graph.rows;
    }
  }
  graph.rows = std::move(best);
  for (const std::vector<int>& row : graph.rows) number(graph, row);
}

}  // namespace plait::drawing
