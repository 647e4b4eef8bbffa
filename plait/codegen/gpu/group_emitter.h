// Writes the kernel of one dispatch.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen::gpu {

namespace internal {
// So that the kernel exists before the emitter that refers to it.
struct KernelHolder {
  loops::Kernel made;
};
}  // namespace internal

// Code is written for one thread, in scalars. Later, loads and stores of neighbouring elements in
// one block become vectors, where the first's index is provably a multiple of their number.
class GroupEmitter : private internal::KernelHolder, public loops::BlockEmitter {
 public:
  using Register = loops::Register;

  // The kernel starts with the inputs, outputs and sizes of `whole`, at the same positions. Its
  // registers are numbered after those of `whole`, so it may take over any of that code.
  GroupEmitter(const loops::Kernel& whole, int threads);
  // One with no buffers or sizes yet, whose code is then the same wherever it is used.
  explicit GroupEmitter(int threads) : GroupEmitter(loops::Kernel(), threads) {}

  // Sets how many workgroups there are, in the kernel's sizes. Gives the number of this one.
  Dim groups(const Dim& count);
  const Dim& thread() const { return made.workgroup.value().thread; }
  int threads() const { return made.workgroup.value().threads; }
  // It has `subgroup`, `subgroups` and `lane` from here on.
  const loops::Workgroup& with_subgroups();

  // One more size, which the host works out from those of the whole launch.
  Dim size(const Dim& value);
  // These give a buffer, the same each time. `position` is among those of the whole launch, or from
  // `add_temporary`.
  int input(int position, DType dtype, const Dim& elements);
  int output(int position, DType dtype, const Dim& elements);
  int group_array(DType dtype, int64_t elements);
  int private_array(DType dtype, int64_t elements);

  // A new variable, which lies in [0, extent). Long expressions are best given one.
  Dim bind(Register value, const Dim& extent);
  Dim bind(const Dim& value, const Dim& extent) { return bind(index(value), extent); }
  void when(Register condition, const std::function<void()>& body);
  // For each of `begin`, `begin + step`... below `end`, all of which lie in [0, extent).
  void loop(const Dim& begin, const Dim& end, const Dim& extent, int64_t step,
            const std::function<void(const Dim&)>& body);
  void loop(const Dim& extent, const std::function<void(const Dim&)>& body) {
    loop(0, extent, extent, 1, body);
  }
  void append(loops::Block block);

  // For the workgroup's own memory, or for all.
  void barrier();
  void full_barrier();
  Register reduce_group(loops::ScalarOp op, Register value);

  // The kernel's body is what `body` emits. Nothing may be emitted afterwards.
  loops::Dispatch finish(const std::function<void()>& body);

 private:
  Dim new_variable(const Dim& extent);

  std::vector<int> positions_;
  std::vector<Dim> sizes_;
};

void name_subgroups(loops::Workgroup& group);

// How many inputs and outputs a launch of `whole` has.
int operand_count(const loops::Kernel& whole);
// Gives the position of a new temporary.
int add_temporary(loops::Method& method, const loops::Kernel& whole, const Dim& bytes);

}  // namespace plait::codegen::gpu
