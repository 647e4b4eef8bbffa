// What the other bindings need from those of `plait.lang`.
//
// A field's tensor is *lasting*: where a graph would copy other data into a constant, it takes a
// lasting tensor as a variable, and only once.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "plait/graph/graph.h"
#include "plait/graph/lang/code.h"
#include "python/bindings/conversions.h"

namespace plait::python {

struct CodeHandle {
  lang::CodePtr code;
  int seed = code->seed;  // It is known even once the draws have become arithmetic.
};

// A number for a kernel's scalar of `dtype`. Integers of any size wrap.
Scalar to_scalar(nb::handle number, DType dtype);

// The `GraphScope::Capture` of a graph that Python has opened.
Tensor capture_data(const Tensor& data);
// What `graph`, which may be gone, calls the variable for `data`. Nothing unless that is lasting.
std::optional<std::string> variable_name(const Tensor& data,
                                         const std::weak_ptr<const Graph>& graph = {});
// The storage that a lasting tensor was made from. For any other tensor, its own.
const std::shared_ptr<Storage>& underlying_storage(const Tensor& data);

void bind_code(nb::module_& module);
void bind_launcher(nb::module_& module);
void bind_lasting(nb::module_& module);
void bind_levels(nb::module_& module);

}  // namespace plait::python
