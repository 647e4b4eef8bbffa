// What the bindings of graphs and of control flow share.
#pragma once

#include <cstddef>
#include <vector>

#include "plait/graph/graph.h"
#include "python/bindings/conversions.h"

namespace plait::python {

// `plait.Graph`: a program's main graph, or a body.
struct GraphHandle {
  Body graph;
  GraphPtr main{};  // The same graph if it is a main one, which alone can be opened.
  std::vector<Tensor> captures{};
};

// On leaving, closes the graphs that Python code has opened since and left open. Every call from
// within a scope back into Python needs one, since scopes must end in the reverse order.
class ScopeFence {
 public:
  ScopeFence();
  ScopeFence(const ScopeFence&) = delete;
  ScopeFence& operator=(const ScopeFence&) = delete;
  ~ScopeFence();

 private:
  size_t depth_;
  size_t outer_floor_;
};

void bind_control(nb::module_& module);
void bind_masks(nb::module_& module);
void bind_quantization(nb::module_& module);

}  // namespace plait::python
