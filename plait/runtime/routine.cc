// Flattens steps into instructions. run.cc runs them.
#include "plait/runtime/routine.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "plait/graph/region.h"

namespace plait {

using passes::Buffer;
using passes::Plan;
using passes::Step;

Location Location::of(const Buffer& buffer) {
  const auto at = [&](Kind kind, std::byte* constant = nullptr) {
    return Location{kind, buffer.position, constant, 0, 0, buffer.memory};
  };
  switch (buffer.kind) {
    case Buffer::Kind::kInput:
      return at(Kind::kInput);
    case Buffer::Kind::kVariable:
      return at(Kind::kVariable);
    case Buffer::Kind::kConstant:
      return at(Kind::kConstant, buffer.data.address());
    case Buffer::Kind::kResult:
      return at(Kind::kResult);
    default:
      return at(Kind::kArena);
  }
}

namespace {

// Where a body finds what the step that runs it provides. The outermost plan has none.
struct Caller {
  int64_t arena_offset(int memory) const {
    return std::ranges::find(arenas, memory, &Location::memory)->offset;
  }

  std::span<const Location> inputs, results, arenas;
};

// `caller` and `footprint` must outlive the result.
Routine::Source all_steps(const Plan& plan, const Footprint& footprint, const Caller* caller) {
  const auto locate = [&plan, &footprint, caller](int id) {
    const Buffer& buffer = plan.buffers[id];
    Location location = Location::of(buffer);
    if (buffer.kind == Buffer::Kind::kTemporary) {
      location.offset = footprint.arena.offsets[id];
      if (caller != nullptr) location.offset += caller->arena_offset(buffer.memory);
    } else if (caller != nullptr && buffer.kind != Buffer::Kind::kConstant) {
      const auto given = buffer.kind == Buffer::Kind::kInput ? caller->inputs : caller->results;
      PLAIT_CHECK(buffer.position < given.size(), "a body takes what its step provides");
      location = given[buffer.position];
    }
    location.bytes = footprint.bytes[id];
    return location;
  };
  return {plan, plan.steps, locate, footprint.bodies, footprint.arena};
}

// In an arena, `position` is where the buffer starts, of which an operand may become a window.
Location with_start(Location location) {
  if (location.kind == Location::Kind::kArena) location.position = location.offset;
  return location;
}

// By step, the temporaries in the arena that no later step touches.
std::vector<std::vector<int>> dying_temporaries(const Routine::Source& source) {
  std::vector<std::vector<int>> dying(source.steps.size());
  std::unordered_set<int> seen;
  for (size_t i = source.steps.size(); i-- > 0;) {
    for (const std::vector<int>* values : {&source.steps[i].inputs, &source.steps[i].outputs}) {
      for (const int value : *values) {
        const int id = source.plan.values[value].buffer;
        const Buffer& buffer = source.plan.buffers[id];
        if (buffer.kind == Buffer::Kind::kTemporary && !buffer.held && seen.insert(id).second)
          dying[i].push_back(id);
      }
    }
  }
  return dying;
}

}  // namespace

class Routine::Assembler {
 public:
  Assembler(Routine& routine, const Executable& executable, std::span<const int64_t> sizes,
            Checks checks)
      : routine_(routine), executable_(executable), sizes_(sizes), checks_(checks) {}

  void add_steps(const Source& source) {
    std::vector<std::vector<int>> dying;
    if (checks_.poison) dying = dying_temporaries(source);
    std::vector<Location>& operands = routine_.operands_;
    for (size_t i = 0; i < source.steps.size(); ++i) {
      const Step& step = source.steps[i];
      const size_t first = operands.size();
      for (const std::vector<int>* values : {&step.inputs, &step.outputs}) {
        for (const int value : *values)
          operands.push_back(with_start(source.locate(source.plan.values[value].buffer)));
      }
      if (step.transfers) {
        add_transfer(step, first);
      } else if (step.control == Control::kNone) {
        add_launch(step, first);
      } else {
        const std::vector<Location> given(operands.begin() + static_cast<ptrdiff_t>(first),
                                          operands.end());
        operands.resize(first);
        std::vector<Location> arenas;
        for (const int arena : step.arenas) arenas.push_back(source.locate(arena));
        add_control(step, given, source.bodies[i], arenas);
      }
      if (step.measures) add(Instruction::Kind::kMeasure, std::array{operands.back()});
      if (!checks_.poison) continue;
      for (const int buffer : dying[i])
        add(Instruction::Kind::kPoison, std::array{with_start(source.locate(buffer))});
    }
  }

 private:
  size_t next() const { return routine_.instructions_.size(); }

  // Returns its position.
  size_t add(Instruction::Kind kind, std::span<const Location> operands = {}) {
    routine_.instructions_.push_back({kind, routine_.operands_.size(), operands.size()});
    routine_.operands_.insert(routine_.operands_.end(), operands.begin(), operands.end());
    return next() - 1;
  }

  void set_target(size_t jump, size_t target) { routine_.instructions_[jump].target = target; }

  Room& room(int memory) {
    return memory == passes::kHost ? routine_.host_room_ : routine_.device_rooms_[memory - 1];
  }

