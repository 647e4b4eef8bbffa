// Joins items into columns, which move as one, and then slides each column towards its neighbours.
//
// The links within columns never cross, so "is left of" has no cycle among columns. They are chosen
// to keep long edges straight, and then the longest path, which is a network's spine.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>
#include <tuple>

#include "plait/runtime/drawing/rows.h"

namespace plait::drawing {
namespace {

constexpr double kBetweenBoxes = 24;
constexpr double kBesideAnEdge = 16;
constexpr int kSlides = 12;
constexpr double kMostSpread = 2.5;  // Of the whole, against its widest row.
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Column {
  struct Neighbour {
    int column;
    double distance;  // The least between their middles.
  };

  std::vector<Neighbour> left, right;
  std::vector<int> linked;  // The column at the other end of each link that leaves this one.
  double half_width = 0;
  double x = 0;
};

// By item, the most boxes on a path that ends there.
template <typename RowRange>
std::vector<int> path_lengths(const Rows& graph, const RowRange& rows,
                              std::vector<int> Rows::Item::* side) {
  std::vector<int> lengths(graph.items.size());
  for (const std::vector<int>& row : rows) {
    for (const int item : row) {
      for (const int other : graph.items[item].*side)
        lengths[item] = std::max(lengths[item], lengths[other]);
      if (!graph.items[item].is_waypoint) ++lengths[item];
    }
  }
  return lengths;
}

// By item, the mean position of the boxes that it is linked to on one side.
std::vector<double> middles(const Rows& graph, std::vector<int> Rows::Item::* side) {
  std::vector<double> means;
  for (const Rows::Item& item : graph.items) {
    double sum = 0, count = 0;
    for (const int other : item.*side) {
      if (graph.items[other].is_waypoint) continue;
      sum += graph.items[other].position;
      ++count;
    }
    means.push_back(sum / std::max(1.0, count));
  }
  return means;
}

// By item, the one straight above it, or -1. Every column ends at each multiple of `period` rows.
std::vector<int> align(const Rows& graph, int period) {
  const auto depths = path_lengths(graph, graph.rows, &Rows::Item::above);
  const auto heights = path_lengths(graph, graph.rows | std::views::reverse, &Rows::Item::below);
  const auto over = middles(graph, &Rows::Item::above), under = middles(graph, &Rows::Item::below);
  std::vector<int> tops(graph.items.size(), -1);
  // Where branches join, the longest column goes on. Otherwise a network would drift sideways.
  std::vector<int> runs(graph.items.size());
  for (const std::vector<int>& row : graph.rows) {
    std::vector<std::tuple<bool, int, int, double, int, int>>
        links;  // The most wanted sorts first.
    for (const int upper : row) {
      const Rows::Item& from = graph.items[upper];
      if ((from.row + 1) % period == 0) break;
      for (const int lower : from.below) {
        const Rows::Item& to = graph.items[lower];
        const double off_centre =
            std::abs(under[upper] - to.position) + std::abs(over[lower] - from.position);
        links.emplace_back(!from.is_waypoint || !to.is_waypoint, -depths[upper] - heights[lower],
                           -runs[upper], off_centre, upper, lower);
      }
    }
    std::ranges::sort(links);
    std::map<int, int> taken;  // Positions, from the upper to the lower.
    for (const auto& [has_box, length, run, off_centre, upper, lower] : links) {
      const int from = graph.items[upper].position, to = graph.items[lower].position;
      const auto next = taken.lower_bound(from);
      if (next != taken.end() && (next->first == from || next->second <= to)) continue;
      if (next != taken.begin() && std::prev(next)->second >= to) continue;
      taken.emplace_hint(next, from, to);
      tops[lower] = upper;
      runs[lower] = runs[upper] + 1;
    }
  }
  return tops;
}

std::vector<Column> make_columns(const Rows& graph, int period, std::vector<int>& column_of) {
  const std::vector<int> tops = align(graph, period);
  std::vector<Column> columns;
  for (const std::vector<int>& row : graph.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const Rows::Item& item = graph.items[row[i]];
      const int top = tops[row[i]];
      const int own = top >= 0 ? column_of[top] : static_cast<int>(columns.size());
      if (top < 0) columns.emplace_back();
      column_of[row[i]] = own;
      columns[own].half_width = std::max(columns[own].half_width, item.width / 2);
      for (const int upper : item.above) {
        if (upper == top) continue;
        columns[own].linked.push_back(column_of[upper]);
        columns[column_of[upper]].linked.push_back(own);
      }
      if (i == 0) continue;
      const Rows::Item& before = graph.items[row[i - 1]];
      const double distance =
          (before.width + item.width) / 2 +
          (before.is_waypoint || item.is_waypoint ? kBesideAnEdge : kBetweenBoxes);
      columns[own].left.push_back({column_of[row[i - 1]], distance});
      columns[column_of[row[i - 1]]].right.push_back({own, distance});
    }
  }
  return columns;
}

// Each after all that are left of it.
std::vector<int> from_the_left(const std::vector<Column>& columns) {
  std::vector<int> order;
  std::vector<size_t> passed(columns.size());
  for (int i = 0; i < std::ssize(columns); ++i) {
    if (columns[i].left.empty()) order.push_back(i);
  }
  for (size_t i = 0; i < order.size(); ++i) {
    for (const auto& [next, distance] : columns[order[i]].right) {
      if (++passed[next] == columns[next].left.size()) order.push_back(next);
    }
  }
  return order;
}

double leftmost(const std::vector<Column>& columns, const Column& column) {
  double x = -kInfinity;
  for (const auto& [other, distance] : column.left) x = std::max(x, columns[other].x + distance);
  return x;
}

// To the median of what it is linked to, or as near as its neighbours allow.
void slide(std::vector<Column>& columns, Column& column) {
  if (column.linked.empty()) return;
  std::ranges::sort(column.linked, {}, [&](int other) { return columns[other].x; });
  const size_t count = column.linked.size();
  double x = (columns[column.linked[(count - 1) / 2]].x + columns[column.linked[count / 2]].x) / 2;
  for (const auto& [other, distance] : column.right) x = std::min(x, columns[other].x - distance);
  column.x = std::max(x, leftmost(columns, column));
}

double space_columns(Rows& graph, int period) {
  std::vector<int> column_of(graph.items.size());
  std::vector<Column> columns = make_columns(graph, period, column_of);
  std::vector<int> order = from_the_left(columns);
  for (const int i : order)
    columns[i].x = std::max(columns[i].half_width, leftmost(columns, columns[i]));
  for (int turn = 0; turn < kSlides; ++turn) {
    std::ranges::reverse(order);
    for (const int i : order) slide(columns, columns[i]);
  }
  double left = kInfinity, right = -kInfinity;
  for (const Column& column : columns) {
    left = std::min(left, column.x - column.half_width);
    right = std::max(right, column.x + column.half_width);
  }
  for (size_t i = 0; i < graph.items.size(); ++i) graph.items[i].x = columns[column_of[i]].x - left;
  return right - left;
}

}  // namespace

// In a tangled graph, long columns push each other ever further out, and so are cut.
double space_rows(Rows& graph) {
  if (graph.items.empty()) return 0;
  double widest = 0;
  for (const std::vector<int>& row : graph.rows) {
    double width = 0;
    for (const int item : row) width += graph.items[item].width + kBetweenBoxes;
    widest = std::max(widest, width);
  }
  for (const int period : {std::numeric_limits<int>::max(), 32, 8}) {
    if (const double width = space_columns(graph, period); width <= kMostSpread * widest)
      return width;
  }
  return space_columns(graph, 2);
}

}  // namespace plait::drawing
