// Runs a routine's instructions.
#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <ranges>
#include <utility>

#include "plait/runtime/guard.h"
#include "plait/runtime/profiler.h"
#include "plait/runtime/routine.h"
#include "plait/runtime/streams.h"

namespace plait {
namespace {

// Of an arena, the end of each by its start. They may overlap.
using Stretches = std::map<size_t, size_t>;

// An arena that is too large for one allocation becomes several, each of which holds whole buffers.
// Buffers that were to take turns in the same bytes may then have their own.
Stretches gather(const Stretches& buffers, size_t most_bytes) {
  Stretches pieces;
  for (const auto& [start, end] : buffers) {
    const bool fits = !pieces.empty() && end - pieces.rbegin()->first <= most_bytes;
    size_t& reach = fits ? pieces.rbegin()->second : pieces[start];
    reach = std::max(reach, end);
  }
  return pieces;
}

}  // namespace

Allocation RunState::allocate(size_t bytes, int memory) {
  Allocation allocation;
  if (memory == passes::kHost && bytes <= scratch_.size() - stack_bytes) {
    allocation.data = scratch_.data() + stack_bytes;
    stack_bytes += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  } else {
    // Each run takes its own, from a pool that keeps it warm, so runs need not take turns.
    allocation.storage = executable.memory(memory).allocate(bytes);
    allocation.data = allocation.storage->data();
  }
  if (checks.poison) {
    executable.memory(memory).fill(allocation.data, bytes, kPoison);
    executable.memory(memory).wait();
  }
  return allocation;
}

void RunState::provide_result(size_t position, const TensorType& type) {
  Tensor& result = results[position];
  if (!result.defined()) {
    result = executable.is_host_only() ? Tensor::empty(type)
                                       : Tensor::empty(type, executable.result_memory(position));
  }
  if (!checks.poison) return;
  const Memory& memory = executable.memory(result_buffer(executable.plan(), position).memory);
  memory.fill(result.address(), result.nbytes().value(), kPoison);
  memory.wait();
}

PlaitBufferView RunState::view_of(const Location& location, std::byte* arena) const {
  const auto offset = static_cast<uint64_t>(location.offset);
  switch (location.kind) {
    case Location::Kind::kInput:
      return {
          inputs.empty() ? input_addresses[location.position] : inputs[location.position].address(),
          offset, 0};
    case Location::Kind::kVariable:
      return {variables[location.position].data.address(), offset,
              variables[location.position].version};
    case Location::Kind::kConstant:
      return {location.constant, offset, 0};
    case Location::Kind::kResult:
      return {results[location.position].address(), offset, 0};
    case Location::Kind::kHeld:
      return {held[location.position].data, offset, 0};
    default:
      return {arena, offset, 0};
  }
}

class Routine::Run {
 public:
  Run(const Routine& routine, RunState& state, const PlaitBufferView* views,
      std::byte* const* workspaces, Streams* streams = nullptr)
      : routine_(routine),
        state_(state),
        views_(views),
        workspaces_(workspaces),
        streams_(streams),
        is_watched_(state.checks.guard || state.profiler != nullptr) {}

