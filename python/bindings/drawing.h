// What the bindings of `Ir` and `Session` share, for python/plait/_drawing.py to call.
#pragma once

#include "plait/runtime/drawing/drawing.h"
#include "python/bindings/conversions.h"

namespace plait::python {

inline DrawingOptions to_drawing_options(nb::handle format, nb::handle title,
                                         nb::handle max_boxes) {
  return {drawing_format_named(to_text(format, "draw: format")), to_text(title, "draw: title"),
          to_integer(max_boxes, "draw: max_boxes")};
}

}  // namespace plait::python
