// A plan is what compiling gives: steps in order, the values that they store, and the memory that
// holds those. It is right for every size of the named dimensions.
//
// A value is made once and never changes. A buffer holds one value at a time: a step that works in
// place makes a new value in the buffer of an old one, which nothing may read after that.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/codegen/tiles/templates.h"
#include "plait/graph/loops/kernel.h"
#include "plait/graph/op.h"
#include "plait/passes/fuse.h"
#include "plait/passes/passes.h"

namespace plait::passes {

// The memory of a body's input that none of its kernels touches.
inline constexpr int kAnywhere = -1;

struct Buffer {
  enum class Kind : uint8_t { kInput, kVariable, kConstant, kResult, kTemporary };

  Kind kind = Kind::kTemporary;
  Dim bytes;
  size_t position = 0;   // Among the graph's inputs or variables, or the plan's results.
  Tensor data{};         // Of a constant.
  bool written = false;  // An input or a variable that steps overwrite.
  // A temporary starts where the highest of these ends.
  std::vector<int> below{};
  // A temporary that lives across a cut between segments. It has memory of its own, in no arena.
  bool held = false;
  int memory = kHost;
};

struct Stored {
  TensorType type;
  std::string name;  // May be empty.
  int buffer = -1;
  // No step makes it: it is in an input, a variable or a constant from the start, or is blank.
  bool given = false;
};

struct Plan;

struct Step {
  // Part of a buffer, in bytes.
  struct Window {
    Dim offset, bytes;
  };

  bool is_kernel() const { return control == Control::kNone && !transfers; }
  bool is_library() const { return claim.kind == Claim::Kind::kLibrary; }

  // A kernel or a transfer, unless this is set. Then the first inputs are the op's own (a count or
  // a condition), and the rest are the inputs of each of `bodies`, which work on them in place. The
  // outputs are the results of the branch that is taken, if any, and then the new values of the
  // inputs written. The first body of a `kWhile` has one result, which is the condition and no
  // output.
  Control control = Control::kNone;
  std::vector<Plan> bodies;
  // The temporaries in which the bodies have their arenas, one for each memory. Their `bytes` are
  // only typical: at given sizes each is as large as the largest of its arenas. Bodies that measure
  // need none.
  std::vector<int> arenas{};
  // Its one output is a copy of its one input, to or from the host, which `device` makes.
  bool transfers = false;

  int device = 0;
  GraphPtr region{};                     // Of a kernel. Its last node makes the outputs.
  std::optional<loops::Kernel> loops{};  // Unless a library runs it, and is not backed.
  // If a template runs it: the node of the region that it is for. Scheduling then replaces `loops`,
  // which until then say what it reads and writes.
  std::optional<int> anchor{};
  std::optional<codegen::Packing> packing{};  // Of a scheduled template's weights.
  std::vector<Dim> sizes{};                   // The values of the region's size symbols.
  Dim turns = 1;                              // Of a kernel's domain. With 0 it is not launched.
  Claim claim{};

  // Values. A kernel is launched with their buffers, in this order.
  std::vector<int> inputs{}, outputs{};
  // For each output, the value whose buffer it takes over, or -1. That value need not be an input.
  // The output starts with its contents, and the step may leave any part of them as it is.
  std::vector<int> overwrites{};
  // If set, the kernel's own result is this part of the step's one output.
  std::optional<Window> window{};

  // If set, this size is the step's one output, an `int64` that the host reads. Every step that
  // needs the size comes later.
  std::optional<Dim> measures{};
  Provenance provenance{};  // Of the node that makes the outputs.
  std::string reason{};     // Why its result is stored.
  std::string placed{};     // As `Placement::why`.
  std::string in_words{};   // Of a kernel that touches single bits: `Slicing::outcome`.
  bool forced = false;      // It is a copy that a write forces, and `reason` says how.
  bool speaks = false;      // As `Node::speaks`.
  bool own_loops = false;   // Its op wrote the loops, which reach what it overwrites as an output.
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Stored> values;
  std::vector<Step> steps;
  // Values: the graph's outputs in order, each in a buffer of kind `kResult` that is its alone.
  std::vector<int> results;
  // Values: what each written input and variable must hold at the end.
  std::vector<int> updates;
  // The temporary buffers that are not held, each after all that lie below it. Each memory has an
  // arena of its own, and none lies on a buffer of another.
  std::vector<int> arena;
  int64_t typical_arena_bytes = 0;
  bool shares_memory = true;  // Temporaries that are never live together may overlap.

