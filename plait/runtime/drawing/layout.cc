#include "plait/runtime/drawing/layout.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "plait/runtime/drawing/rows.h"
#include "plait/runtime/drawing/text.h"

namespace plait::drawing {
namespace {

// Monospaced fonts advance by 0.6 em, or a shade more. Hinting may round that to whole pixels.
constexpr double kTitleColumn = 7.3;
constexpr double kTextColumn = 7;

constexpr double kChipHeight = 18;
constexpr double kChipGap = 4;
// Kernels come in few widths, so that a chain of them has even sides.
constexpr double kKernelWidth = 240;
constexpr double kKernelWidthStep = 60;
constexpr double kFrameMargin = 12;
constexpr double kFrameTitleHeight = 24;
constexpr double kLeastGap = 26;
constexpr double kMostGap = 110;
constexpr double kBetweenArrows = 12;

// Where an edge meets a box, given where it is in the next row.
double port(const Rectangle& box, double other) {
  const double middle = box.x + box.width / 2, reach = std::max(0.0, box.width / 2 - 16);
  return middle + std::clamp((other - middle) * 0.6, -reach, reach);
}

// Lays out each scope from its own corner, the innermost first, and then moves them into place.
class Arranger {
 public:
  explicit Arranger(const Diagram& diagram)
      : diagram_(diagram), items_(diagram.boxes.size()), contents_(diagram.scopes.size()) {
    layout_.boxes.resize(diagram.boxes.size());
    layout_.scopes.resize(diagram.scopes.size());
    layout_.paths.resize(diagram.edges.size());
  }

  Layout arrange() && {
    const Point size = arrange_scope(0);
    layout_.width = size.x;
    layout_.height = size.y;
    move_scope(0, {});
    return std::move(layout_);
  }

 private:
  struct Band {
    double top = 0, height = 0;
  };

  // Gives where they end.
  static double flow_chips(const Box& box, Layout::Placed& placed, double top) {
    Point at{kPadding, top};
    for (const Chip& chip : box.chips) {
      const double width = std::ceil(text_width(chip.text)) + 12;
      if (at.x > kPadding && at.x + width + kPadding > placed.outline.width)
        at = {kPadding, at.y + kChipHeight + kChipGap};
      placed.chips.push_back({at.x, at.y, width, kChipHeight});
      at.x += width + kChipGap;
    }
    return at.y + kChipHeight + kChipGap;
  }

  // Side by side, and equally tall. Gives their size together.
  Point arrange_bodies(const Box& box) {
    Point all{kPadding, 0};
    for (const int scope : box.scopes) {
      const Point size = arrange_scope(scope);
      const double width =
          std::max(size.x, text_width(diagram_.scopes[scope].title)) + 2 * kFrameMargin;
      layout_.scopes[scope] = {all.x, kHeadHeight + kPadding, width};
      contents_[scope] = {(width - size.x) / 2, kFrameTitleHeight};
      all = {all.x + width + kPadding, std::max(all.y, kFrameTitleHeight + size.y + kFrameMargin)};
    }
    for (const int scope : box.scopes) layout_.scopes[scope].height = all.y;
    return all;
  }

  void measure(const Box& box, Layout::Placed& placed) {
    double width = title_width(box.title) + (box.badge.empty() ? 0 : 14 + text_width(box.badge));
    for (const Line& line : box.lines) width = std::max(width, text_width(line.text));
    for (const Chip& chip : box.chips) width = std::max(width, text_width(chip.text) + 13);
    width += 2 * kPadding;
    if (box.kind == Box::Kind::kKernel)
      width = std::max(std::ceil(width / kKernelWidthStep) * kKernelWidthStep, kKernelWidth);
    const Point bodies = arrange_bodies(box);
    placed.outline.width = 2 * std::ceil(std::max(width, bodies.x) / 2);
    for (const int scope : box.scopes)
      layout_.scopes[scope].x += (placed.outline.width - bodies.x) / 2;

    double y = kHeadHeight + (box.is_port() ? -4 : 3);
    if (!box.scopes.empty()) y += kPadding + bodies.y;
    if (!box.chips.empty()) y = flow_chips(box, placed, y + 3);
    placed.lines_top = y;
    y += kLineHeight * static_cast<double>(box.lines.size());
    const bool bare = box.lines.empty() && box.chips.empty() && box.scopes.empty();
    placed.outline.height = bare ? kHeadHeight : y + 5;
  }

  // Gives the items that each edge visits. Those from one box share waypoints, and so run as a
  // trunk with branches.
  std::vector<std::vector<int>> link(const Scope& scope, Rows& graph) const {
    std::map<std::pair<int, Edge::Kind>, std::vector<int>> trunks;
    std::vector<std::vector<int>> routes;
    for (const int number : scope.edges) {
      const Edge& edge = diagram_.edges[number];
      std::vector<int>& route = routes.emplace_back();
      if (edge.far) continue;
      const int from = diagram_.boxes[edge.from].rank, to = diagram_.boxes[edge.to].rank;
      std::vector<int>& trunk = trunks[{edge.from, edge.kind}];
      if (trunk.empty()) trunk.push_back(items_[edge.from]);
      while (std::ssize(trunk) < to - from) {
        const int waypoint = graph.add(from + static_cast<int>(trunk.size()), 2, true);
        graph.link(trunk.back(), waypoint);
        trunk.push_back(waypoint);
      }
      route.assign(trunk.begin(), trunk.begin() + (to - from));
      graph.link(route.back(), items_[edge.to]);
      route.push_back(items_[edge.to]);
    }
    return routes;
  }