  void execute(size_t next, size_t end) {
    while (next < end) {
      const Instruction& instruction = routine_.instructions_[next++];
      switch (instruction.kind) {
        case Instruction::Kind::kLaunch:
          launch(instruction);
          break;
        case Instruction::Kind::kTransfer:
          transfer(instruction);
          break;
        case Instruction::Kind::kPoison:
          poison(instruction.first_operand);
          break;
        case Instruction::Kind::kMeasure:
          state_.measured = read<int64_t>(instruction);
          break;
        case Instruction::Kind::kRepeat:
          for (auto left = read<int64_t>(instruction); left > 0 && next < instruction.target;
               --left) {
            execute(next, instruction.target);
            note_turn();
          }
          next = instruction.target;
          break;
        case Instruction::Kind::kJumpUnless:
          if (read<uint8_t>(instruction) == 0) next = instruction.target;
          break;
        case Instruction::Kind::kJump:
          if (instruction.target < next) note_turn();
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
    const std::byte* from = address_of(views_[instruction.first_operand]);
    if (streams_ == nullptr) {
      std::memcpy(&value, from, sizeof(value));
    } else {
      streams_->read(routine_.operands_[instruction.first_operand].memory, &value, from,
                     sizeof(value));
    }
    return value;
  }

  void note_turn() {
    state_.interruption.note_turn();
    if (streams_ != nullptr) streams_->keep_pace();
  }

  [[gnu::noinline]] void transfer(const Instruction& instruction) {
    const size_t from = instruction.first_operand, to = from + 1;
    const std::vector<Location>& operands = routine_.operands_;
    const int64_t start = state_.profiler != nullptr ? state_.profiler->now() : 0;
    streams_->transfer(operands[to].memory, address_of(views_[to]), operands[from].memory,
                       address_of(views_[from]), operands[to].bytes);
    if (state_.profiler == nullptr) return;
    wait();
    state_.profiler->note_transfer(*instruction.step, operands[to].bytes, start);
  }

  void wait() {
    state_.wait();
    if (streams_ != nullptr) streams_->wait();
  }

  [[gnu::noinline]] void poison(size_t operand) {
    const Location& location = routine_.operands_[operand];
    state_.wait();
    if (location.memory == passes::kHost) {
      std::fill_n(address_of(views_[operand]), location.bytes, kPoison);
    } else {
      streams_->fill(location.memory, address_of(views_[operand]), location.bytes, kPoison);
    }
  }

  void launch(const Instruction& instruction) {
    if (instruction.memory == passes::kHost) {
      if (state_.busy != instruction.device) state_.wait();
      state_.busy = instruction.device;
    }
    state_.copied_bytes += instruction.forced_bytes;
    if (is_watched_) [[unlikely]]
      return launch_watched(instruction);
    launch_on(instruction, views_ + instruction.first_operand, workspaces_[instruction.memory]);
  }

  [[gnu::noinline]] void launch_watched(const Instruction& instruction) {
    Profiler* const profiler = state_.profiler;
    if (profiler == nullptr) return launch_guarded(instruction);
    const int64_t start = profiler->now();
    if (state_.checks.guard) {
      launch_guarded(instruction);
    } else {
      launch_on(instruction, views_ + instruction.first_operand, workspaces_[instruction.memory]);
      wait();
    }
    const passes::Step& step = *instruction.step;
    profiler->note_launch(
        step, std::span(routine_.kernel_sizes_).subspan(instruction.first_size, step.sizes.size()),
        start);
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
    if (streams_ != nullptr) [[unlikely]] {
      if (instruction.memory != passes::kHost)
        return streams_->launch(instruction.memory, *instruction.compiled, *instruction.kernel,
                                launch);
      streams_->hand_over(*instruction.compiled);
    }
    if (instruction.user_code == nullptr) {
      instruction.kernel->launch(launch);
    } else {
      if (!state_.signals) state_.signals.emplace(state_.interruption);
      state_.signals->attend(*instruction.user_code, *instruction.device, *instruction.kernel,
                             launch);
      state_.busy = nullptr;
    }
    if (fault.raised == 0) return;
    if (streams_ != nullptr) streams_->wait();  // An earlier launch may have faulted too.
    raise_fault(*instruction.compiled, fault);
  }

  [[gnu::noinline]] void launch_guarded(const Instruction& instruction) {
    const passes::Step& step = *instruction.step;
    const Memory& memory = state_.executable.memory(instruction.memory);
    GuardedLaunch guarded(memory, instruction.kernel->workspace_bytes());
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
    wait();
    if (const std::optional<std::string> misdeed = guarded.finish()) {
      fail(ErrorKind::kDevice, instruction.compiled->nodes.back().describe(), ": its kernel on ",
           state_.executable.target(step).name, ' ', *misdeed);
    }
  }

  const Routine& routine_;
  RunState& state_;
  const PlaitBufferView* views_;  // By operand.
  std::byte* const* workspaces_;  // By memory.
  Streams* streams_;              // Null if the host's memory is the only one.
  bool is_watched_;
};

void Routine::run(RunState& state) const {
  if (!device_rooms_.empty()) return run_on_devices(state);
  const size_t stack_bytes = state.stack_bytes;
  const Allocation memory =
      state.allocate(host_room_.workspace_offset + host_room_.workspace_bytes);
  std::array<PlaitBufferView, 32> few;
  std::vector<PlaitBufferView> many(operands_.size() > few.size() ? operands_.size() : 0);
  PlaitBufferView* views = many.empty() ? few.data() : many.data();
  for (size_t i = 0; i < operands_.size(); ++i) views[i] = state.view_of(operands_[i], memory.data);
  std::byte* const workspace = memory.data + host_room_.workspace_offset;
  Run(*this, state, views, &workspace).execute(0, instructions_.size());
  state.wait();
  state.stack_bytes = stack_bytes;
}

void Routine::run_on_devices(RunState& state) const {
  const size_t stack_bytes = state.stack_bytes;
  std::vector<Allocation> allocations;
  std::vector<std::byte*> workspaces(1 + device_rooms_.size());
  std::vector<PlaitBufferView> views;
  views.reserve(operands_.size());
  for (const Location& operand : operands_) views.push_back(state.view_of(operand, nullptr));
  for (int memory = 0; std::cmp_less(memory, workspaces.size()); ++memory) {
    const Room& room = memory == passes::kHost ? host_room_ : device_rooms_[memory - 1];
    const auto lies_here = [&](const Location& operand) {
      return operand.kind == Location::Kind::kArena && operand.memory == memory;
    };
    const size_t bytes = room.workspace_offset + room.workspace_bytes;
    // Even an empty buffer needs an address that its device knows.
    if (bytes == 0 && std::ranges::none_of(operands_, lies_here)) continue;
    const size_t most = memory == passes::kHost
                            ? SIZE_MAX
                            : state.executable.memory(memory).device().info().most_allocation_bytes;
    Stretches ends = {{0, bytes}};
    if (bytes > most) {
      ends = {{room.workspace_offset, bytes}};
      for (const Location& operand : operands_ | std::views::filter(lies_here))
        ends[operand.position] =
            std::max<size_t>(ends[operand.position], operand.offset + operand.bytes);
      ends = gather(ends, most);
    }
    std::map<size_t, std::byte*> pieces;
    for (const auto& [start, end] : ends)
      pieces[start] = allocations.emplace_back(state.allocate(end - start, memory)).data;
    const auto view_at = [&](size_t buffer_start, size_t offset) {
      const auto& [start, data] = *std::prev(pieces.upper_bound(buffer_start));
      return PlaitBufferView{data, offset - start, 0};
    };
    workspaces[memory] = address_of(view_at(room.workspace_offset, room.workspace_offset));
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (lies_here(operands_[i])) views[i] = view_at(operands_[i].position, operands_[i].offset);
    }
  }
  Streams streams(state);
  Run(*this, state, views.data(), workspaces.data(), &streams).execute(0, instructions_.size());
  streams.wait();
  state.wait();
  state.stack_bytes = stack_bytes;
}

}  // namespace plait
