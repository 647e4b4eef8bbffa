// Turns the kernel of a dispatch into source code, in any of the languages that GPUs take.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plait/core/formula.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen::gpu {

// What a device has beyond 32- and 64-bit integers, `float32`, and atomics on 32-bit integers. Code
// does without whatever is missing, but for `float64` and 64-bit atomics.
struct Features {
  bool storage8 = false, storage16 = false;  // Loads and stores of that width.
  bool float64 = false;
  bool atomics64 = false;
  bool float_atomics = false;   // Adding `float32`.
  bool double_atomics = false;  // Adding `float64`.
  bool subgroups = false;       // Reductions over a subgroup.
  bool exact_division = false;
  bool subnormals = false;   // Its arithmetic keeps them.
  bool half_casts = false;   // From `float32` to 16-bit floats, rounding to even.
  bool usual_maths = false;  // `exp`, `log`, `tanh` and `erf` of `float32`, within Plait's bounds.
  // The driver ends a long loop in silence, so code checks that each has run its course.
  bool cuts_loops = false;
};

// Memory that a shader is given.
struct Binding {
  enum class Kind : uint8_t {
    kBuffer,   // One of the dispatch's.
    kFault,    // This launch's `FaultWords`, which start as zeros.
    kMailbox,  // The stream's `Mailbox`.
  };

  Kind kind = Kind::kBuffer;
  int buffer = -1;  // Among the kernel's.
  Formula bytes{};  // In the kernel's sizes. The shader may touch all of each 32-bit word in it.
  bool written = false;
};

// A number that the host works out for a shader.
struct Parameter {
  enum class Kind : uint8_t {
    kValue,
    kReciprocal,  // What divides a 31-bit number by `value`, with a product and a shift.
  };

  int64_t operator()(std::span<const int64_t> sizes) const;

  Kind kind = Kind::kValue;
  Formula value;
};

// A shader takes 64-bit words: the number of the dispatch's first workgroup, a tag that its reports
// carry, the place of each binding, and then each parameter.
struct Shader {
  static constexpr size_t kFirstGroup = 0, kTag = 1, kFirstPlace = 2;

  size_t word_count() const { return kFirstPlace + bindings.size() + parameters.size(); }

  std::string source;
  std::vector<Binding> bindings;
  std::vector<Parameter> parameters;
  int64_t group_bytes = 0;  // Of the memory that a workgroup's threads share.
  bool has_matrices = false;
};

struct ShaderOptions {
  Features features;
  // The shader serves all sizes that have as many bits as these, or fewer. It counts in 32 bits
  // wherever that is then safe, so few sizes give another source.
  std::span<const int64_t> sizes;
  bool aligned = false;  // Every buffer starts at a multiple of 16 bytes.
  // The driver goes through short branches that no thread takes, and through a loop once more after
  // its last turn. It makes their loads, unchecked, so those have to stay within their buffers.
  bool loads_when_idle = false;
};

}  // namespace plait::codegen::gpu
