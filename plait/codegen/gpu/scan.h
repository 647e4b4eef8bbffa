// Running totals, in two dispatches. The first finds the total of each part. In the second, each
// team combines the totals before its own, and goes on from there.
#pragma once

#include <functional>

#include "plait/codegen/gpu/procedures.h"

namespace plait::codegen::gpu {

struct Scan {
  EqualLines lines;
  loops::ScalarOp op;  // Add or mul.
  DType dtype;         // Of the totals, at least 32 bits wide.
  std::function<loops::Register(TemplateEmitter&, const Dim& line, const Dim& place)> load;
  // It is given the totals without the element and with it, and may overwrite that element.
  std::function<void(TemplateEmitter&, const Dim& line, const Dim& place, loops::Register before,
                     loops::Register after)>
      store;
  bool in_order = false;  // One thread takes each line whole.
};

void add_scan(loops::Method& method, const Frame& frame, const Scan& scan, int team);

}  // namespace plait::codegen::gpu
