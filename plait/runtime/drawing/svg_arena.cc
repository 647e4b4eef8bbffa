// The arena over time, as SVG: steps run to the right, offsets run up, and a buffer is a rectangle.
// Horizontal positions are percentages, so a page can give the chart any width.
#include <algorithm>

#include "plait/core/strings.h"
#include "plait/runtime/drawing/text.h"
#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {
namespace {

constexpr double kCaptionHeight = 20;
constexpr double kAxisHeight = 20;
constexpr double kAllLanesHeight = 150;
constexpr double kLeastLaneHeight = 60;
constexpr double kLeastWidth = 600;  // Text is shown where it would fit at this width.
constexpr int kMostTicks = 12;

class Chart {
 public:
  Chart(std::string& out, const Diagram& diagram)
      : out_(out), diagram_(diagram), steps_(static_cast<int>(diagram.steps.size())) {}

  double draw() {
    const double height =
        std::max(kLeastLaneHeight, kAllLanesHeight / static_cast<double>(diagram_.lanes.size()));
    double top = 0;
    for (const Lane& lane : diagram_.lanes) {
      add_lane(lane, top + kCaptionHeight, height);
      top += kCaptionHeight + height;
    }
    const int stride = (steps_ + kMostTicks - 1) / kMostTicks;
    for (int step = 0; step < steps_; step += stride) {
      append(out_, "<text class=\"tick\" x=\"", percent(step + 0.5), "\" y=\"", top + 14, "\">",
             diagram_.steps[step], "</text>");
    }
    return top + kAxisHeight;
  }

 private:
  // With many steps, two decimals would be too few.
  std::string percent(double steps) const {
    const auto millionths = static_cast<int>(1e8 * steps / steps_);
    const std::string fraction = std::to_string(1'000'000 + millionths % 1'000'000);
    return std::to_string(millionths / 1'000'000) + '.' + fraction.substr(1) + '%';
  }

  std::vector<int64_t> live_bytes(const Lane& lane) const {
    std::vector<int64_t> live(steps_ + 1);
    for (const Block& block : lane.blocks) {
      live[block.first] += block.bytes;
      live[block.last + 1] -= block.bytes;
    }
    for (int step = 1; step < steps_; ++step) live[step] += live[step - 1];
    live.pop_back();
    return live;
  }

  void add_lane(const Lane& lane, double top, double height) {
    const double scale = height / static_cast<double>(lane.height);
    const std::vector<int64_t> live = live_bytes(lane);
    const auto peak = std::ranges::max_element(live);
    append(out_, "<g class=\"lane\"><text class=\"remark\" y=\"", top - 6, "\">",
           xml_text(lane.title), ": ", format_bytes(lane.height),
           " · the line is what is live, at most ", format_bytes(*peak), " at step ",
           diagram_.steps[peak - live.begin()], "</text><rect class=\"plot\" y=\"", top,
           "\" width=\"100%\" height=\"", height, "\"/>\n");
    for (const Block& block : lane.blocks) add_block(block, top + height, scale);
    append(out_, "<svg y=\"", top, "\" width=\"100%\" height=\"", height, "\" viewBox=\"0 0 ",
           steps_, " ", height,
           R"(" preserveAspectRatio="none" overflow="visible"><path class="live" d="M0 )", height);
    for (int step = 0; step < steps_; ++step) {
      if (step > 0 && live[step] == live[step - 1]) continue;
      append(out_, "H", step, "V", height - scale * static_cast<double>(live[step]));
    }
    append(out_, "H", steps_, "\"/></svg></g>\n");
  }

  void add_block(const Block& block, double bottom, double scale) {
    const int steps = block.last - block.first + 1;
    const double height = std::max(1.0, scale * static_cast<double>(block.bytes));
    const double top = bottom - scale * static_cast<double>(block.offset) - height;
    // A transfer and control flow have no device.
    int device = -1;
    for (size_t i = 0; device < 0 && i < block.boxes.size(); ++i)
      device = diagram_.boxes[block.boxes[i]].device;
    append(out_, "<g class=\"block ", device_class(device), "\"><title>",
           xml_text(block.description), "</title><rect class=\"bytes\" x=\"", percent(block.first),
           "\" y=\"", top, "\" width=\"", percent(steps), "\" height=\"", height, "\"/>");
    if (height >= 14 && text_width(block.name) + 4 <= kLeastWidth * steps / steps_) {
      append(out_, "<text class=\"tick\" x=\"", percent(block.first + steps / 2.0), "\" y=\"",
             top + height / 2 + 4, "\">", xml_text(block.name), "</text>");
    }
    out_ += "</g>\n";
  }

  std::string& out_;
  const Diagram& diagram_;
  int steps_;
};

}  // namespace

double append_arena(std::string& out, const Diagram& diagram) {
  if (!diagram.lanes.empty()) return Chart(out, diagram).draw();
  if (diagram.without_lanes.empty()) return 0;
  append(out, R"(<text class="remark" y="14">)", diagram.without_lanes, "</text>");
  return kCaptionHeight;
}

}  // namespace plait::drawing