  // What the kernels take for granted, those of bodies too. It follows from the source graph's
  // requirements. One that a body has of a size from data is that body's alone.
  std::vector<Requirement> requirements;
  bool checks_itself = false;  // It is a body with such a requirement.
  // Of every value with a named dimension, stored or not. Indices into one that is too large would
  // wrap.
  std::vector<TensorType> dynamic_types;
};

inline const Buffer& result_buffer(const Plan& plan, size_t position) {
  return plan.buffers[plan.values[plan.results[position]].buffer];
}

// The named dimensions that must be known before `step` runs, each once: those of its kernel, of
// the buffers that it touches and of its bodies, but for the ones that those bodies find
// themselves.
std::vector<Dim> sizes_needed(const Plan& plan, const Step& step);

// Reorders the steps, if that lowers the peak of live memory. Every reader of a value stays before
// the step that overwrites it, a size is measured before it is needed, and steps of one sequence
// keep their order. Work on other memories comes early and downloads late, so that the host and the
// devices work at once.
void schedule(Plan& plan);

// Whether some step measures a size, or some body checks one, at any depth.
bool is_segmented(const Plan& plan);
bool has_segmented_body(const Step& step);
// The host cuts a plan after each step that measures, and on both sides of one whose bodies are
// segmented.
// Gives the position at which each segment ends. The last segment may have no steps.
std::vector<size_t> segment_ends(const Plan& plan);

// Lays the temporaries out in one arena for each segment. With `share`, those that are never live
// together may take the same memory.
void place(Plan& plan, bool share = true);

// Where the temporaries are, at some sizes.
struct Arena {
  // Makes the arena of `memory` reach at least to `end`.
  void raise(int memory, int64_t end);
  int64_t height(int memory) const {
    return std::cmp_less(memory, heights.size()) ? heights[memory] : 0;
  }

  std::vector<int64_t> offsets;  // By buffer. Multiples of `kAlignment`, as are the heights.
  int64_t bytes = 0;             // In all memories.
  Ints heights{};                // By memory, up to the last that has any.
};

// Where the next buffer may start. Throws if that overflows.
int64_t aligned_end(int64_t offset, int64_t bytes);

// For a plan of one segment. Follows `below`, given each buffer's size. No one layout is tight at
// all sizes, so where that wastes memory this packs again, and checks the result. Throws if the
// arena's size overflows.
Arena arena_at(const Plan& plan, std::span<const int64_t> bytes);

// The memory that temporaries take during each step, given each buffer's size. A buffer is live
// from the first step that touches it to the last.
std::vector<double> live_bytes(const Plan& plan, std::span<const double> bytes);

// Fails a check unless every read finds the value that it is meant to, at any sizes: between steps,
// within each kernel that works in place, and in the arenas; and unless each size is measured
// before it is needed, and each kernel touches only its device's memory. With no `targets` that is
// the host's. Bodies are checked as plans of their own. Kernels must still be portable. It shares
// no logic with the passes that it checks.
void check_plan(const Plan& plan, Targets targets = {});
// The same for the offsets of one arena.
void check_arena(const Plan& plan, std::span<const int64_t> bytes, const Arena& arena);

struct CompileOptions {
  // As for `specialize`, which does not run without them.
  std::optional<std::vector<Requirement>> ones = std::vector<Requirement>();
  // Without this, only the graph's own writes work in place, and no temporaries share memory.
  bool reuse_memory = true;
  // Refuses a graph in which an op that writes forces a copy.
  bool require_inplace = false;
};

// All the passes, in order. With PLAIT_VERIFY set, the verifier runs after each.
Plan compile(const Graph& graph, Targets targets, const CompileOptions& options = {});

}  // namespace plait::passes