  // The operands of these two are the last, from `first` on.
  void add_transfer(const Step& step, size_t first) {
    Location& to = routine_.operands_.back();
    if (step.window) {
      to.offset += executable_.formula(step.window->offset)(sizes_);
      to.bytes = executable_.formula(step.window->bytes)(sizes_);
    }
    to.bytes = std::min(to.bytes, routine_.operands_[first].bytes);
    if (to.bytes == 0) return routine_.operands_.resize(first);
    routine_.instructions_.emplace_back(Instruction::Kind::kTransfer, first, 2).step = &step;
  }

  void add_launch(const Step& step, size_t first) {
    std::vector<Location>& operands = routine_.operands_;
    const Executable::Kernel& kernel = executable_.kernel(step);
    if (kernel.turns(sizes_) == 0) return operands.resize(first);
    if (step.window) {
      operands.back().offset += kernel.window_offset(sizes_);
      operands.back().bytes = kernel.window_bytes(sizes_);
    }
    Instruction& launch = routine_.instructions_.emplace_back(Instruction::Kind::kLaunch, first,
                                                              operands.size() - first);
    launch.step = &step;
    launch.user_code = kernel.user_code;
    launch.compiled = &kernel;
    launch.memory = operands.back().memory;
    launch.device = executable_.target(step).device;
    std::vector<int64_t>& sizes = routine_.kernel_sizes_;
    launch.first_size = sizes.size();
    for (const Formula& size : kernel.sizes) sizes.push_back(size(sizes_));
    launch.kernel =
        kernel.code->prepare(std::span(sizes).subspan(launch.first_size), executable_.threads());
    launch.forced_bytes = step.forced ? operands.back().bytes : 0;
    size_t& workspace_bytes = room(launch.memory).workspace_bytes;
    workspace_bytes = std::max(workspace_bytes, launch.kernel->workspace_bytes());
  }

  void add_control(const Step& step, std::span<const Location> operands,
                   const std::vector<Footprint>& footprints, std::span<const Location> arenas) {
    PLAIT_CHECK(step.control != Control::kCall, "calls are inlined");
    const size_t own = step.control == Control::kWhile ? 0 : 1;
    const auto arguments = operands.first(step.inputs.size()).subspan(own);
    const auto add_body = [&](size_t body, std::span<const Location> results) {
      const Caller caller{arguments, results, arenas};
      add_steps(all_steps(step.bodies[body], footprints[body], &caller));
    };
    if (step.control == Control::kRepeat) {
      const size_t repeat = add(Instruction::Kind::kRepeat, operands.first(1));
      add_body(0, {});
      set_target(repeat, next());
    } else if (step.control == Control::kWhile) {
      const int memory = passes::result_buffer(step.bodies[0], 0).memory;
      size_t& offset = room(memory).workspace_offset;
      const Location condition =
          with_start({.offset = static_cast<int64_t>(offset), .bytes = 1, .memory = memory});
      offset += kAlignment;
      const size_t start = next();
      add_body(0, {&condition, 1});
      const size_t exit = add(Instruction::Kind::kJumpUnless, {&condition, 1});
      add_body(1, {});
      set_target(add(Instruction::Kind::kJump), start);
      set_target(exit, next());
    } else {
      const auto results = operands.subspan(step.inputs.size());
      const size_t to_else = add(Instruction::Kind::kJumpUnless, operands.first(1));
      add_body(0, results);
      const size_t to_end = add(Instruction::Kind::kJump);
      set_target(to_else, next());
      add_body(1, results);
      set_target(to_end, next());
    }
  }

  Routine& routine_;
  const Executable& executable_;
  std::span<const int64_t> sizes_;
  Checks checks_;
};

void Routine::assemble(const Executable& executable, const Source& source,
                       std::span<const int64_t> sizes, Checks checks) {
  operands_.clear();
  kernel_sizes_.clear();
  instructions_.clear();
  const auto room_in = [&](size_t memory) {
    return Room{static_cast<size_t>(source.arena.height(static_cast<int>(memory)))};
  };
  host_room_ = room_in(passes::kHost);
  device_rooms_.clear();
  for (size_t memory = 1; !executable.is_host_only() && memory < executable.memory_count();
       ++memory)
    device_rooms_.push_back(room_in(memory));
  Assembler(*this, executable, sizes, checks).add_steps(source);
}

void Routine::assemble(const Executable& executable, const Footprint& footprint,
                       std::span<const int64_t> sizes, Checks checks) {
  assemble(executable, all_steps(executable.plan(), footprint, nullptr), sizes, checks);
}

std::vector<std::pair<const Step*, std::string>> Routine::methods() const {
  std::vector<std::pair<const Step*, std::string>> names;
  for (const Instruction& launch : instructions_) {
    if (launch.kernel != nullptr) names.emplace_back(launch.step, launch.kernel->method());
  }
  return names;
}

std::vector<std::pair<const Step*, int64_t>> Routine::forced_copies() const {
  std::vector<std::pair<const Step*, int64_t>> copies;
  for (const Instruction& launch : instructions_) {
    if (launch.forced_bytes > 0) copies.emplace_back(launch.step, launch.forced_bytes);
  }
  return copies;
}

std::vector<std::pair<const Step*, int64_t>> Routine::transfers() const {
  std::vector<std::pair<const Step*, int64_t>> transfers;
  for (const Instruction& instruction : instructions_) {
    if (instruction.kind == Instruction::Kind::kTransfer)
      transfers.emplace_back(instruction.step, operands_[instruction.first_operand + 1].bytes);
  }
  return transfers;
}

}  // namespace plait
