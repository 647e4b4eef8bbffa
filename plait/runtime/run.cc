// Runs an instance's instructions.
#include <algorithm>
#include <array>
#include <cstring>

#include "plait/runtime/guard.h"
#include "plait/runtime/instance.h"
#include "plait/runtime/interruption.h"

namespace plait {

class Instance::Run {
 public:
  Run(const Instance& instance, const PlaitBufferView* views, std::byte* workspace)
      : instance_(instance), views_(views), workspace_(workspace) {}

  // Returns the bytes of the forced copies.
  int64_t execute_all() {
    execute(0, instance_.instructions_.size());
    wait();
    return copied_bytes_;
  }

 private:
  void execute(size_t next, size_t end) {
    while (next < end) {
      const Instruction& instruction = instance_.instructions_[next++];
      switch (instruction.kind) {
        case Instruction::Kind::kLaunch:
          launch(instruction);
          break;
        case Instruction::Kind::kPoison:
          wait();
          std::fill_n(address_of(views_[instruction.first_operand]),
                      instance_.operands_[instruction.first_operand].bytes, kPoison);
          break;
        case Instruction::Kind::kRepeat:
          for (auto left = read<int64_t>(instruction); left > 0 && next < instruction.target;
               --left) {
            execute(next, instruction.target);
            interruption_.note_turn();
          }
          next = instruction.target;
          break;
        case Instruction::Kind::kJumpUnless:
          if (read<uint8_t>(instruction) == 0) next = instruction.target;
          break;
        case Instruction::Kind::kJump:
          if (instruction.target < next) interruption_.note_turn();
          next = instruction.target;
          break;
      }
    }
  }

  // Until the host may touch what has been launched.
  void wait() {
    if (busy_ != nullptr) busy_->synchronize();
    busy_ = nullptr;
  }

  template <typename T>
  T read(const Instruction& instruction) {
    wait();
    T value;
    std::memcpy(&value, address_of(views_[instruction.first_operand]), sizeof(value));
    return value;
  }

  void launch(const Instruction& instruction) {
    if (busy_ != instruction.device) wait();
    busy_ = instruction.device;
    copied_bytes_ += instruction.forced_bytes;
    if (instance_.checks_.guard) [[unlikely]]
      return launch_guarded(instruction);
    launch_on(instruction, views_ + instruction.first_operand, workspace_);
  }

  void launch_on(const Instruction& instruction, const PlaitBufferView* buffers,
                 std::byte* workspace) const {
    loops::FaultRecord fault;
    instruction.kernel->launch({sizeof(PlaitLaunch),
                                nullptr,
                                buffers,
                                instruction.operand_count,
                                instruction.sizes.data(),
                                instruction.sizes.size(),
                                {workspace, 0, 0},
                                &fault.raised});
    if (fault.raised == 0) return;
    const NodeSummary& node = nodes(instruction).at(fault.site);
    if (const OpDef::FaultRule& rule = node.op->fault_rule())
      fail(ErrorKind::kValue, node.describe(), ": ", rule(fault.index, fault.extent));
    // An index within the axis faults only as the start of a slice.
    const bool within = fault.index >= -fault.extent && fault.index < fault.extent;
    fail(ErrorKind::kIndex, node.describe(), ": index ", fault.index,
         within ? " starts a slice that overruns" : " is out of range for", " an axis of extent ",
         fault.extent);
  }

  [[gnu::noinline]] void launch_guarded(const Instruction& instruction) {
    const passes::Step& step = *instruction.step;
    GuardedLaunch guarded(instruction.kernel->workspace_bytes());
    for (size_t i = 0; i < instruction.operand_count; ++i) {
      const PlaitBufferView& view = views_[instruction.first_operand + i];
      const int64_t bytes = instance_.operands_[instruction.first_operand + i].bytes;
      if (i < step.inputs.size()) {
        guarded.add_input(view, bytes);
      } else {
        guarded.add_output(view, bytes, step.overwrites.at(i - step.inputs.size()) >= 0);
      }
    }
    launch_on(instruction, guarded.views().data(), guarded.workspace());
    wait();
    if (const std::optional<std::string> misdeed = guarded.finish()) {
      fail(ErrorKind::kDevice, nodes(instruction).back().describe(), ": its kernel on ",
           instance_.executable().target(step).name, ' ', *misdeed);
    }
  }

  const std::vector<NodeSummary>& nodes(const Instruction& instruction) const {
    return instance_.executable().kernel(*instruction.step).nodes;
  }

  const Instance& instance_;
  const PlaitBufferView* views_;  // By operand.
  std::byte* workspace_;
  const Device* busy_ = nullptr;
  int64_t copied_bytes_ = 0;
  Interruption interruption_;
};

int64_t Instance::run(std::span<const Tensor> inputs, std::span<const VariableState> variables,
                      std::span<const Tensor> results) const {
  using Kind = passes::Buffer::Kind;
  // Each run takes its own arena, from a pool that keeps it warm, so runs need not take turns.
  const size_t bytes = workspace_offset_ + workspace_bytes_;
  const std::shared_ptr<Storage> memory =
      bytes == 0 ? nullptr : executable_->targets().front().device->allocate(bytes);
  std::byte* base = bytes == 0 ? nullptr : memory->data();
  if (checks_.poison) {
    std::fill_n(base, bytes, kPoison);
    for (const Tensor& result : results)
      std::fill_n(result.raw_data(), result.nbytes().value(), kPoison);
  }

  const auto view_of = [&](const Operand& operand) -> PlaitBufferView {
    const auto offset = static_cast<uint64_t>(operand.offset);
    switch (operand.kind) {
      case Kind::kInput:
        return {inputs[operand.position].raw_data(), offset, 0};
      case Kind::kVariable:
        return {variables[operand.position].data.raw_data(), offset,
                variables[operand.position].version};
      case Kind::kConstant:
        return {operand.constant, offset, 0};
      case Kind::kResult:
        return {results[operand.position].raw_data(), offset, 0};
      default:
        return {base, offset, 0};
    }
  };
  std::array<PlaitBufferView, 32> few;
  std::vector<PlaitBufferView> many(operands_.size() > few.size() ? operands_.size() : 0);
  PlaitBufferView* views = many.empty() ? few.data() : many.data();
  std::ranges::transform(operands_, views, view_of);
  return Run(*this, views, base + workspace_offset_).execute_all();
}

}  // namespace plait
