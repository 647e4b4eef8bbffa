// A legible diagram as text in each format, and the parts that the SVG and the page share.
#pragma once

#include <string>
#include <string_view>

#include "plait/runtime/drawing/diagram.h"
#include "plait/runtime/drawing/layout.h"

namespace plait::drawing {

std::string write_dot(const Diagram& diagram);
std::string write_svg(const Diagram& diagram, const Layout& layout);
std::string write_page(const Diagram& diagram, const Layout& layout);

// Every rule is for what lies within the class "plait-drawing".
std::string svg_style();
// The class that gives a device's colours.
std::string device_class(int device);

// Each of these appends elements of SVG.

// With `tooltips`, each box has its facts as one.
void append_graph(std::string& out, const Diagram& diagram, const Layout& layout, bool tooltips);
// One line, `kLegendHeight` tall. Gives its width.
inline constexpr double kLegendHeight = 20;
double append_legend(std::string& out, const Diagram& diagram);
// Fills the width of the `svg` element around it, whatever that is. Gives its height.
double append_arena(std::string& out, const Diagram& diagram);

std::string_view page_style();
std::string_view page_script();

}  // namespace plait::drawing
