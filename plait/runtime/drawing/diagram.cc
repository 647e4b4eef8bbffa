#include "plait/runtime/drawing/diagram.h"

#include <algorithm>
#include <tuple>

#include "plait/runtime/drawing/text.h"

namespace plait::drawing {
namespace {

// In columns.
constexpr int kTitleWidth = 36;
constexpr int kLineWidth = 48;
constexpr int kSummaryWidth = 120;
constexpr int kFactWidth = 1000;

constexpr size_t kMostChips = 20;
constexpr int kMostLinesOfAKind = 5;

// Constants with no name are often alike.
void count_repeats(std::vector<Line>& lines) {
  std::vector<Line> kept;
  for (size_t first = 0, end = 0; first < lines.size(); first = end) {
    const auto& [kind, text] = lines[first];
    ++end;
    while (kind == Line::Kind::kConstant && end < lines.size() && lines[end].text == text &&
           lines[end].kind == kind)
      ++end;
    kept.push_back({kind, end - first > 1 ? std::to_string(end - first) + " × " + text : text});
  }
  lines = std::move(kept);
}

// Results come last, where their edges leave.
void shorten_lines(std::vector<Line>& lines) {
  using enum Line::Kind;
  std::vector<Line> kept;
  for (const Line::Kind kind : {kFar, kConstant, kNote, kWarning, kResult}) {
    const int64_t all = std::ranges::count(lines, kind, &Line::kind);
    int64_t room = all > kMostLinesOfAKind ? kMostLinesOfAKind - 1 : all;
    const int64_t rest = all - room;
    for (const Line& line : lines) {
      if (line.kind == kind && room-- > 0) kept.push_back({kind, legible(line.text, kLineWidth)});
    }
    if (rest > 0) kept.push_back({kind, "and " + std::to_string(rest) + " more"});
  }
  lines = std::move(kept);
}

void make_legible(Box& box) {
  box.title = legible(box.title, kTitleWidth);
  box.badge = legible(box.badge, kLineWidth);
  if (const size_t all = box.chips.size(); all > kMostChips) {
    box.chips.resize(kMostChips - 1);
    box.chips.push_back({"and " + std::to_string(all - box.chips.size()) + " more", true});
  }
  for (Chip& chip : box.chips) chip.text = legible(chip.text, kTitleWidth);
  count_repeats(box.lines);
  shorten_lines(box.lines);
  for (auto& [label, text] : box.facts) text = legible(text, kFactWidth);
  for (std::string& line : box.listing) line = legible(line, kFactWidth);
}

}  // namespace

void Box::add_fact(std::string label, std::string text) {
  if (!text.empty()) facts.emplace_back(std::move(label), std::move(text));
}

int Diagram::add_scope(std::string scope_title) {
  scopes.push_back({std::move(scope_title)});
  return static_cast<int>(scopes.size()) - 1;
}

int Diagram::add_box(int scope, Box box, std::vector<Edge> incoming) {
  const auto number = static_cast<int>(boxes.size());
  boxes.push_back(std::move(box));
  scopes[scope].boxes.push_back(number);
  std::ranges::stable_sort(incoming, [](const Edge& a, const Edge& b) {
    return std::tie(a.from, b.kind) < std::tie(b.from, a.kind);
  });
  int previous = -1;
  for (Edge& edge : incoming) {
    if (std::exchange(previous, edge.from) == edge.from) continue;
    edge.to = number;
    scopes[scope].edges.push_back(static_cast<int>(edges.size()));
    edges.push_back(std::move(edge));
  }
  return number;
}

int Diagram::device_number(const std::string& name) {
  if (name.empty()) return -1;
  const auto number = static_cast<int>(std::ranges::find(devices, name) - devices.begin());
  if (number == std::ssize(devices)) devices.push_back(name);
  return number;
}

void make_legible(Diagram& diagram) {
  diagram.title = legible(diagram.title, 2 * kTitleWidth);
  diagram.summary = legible(diagram.summary, kSummaryWidth);
  for (std::string& device : diagram.devices) device = legible(device, kTitleWidth);
  for (Scope& scope : diagram.scopes) scope.title = legible(scope.title, kLineWidth);
  for (Box& box : diagram.boxes) make_legible(box);
  for (Edge& edge : diagram.edges) edge.value = legible(edge.value, kLineWidth);
  for (Lane& lane : diagram.lanes) {
    lane.title = legible(lane.title, kSummaryWidth);
    for (Block& block : lane.blocks) {
      block.name = legible(block.name, kTitleWidth);
      block.description = legible(block.description, kFactWidth);
    }
  }
}

}  // namespace plait::drawing
