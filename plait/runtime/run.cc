// Runs a routine's instructions.
#include <algorithm>
#include <array>
#include <cstring>

#include "plait/runtime/guard.h"
#include "plait/runtime/routine.h"

namespace plait {

Allocation RunState::allocate(size_t bytes) {
  Allocation allocation;
  if (bytes <= scratch_.size() - stack_bytes) {
    allocation.data = scratch_.data() + stack_bytes;
    stack_bytes += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  } else {
    // Each run takes its own, from a pool that keeps it warm, so runs need not take turns.
    allocation.storage = executable.targets().front().device->allocate(bytes);
    allocation.data = allocation.storage->data();
  }
  if (checks.poison) std::fill_n(allocation.data, bytes, kPoison);
  return allocation;
}

void RunState::provide_result(size_t position, const TensorType& type) {
  Tensor& result = results[position];
  if (!result.defined()) result = Tensor::empty(type);
  if (checks.poison) std::fill_n(result.raw_data(), result.nbytes().value(), kPoison);
}

PlaitBufferView RunState::view_of(const Location& location, std::byte* arena) const {
  const auto offset = static_cast<uint64_t>(location.offset);
  switch (location.kind) {
    case Location::Kind::kInput:
      return {inputs.empty() ? input_addresses[location.position]
                             : inputs[location.position].raw_data(),
              offset, 0};
    case Location::Kind::kVariable:
      return {variables[location.position].data.raw_data(), offset,
              variables[location.position].version};
    case Location::Kind::kConstant:
      return {location.constant, offset, 0};
    case Location::Kind::kResult:
      return {results[location.position].raw_data(), offset, 0};
    case Location::Kind::kHeld:
      return {held[location.position].data, offset, 0};
    default:
      return {arena, offset, 0};
  }
}

class Routine::Run {
 public:
  Run(const Routine& routine, RunState& state, const PlaitBufferView* views, std::byte* workspace)
      : routine_(routine), state_(state), views_(views), workspace_(workspace) {}

  void execute(size_t next, size_t end) {
    while (next < end) {
      const Instruction& instruction = routine_.instructions_[next++];
      switch (instruction.kind) {
        case Instruction::Kind::kLaunch:
          launch(instruction);
          break;
        case Instruction::Kind::kPoison:
          state_.wait();
          std::fill_n(address_of(views_[instruction.first_operand]),
                      routine_.operands_[instruction.first_operand].bytes, kPoison);
          break;
        case Instruction::Kind::kMeasure:
          state_.measured = read<int64_t>(instruction);
          break;
        case Instruction::Kind::kRepeat:
          for (auto left = read<int64_t>(instruction); left > 0 && next < instruction.target;
               --left) {
            execute(next, instruction.target);
            state_.interruption.note_turn();
          }
          next = instruction.target;
          break;
        case Instruction::Kind::kJumpUnless:
          if (read<uint8_t>(instruction) == 0) next = instruction.target;
          break;
        case Instruction::Kind::kJump:
          if (instruction.target < next) state_.interruption.note_turn();
          next = instruction.target;
          break;
      }
    }
  }

 private:
  template <typename T>
  T read(const Instruction& instruction) {
    state_.wait();
    T value;
    std::memcpy(&value, address_of(views_[instruction.first_operand]), sizeof(value));
    return value;
  }

  void launch(const Instruction& instruction) {
    if (state_.busy != instruction.device) state_.wait();
    state_.busy = instruction.device;
    state_.copied_bytes += instruction.forced_bytes;
    if (state_.checks.guard) [[unlikely]]
      return launch_guarded(instruction);
    launch_on(instruction, views_ + instruction.first_operand, workspace_);
  }

  void launch_on(const Instruction& instruction, const PlaitBufferView* buffers,
                 std::byte* workspace) const {
    loops::FaultRecord fault;
    const PlaitLaunch launch{.struct_size = sizeof(PlaitLaunch),
                             .buffers = buffers,
                             .buffer_count = instruction.operand_count,
                             .sizes = routine_.kernel_sizes_.data() + instruction.first_size,
                             .size_count = instruction.step->sizes.size(),
                             .workspace = {workspace, 0, 0},
                             .fault = &fault.raised};
    if (instruction.user_code == nullptr) {
      instruction.kernel->launch(launch);
    } else {
      if (!state_.signals) state_.signals.emplace(state_.interruption);
      state_.signals->attend(*instruction.user_code, *instruction.device, *instruction.kernel,
                             launch);
      state_.busy = nullptr;
    }
    if (fault.raised == 0) return;
    const NodeSummary& node = nodes(instruction).at(fault.site);
    if (const OpDef::FaultRule& rule = node.op->fault_rule())
      fail(node.op->fault_kind(), node.describe(), ": ", rule(fault.index, fault.extent));
    // An index within the axis faults only as the start of a slice.
    const bool within = fault.index >= -fault.extent && fault.index < fault.extent;
    fail(ErrorKind::kIndex, node.describe(), ": index ", fault.index,
         fault.index == INT64_MAX ? " or more" : "",
         within ? " starts a slice that overruns" : " is out of range for", " an axis of extent ",
         fault.extent);
  }

  [[gnu::noinline]] void launch_guarded(const Instruction& instruction) {
    const passes::Step& step = *instruction.step;
    GuardedLaunch guarded(instruction.kernel->workspace_bytes());
    for (size_t i = 0; i < instruction.operand_count; ++i) {
      const PlaitBufferView& view = views_[instruction.first_operand + i];
      const int64_t bytes = routine_.operands_[instruction.first_operand + i].bytes;
      if (i < step.inputs.size()) {
        guarded.add_input(view, bytes);
      } else {
        guarded.add_output(view, bytes, step.overwrites.at(i - step.inputs.size()) >= 0);
      }
    }
    launch_on(instruction, guarded.views().data(), guarded.workspace());
    state_.wait();
    if (const std::optional<std::string> misdeed = guarded.finish()) {
      fail(ErrorKind::kDevice, nodes(instruction).back().describe(), ": its kernel on ",
           state_.executable.target(step).name, ' ', *misdeed);
    }
  }

  const std::vector<NodeSummary>& nodes(const Instruction& instruction) const {
    return state_.executable.kernel(*instruction.step).nodes;
  }

  const Routine& routine_;
  RunState& state_;
  const PlaitBufferView* views_;  // By operand.
  std::byte* workspace_;
};

void Routine::run(RunState& state) const {
  const size_t stack_bytes = state.stack_bytes;
  const Allocation memory = state.allocate(workspace_offset_ + workspace_bytes_);
  std::array<PlaitBufferView, 32> few;
  std::vector<PlaitBufferView> many(operands_.size() > few.size() ? operands_.size() : 0);
  PlaitBufferView* views = many.empty() ? few.data() : many.data();
  for (size_t i = 0; i < operands_.size(); ++i) views[i] = state.view_of(operands_[i], memory.data);
  Run(*this, state, views, memory.data + workspace_offset_).execute(0, instructions_.size());
  state.wait();
  state.stack_bytes = stack_bytes;
}

}  // namespace plait
