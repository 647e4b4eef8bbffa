// Types, tensors and reports, as text for people and as JSON for scripts.
#pragma once

#include <string>

#include "plait/formats/json.h"
#include "plait/runtime/explanation.h"

namespace plait::tool {

// Names come from files, so one that could be misread, or could drive a terminal, is quoted.
std::string printable(const std::string& name);

// A line with the type and the range, and then the elements, with the middle of long axes left out.
std::string describe(const Tensor& tensor);

// An extent is a number, or if it is dynamic, a string.
Json to_json(const Shape& shape);
// "dtype" and "shape".
Json::Members members_of(const TensorType& type);
// The type, the range and, for a small tensor, the elements.
Json to_json(const Tensor& tensor);
Json to_json(const Report& report);
Json to_json(const Explanation& explanation);

}  // namespace plait::tool
