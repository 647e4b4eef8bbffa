// A kernel is *rows*, which are the turns of its outer parallel loops, and what each of those does.
// That may hold long loops, as a sum or a softmax does, which the threads of a *team* can share.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "plait/codegen/gpu/nests.h"
#include "plait/codegen/gpu/schedule.h"

namespace plait::codegen::gpu {

struct Rows {
  // They refer to `kernel`. Any code before its parallel loop can be repeated by each thread.
  explicit Rows(const loops::Kernel& kernel);

  const loops::Kernel& kernel;
  loops::Block prologue;
  Nest nest;
};

// A loop whose turns any threads may take, in any order.
struct SharedLoop {
  Nest nest;
  // Each local from outside that it accumulates into, and how.
  std::vector<std::pair<loops::Register, loops::ScalarOp>> totals;
};
std::optional<SharedLoop> as_shared(const loops::Kernel& kernel, const loops::Instruction& loop);

// Gives the scratch and the private buffers of a kernel their memory in a dispatch.
class Scratch {
 public:
  // Each worker's own memory: small arrays in `role`, which is kPrivate or kGroup, and the others
  // in temporaries. With kOutput, they are all there.
  Scratch(const loops::Kernel& kernel, loops::Buffer::Role role, const Gpu& gpu);

  // The bytes of temporaries that a worker needs.
  const Dim& bytes() const { return bytes_; }
  void add_temporaries(loops::Method& method, const Dim& workers);
  // Gives `out`, which has added no buffers yet, each of them at the position that it has.
  void declare(GroupEmitter& out) const;
  // Has `block` use the memory of `worker`. If `interleaved`, the same element of neighbouring
  // workers is neighbouring.
  void place(loops::Block& block, const Dim& worker, bool interleaved) const;

 private:
  const loops::Kernel& kernel_;
  loops::Buffer::Role role_;
  std::map<int, int> temporaries_;  // By buffer: its position, if it is in one.
  Dim bytes_, workers_;
};

// Several neighbouring turns of a loop for each thread, so that their accesses become vectors.
struct Coarsening {
  // With a factor of 1 if `count` cannot be made a multiple.
  static Coarsening of(const Dim& count, int factor);

  // As a method's.
  Dim condition() const { return multiple ? 1 - *multiple % factor : Dim(1); }
  // Writes the size as a multiple, so that algebra finds which addresses are multiples too.
  void reveal_multiple(GroupEmitter& out, loops::Block& block) const;

  int factor = 1;
  std::optional<Dim> multiple{};  // A size that must be a multiple of it.
};

// How many elements are worth loading at once.
inline int vector_elements(DType dtype) { return std::min(16 / dtype.bytes(), 8); }

// A thread for each row, or for a few neighbouring ones. The last has no conditions.
Methods thread_methods(const Rows& rows, const Gpu& gpu);
// Teams for each row, at the sizes where that pays.
Methods team_methods(const Rows& rows, const Gpu& gpu);
// Some of those: for rows that are short enough to stay in registers.
void offer_held_rows(Methods& methods, const Rows& rows, const Gpu& gpu);

// If the code before the kernel's parallel loop must run only once, moves it to a kernel of its
// own, which is given back. Both gain an output, through which the first hands on what it found.
std::optional<loops::Kernel> split_prologue(loops::Kernel& kernel);

// Marks as parallel the serial loops that end a user's parallel one, if their turns are
// independent.
void deepen_nest(loops::Kernel& kernel);

// A user's kernel without the tests, such as checks of indices, whose outcome the sizes settle.
struct Assumed {
  loops::Kernel kernel;
  std::vector<Dim> conditions{};  // As a method's.
};
std::optional<Assumed> assume_usual_tests(const loops::Kernel& kernel);

// Leaves the kernel no functions. Recursion becomes a loop, with a stack in scratch.
void expand_calls(loops::Kernel& kernel);

}  // namespace plait::codegen::gpu