  // A gap is taller where edges go far sideways in it.
  std::vector<Band> stack_rows(const Scope& scope, const Rows& graph) const {
    std::vector<Band> bands(graph.rows.size());
    for (const int box : scope.boxes) {
      double& height = bands[diagram_.boxes[box].rank].height;
      height = std::max(height, layout_.boxes[box].outline.height);
    }
    for (size_t row = 1; row < bands.size(); ++row) {
      double sideways = 0;
      for (const int lower : graph.rows[row]) {
        for (const int upper : graph.items[lower].above)
          sideways = std::max(sideways, std::abs(graph.items[lower].x - graph.items[upper].x));
      }
      bands[row].top = bands[row - 1].top + bands[row - 1].height +
                       std::round(std::min(kLeastGap + sideways / 16, kMostGap));
    }
    return bands;
  }

  std::vector<Point> trace(const Edge& edge, const std::vector<int>& route, const Rows& graph,
                           const std::vector<Band>& bands) const {
    const Rectangle& from = layout_.boxes[edge.from].outline;
    const Rectangle& to = layout_.boxes[edge.to].outline;
    std::vector<Point> path;
    for (size_t i = 0; i < route.size(); ++i) {
      const Rows::Item& item = graph.items[route[i]];
      const auto [top, height] = bands[item.row];
      const bool first = i == 0, last = i + 1 == route.size();
      const double x = first  ? port(from, graph.items[route[1]].x)
                       : last ? port(to, graph.items[route[i - 1]].x)
                              : item.x;
      path.push_back({x, first ? from.y + from.height : top});
      path.push_back({x, last ? to.y : top + height});
    }
    return path;
  }

  // Parts the arrows that would meet at one point of a box.
  void spread_arrows(const Scope& scope) {
    std::map<int, std::vector<std::vector<Point>*>> arrivals;
    for (const int edge : scope.edges) {
      if (!diagram_.edges[edge].far)
        arrivals[diagram_.edges[edge].to].push_back(&layout_.paths[edge]);
    }
    for (auto& [box, paths] : arrivals) {
      std::ranges::stable_sort(paths, {}, [](const auto* path) { return path->end()[-3].x; });
      const Rectangle& outline = layout_.boxes[box].outline;
      const double left = outline.x + kPadding, right = outline.x + outline.width - kPadding;
      const double apart =
          std::min(kBetweenArrows, (right - left) / static_cast<double>(paths.size()));
      double least = left, most = right - apart * static_cast<double>(paths.size() - 1);
      for (std::vector<Point>* path : paths) {
        const double x = std::min(std::max(path->back().x, least), most);
        path->end()[-2].x = path->back().x = x;
        least = x + apart;
        most += apart;
      }
    }
  }

  // Gives its size.
  Point arrange_scope(int number) {
    const Scope& scope = diagram_.scopes[number];
    if (scope.boxes.empty()) return {};
    Rows graph;
    for (const int box : scope.boxes) {
      measure(diagram_.boxes[box], layout_.boxes[box]);
      items_[box] = graph.add(diagram_.boxes[box].rank, layout_.boxes[box].outline.width, false);
    }
    const std::vector<std::vector<int>> routes = link(scope, graph);
    order_rows(graph);
    const double width = space_rows(graph);
    const std::vector<Band> bands = stack_rows(scope, graph);
    for (const int box : scope.boxes) {
      const Rows::Item& item = graph.items[items_[box]];
      Rectangle& outline = layout_.boxes[box].outline;
      // In a tall row, a box keeps close to what it is linked to.
      const double share = item.above.empty() ? 1 : item.below.empty() ? 0 : 0.5;
      outline.x = item.x - outline.width / 2;
      outline.y =
          bands[item.row].top + std::round((bands[item.row].height - outline.height) * share);
    }
    for (size_t i = 0; i < routes.size(); ++i)
      layout_.paths[scope.edges[i]] =
          trace(diagram_.edges[scope.edges[i]], routes[i], graph, bands);
    spread_arrows(scope);
    return {width, bands.back().top + bands.back().height};
  }

  void move_scope(int number, Point by) {
    const Scope& scope = diagram_.scopes[number];
    for (const int edge : scope.edges) {
      for (Point& point : layout_.paths[edge]) point = {point.x + by.x, point.y + by.y};
    }
    for (const int box : scope.boxes) {
      Rectangle& outline = layout_.boxes[box].outline;
      outline.x += by.x;
      outline.y += by.y;
      for (const int body : diagram_.boxes[box].scopes) {
        Rectangle& frame = layout_.scopes[body];
        frame.x += outline.x;
        frame.y += outline.y;
        move_scope(body, {frame.x + contents_[body].x, frame.y + contents_[body].y});
      }
    }
  }

  const Diagram& diagram_;
  Layout layout_;
  std::vector<int> items_;       // By box, its item in its scope's rows.
  std::vector<Point> contents_;  // By scope, where its boxes start within its frame.
};

}  // namespace

double title_width(std::string_view text) { return kTitleColumn * columns(text); }
double text_width(std::string_view text) { return kTextColumn * columns(text); }

Layout lay_out(const Diagram& diagram) { return Arranger(diagram).arrange(); }

}  // namespace plait::drawing
