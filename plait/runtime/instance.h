// An executable made ready for particular sizes.
//
// Bodies work in place, so within one run no buffer ever moves, however deep in loops it is used.
// The plan and its bodies therefore flatten into one list of instructions, whose operands a run
// looks up once, before it starts. A turn of a loop is its launches and a jump.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plait/runtime/executable.h"
#include "plait/runtime/footprint.h"

namespace plait {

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

// Any number of threads may run one at once.
class Instance {
 public:
  Instance(std::shared_ptr<const Executable> executable, const Sizes& sizes,
           std::vector<TensorType> result_types, Checks checks);

  const Executable& executable() const { return *executable_; }
  const Footprint& footprint() const { return footprint_; }
  const std::vector<TensorType>& result_types() const { return result_types_; }

  // Every tensor is contiguous and of the right type, and none that is written overlaps another.
  // Returns the bytes of the forced copies that it made.
  int64_t run(std::span<const Tensor> inputs, std::span<const VariableState> variables,
              std::span<const Tensor> results) const;

 private:
  class Assembler;
  class Run;

  // Some bytes of a tensor of the run, of a constant, or of the arena.
  struct Operand {
    passes::Buffer::Kind kind = passes::Buffer::Kind::kTemporary;
    size_t position = 0;
    std::byte* constant = nullptr;
    int64_t offset = 0, bytes = 0;
  };

  struct Instruction {
    enum class Kind : uint8_t {
      kLaunch,
      kPoison,      // Its operand.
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
    Ints sizes{};
    int64_t forced_bytes = 0;
  };

  std::shared_ptr<const Executable> executable_;
  Footprint footprint_;
  std::vector<TensorType> result_types_;
  Checks checks_;
  std::vector<Operand> operands_;
  std::vector<Instruction> instructions_;
  // A run's memory is the arena, then the conditions of its loops, and then the workspace.
  size_t workspace_offset_, workspace_bytes_ = 0;
};

}  // namespace plait
