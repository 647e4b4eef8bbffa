// Steps made ready for particular sizes, with no wait for a size among them.
//
// Bodies work in place, so while these steps run no buffer ever moves, however deep in loops it is
// used. The steps and their bodies therefore flatten into one list of instructions, whose operands
// are looked up once, before the first. A turn of a loop is its launches and a jump.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "plait/runtime/executable.h"
#include "plait/runtime/footprint.h"
#include "plait/runtime/interruption.h"
#include "plait/runtime/signals.h"

namespace plait {

class Profiler;

struct VariableState {
  Tensor data;
  // As `PlaitBufferView::version`: 0 if runs write the data, which otherwise never changes.
  uint64_t version = 0;
};

// Checks that cost time, as in `SessionOptions`.
struct Checks {
  bool poison = false;
  bool guard = false;
};

// Some bytes of a run's memory.
struct Location {
  enum class Kind : uint8_t { kInput, kVariable, kConstant, kResult, kArena, kHeld };

  // The start of a buffer of the outermost plan, with temporaries in the arena.
  static Location of(const passes::Buffer& buffer);

  Kind kind = Kind::kArena;
  size_t position = 0;
  std::byte* constant = nullptr;
  int64_t offset = 0, bytes = 0;
  int memory = passes::kHost;
};

// Memory that a run takes for a while.
struct Allocation {
  std::byte* data = nullptr;
  std::shared_ptr<Storage> storage{};  // Null if the run's own stack holds it.
};

// What the routines of one run share. It lives on the stack, and serves small allocations from
// there, so that a small graph runs without the heap.
class RunState {
 public:
  // `scratch_` is left uninitialised on purpose.
  RunState(const Executable& executable, Checks checks,  // NOLINT(*-member-init)
           std::span<const Tensor> inputs, std::span<const VariableState> variables,
           std::span<Tensor> results)
      : executable(executable),
        checks(checks),
        inputs(inputs),
        variables(variables),
        results(results) {}

  Allocation allocate(size_t bytes, int memory = passes::kHost);
  // Gives the result at `position` memory if it has none.
  void provide_result(size_t position, const TensorType& type);
  PlaitBufferView view_of(const Location& location, std::byte* arena) const;
  // Until the host may touch what has been launched in its own memory.
  void wait() {
    if (busy != nullptr) busy->synchronize();
    busy = nullptr;
  }

  const Executable& executable;
  Checks checks;
  std::span<const Tensor> inputs;
  std::span<const VariableState> variables;
  std::span<Tensor> results;
  std::span<std::byte* const> input_addresses;  // These serve if there are no `inputs`.
  std::span<Allocation> held;
  // Setting this back frees what has been allocated on the stack since.
  size_t stack_bytes = 0;

  const Device* busy = nullptr;  // One that works in the host's memory.
  int64_t copied_bytes = 0, transferred_bytes = 0;
  int64_t measured = 0;  // By the latest step that measures.
  Profiler* profiler = nullptr;
  Interruption interruption;
  std::optional<Signals> signals;  // From the first kernel that a user wrote.

 private:
  alignas(kAlignment) std::array<std::byte, 16 << 10> scratch_;
};

// Any number of threads may run one at once.
class Routine {
 public:
  // Some steps of a plan, and their memory.
  struct Source {
    const passes::Plan& plan;
    std::span<const passes::Step> steps;
    std::function<Location(int buffer)> locate;
    std::span<const std::vector<Footprint>> bodies;  // By step.
    const passes::Arena& arena;
  };

  // These replace what it held. `sizes` are as `Executable::size_names`.
  void assemble(const Executable& executable, const Source& source, std::span<const int64_t> sizes,
                Checks checks);
  // All of a plan that measures nothing.
  void assemble(const Executable& executable, const Footprint& footprint,
                std::span<const int64_t> sizes, Checks checks);

  // Returns when the devices are done.
  void run(RunState& state) const;
  // Each step, at any depth, that copies because a write forces it to, with the bytes.
  std::vector<std::pair<const passes::Step*, int64_t>> forced_copies() const;
  // The same of those that transfer.
  std::vector<std::pair<const passes::Step*, int64_t>> transfers() const;
  // Each step that is launched, with its `PreparedKernel::method`.
  std::vector<std::pair<const passes::Step*, std::string>> methods() const;

 private:
  class Assembler;
  class Run;

  struct Instruction {
    enum class Kind : uint8_t {
      kLaunch,
      kTransfer,    // Its first operand to its second.
      kPoison,      // Its operand.
      kMeasure,     // Its operand.
      kRepeat,      // The instructions up to `target`, as often as its operand says.
      kJumpUnless,  // Its operand is true.
      kJump,
    };

    Kind kind;
    size_t first_operand = 0, operand_count = 0;
    size_t target = 0;
    // The rest is for a launch.
    const passes::Step* step = nullptr;
    const Device* device = nullptr;
    std::unique_ptr<PreparedKernel> kernel{};
    size_t first_size = 0;
    int64_t forced_bytes = 0;
    const lang::Code* user_code = nullptr;
    const Executable::Kernel* compiled = nullptr;
    int memory = passes::kHost;
  };

  // What it takes of one memory: the arena, then the conditions of its loops, and then the
  // workspace.
  struct Room {
    size_t workspace_offset = 0, workspace_bytes = 0;
  };

  void run_on_devices(RunState& state) const;

  std::vector<Location> operands_;
  std::vector<int64_t> kernel_sizes_;
  std::vector<Instruction> instructions_;
  Room host_room_;
  std::vector<Room> device_rooms_;  // By memory, from 1 up. Empty if the host's is the only one.
};

}  // namespace plait
