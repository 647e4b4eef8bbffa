// Where everything in a diagram goes, in pixels from its top left corner.
//
// Text is monospaced, so its width is known without a font. Edges run straight down through rows
// and bend only in the gaps between them, so none passes through a box.
#pragma once

#include <string_view>
#include <vector>

#include "plait/runtime/drawing/diagram.h"

namespace plait::drawing {

inline constexpr double kHeadHeight = 24;
inline constexpr double kLineHeight = 15;
inline constexpr double kPadding = 9;

// Titles are a little larger than other text.
double title_width(std::string_view text);
double text_width(std::string_view text);

struct Point {
  double x = 0, y = 0;
};

struct Rectangle {
  double x = 0, y = 0, width = 0, height = 0;
};

struct Layout {
  struct Placed {
    Rectangle outline;
    // These two are from the outline's corner.
    std::vector<Rectangle> chips;
    double lines_top = 0;
  };

  double width = 0, height = 0;
  std::vector<Placed> boxes;
  std::vector<Rectangle> scopes;  // The frames of bodies.
  // By edge, points that descend. It is vertical at each. A far edge has none.
  std::vector<std::vector<Point>> paths;
};

Layout lay_out(const Diagram& diagram);

}  // namespace plait::drawing
