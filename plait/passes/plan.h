// A plan is what compiling gives: kernels in order, and the buffers between them. It holds for
// every value of the named dimensions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/loops/kernel.h"
#include "plait/passes/fuse.h"

namespace plait::passes {

struct Buffer {
  enum class Kind : uint8_t { kInput, kVariable, kConstant, kResult, kTemporary };

  Kind kind = Kind::kTemporary;
  TensorType type;
  std::string name;
  size_t position = 0;  // Among the graph's inputs or variables, or the plan's results.
  Tensor data;          // Of a constant.

  // A temporary starts where the highest of `below` ends, or takes over the memory of `reuses`.
  std::vector<int> below;
  int reuses = -1;
};

struct Step {
  int device = 0;
  GraphPtr region;
  std::optional<loops::Kernel> loops;  // Unless a library runs the region.
  std::vector<Dim> sizes;              // The values of the region's size symbols.
  std::vector<int> buffers;            // The region's inputs, then its outputs.
  size_t input_count = 0;
  Claim claim;
  std::string reason;  // Why its result is stored.

  std::span<const int> inputs() const { return std::span(buffers).first(input_count); }
  std::span<const int> outputs() const { return std::span(buffers).subspan(input_count); }
};

// An output of the graph, or the new value of an input or a variable.
struct Result {
  TensorType type;
  int target = -1;  // The buffer of what it updates.
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Result> results;  // The graph's outputs in order, then its updates.
  // The temporaries, each after all that lie below it or that it reuses.
  std::vector<int> arena;
  // What the kernels take for granted. It follows from the source graph's requirements.
  std::vector<Requirement> requirements;
  // Of every value with a named dimension, stored or not. Indices into one that is too large would
  // wrap.
  std::vector<TensorType> dynamic_types;
};

// Gives each group a step, with loops scheduled for its device, and each stored value a buffer.
Plan lower(const Graph& graph, const std::vector<Group>& groups, Targets targets);
// Reorders the steps, if that lowers the peak of live memory.
void schedule(Plan& plan);
// Lays the temporaries out in one arena, where those that are never live together may share memory.
void place(Plan& plan);

// The most memory that temporaries take at once, given each buffer's size.
double peak_bytes(const Plan& plan, std::span<const double> bytes);

// All the passes, in order. `ones` are as for `specialize`, which does not run without them. With
// PLAIT_VERIFY set, the verifier runs after each.
Plan compile(const Graph& graph, Targets targets,
             const std::optional<std::vector<Requirement>>& ones = std::vector<Requirement>());

}  // namespace plait::passes
