// Flattens a plan into instructions. run.cc runs them.
#include "plait/runtime/instance.h"

#include <algorithm>
#include <utility>

namespace plait {

using passes::Buffer;
using passes::Plan;
using passes::Step;

class Instance::Assembler {
 public:
  // Where a body finds what the step that runs it provides. The outermost plan has none.
  struct Caller {
    std::span<const Operand> inputs, results;
    int64_t arena_offset;
  };

  Assembler(Instance& instance, const Sizes& sizes) : instance_(instance), sizes_(sizes) {}

  void add_plan(const Plan& plan, const Footprint& footprint, const Caller* caller) {
    const std::vector<Operand> buffers = locate_buffers(plan, footprint, caller);
    std::vector<std::vector<int>> dying(plan.steps.size());
    if (instance_.checks_.poison) dying = dying_temporaries(plan);
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const Step& step = plan.steps[i];
      std::vector<Operand> operands;
      for (const int value : step.inputs) operands.push_back(buffers[plan.values[value].buffer]);
      for (const int value : step.outputs) operands.push_back(buffers[plan.values[value].buffer]);
      if (step.control == Control::kNone) {
        add_launch(step, std::move(operands), footprint.forced_bytes[i]);
      } else {
        add_control(step, operands, footprint.bodies[i],
                    step.arena < 0 ? 0 : buffers[step.arena].offset);
      }
      for (const int buffer : dying[i]) add(Instruction::Kind::kPoison, {&buffers[buffer], 1});
    }
  }

 private:
  static std::vector<Operand> locate_buffers(const Plan& plan, const Footprint& footprint,
                                             const Caller* caller) {
    std::vector<Operand> located;
    for (size_t i = 0; i < plan.buffers.size(); ++i) {
      const Buffer& buffer = plan.buffers[i];
      Operand operand{.kind = buffer.kind, .position = buffer.position};
      if (buffer.kind == Buffer::Kind::kConstant) {
        operand.constant = buffer.data.raw_data();
      } else if (buffer.kind == Buffer::Kind::kTemporary) {
        operand.offset =
            (caller == nullptr ? 0 : caller->arena_offset) + footprint.arena.offsets[i];
      } else if (caller != nullptr) {
        const auto given = buffer.kind == Buffer::Kind::kInput ? caller->inputs : caller->results;
        PLAIT_CHECK(buffer.position < given.size(), "a body takes what its step provides");
        operand = given[buffer.position];
      }
      operand.bytes = footprint.bytes[i];
      located.push_back(operand);
    }
    return located;
  }

  // By step, the temporaries that no later step touches.
  static std::vector<std::vector<int>> dying_temporaries(const Plan& plan) {
    std::vector<std::vector<int>> dying(plan.steps.size());
    std::vector<bool> seen(plan.buffers.size());
    for (size_t i = plan.steps.size(); i-- > 0;) {
      for (const std::vector<int>* values : {&plan.steps[i].inputs, &plan.steps[i].outputs}) {
        for (const int value : *values) {
          const int buffer = plan.values[value].buffer;
          if (plan.buffers[buffer].kind == Buffer::Kind::kTemporary && !seen[buffer])
            dying[i].push_back(buffer);
          seen[buffer] = true;
        }
      }
    }
    return dying;
  }

  size_t next() const { return instance_.instructions_.size(); }

  // Returns its position.
  size_t add(Instruction::Kind kind, std::span<const Operand> operands = {}) {
    instance_.instructions_.push_back({kind, instance_.operands_.size(), operands.size()});
    instance_.operands_.insert(instance_.operands_.end(), operands.begin(), operands.end());
    return next() - 1;
  }

  void set_target(size_t jump, size_t target) { instance_.instructions_[jump].target = target; }

  void add_launch(const Step& step, std::vector<Operand> operands, int64_t forced_bytes) {
    if (step.turns.evaluate(sizes_) == 0) return;
    if (step.window) {
      operands.back().offset += step.window->offset.evaluate(sizes_);
      operands.back().bytes = step.window->bytes.evaluate(sizes_);
    }
    const Executable& executable = instance_.executable();
    Instruction& launch = instance_.instructions_[add(Instruction::Kind::kLaunch, operands)];
    launch.step = &step;
    launch.device = executable.target(step).device;
    launch.sizes = Shape(step.sizes).evaluate(sizes_);
    launch.kernel = executable.kernel(step).code->prepare(launch.sizes, executable.threads());
    launch.forced_bytes = forced_bytes;
    instance_.workspace_bytes_ =
        std::max(instance_.workspace_bytes_, launch.kernel->workspace_bytes());
  }

  void add_control(const Step& step, std::span<const Operand> operands,
                   const std::vector<Footprint>& footprints, int64_t arena_offset) {
    PLAIT_CHECK(step.control != Control::kCall, "calls are inlined");
    const size_t own = step.control == Control::kWhile ? 0 : 1;
    const auto arguments = operands.first(step.inputs.size()).subspan(own);
    const auto add_body = [&](size_t body, std::span<const Operand> results) {
      const Caller caller{arguments, results, arena_offset};
      add_plan(step.bodies[body], footprints[body], &caller);
    };
    if (step.control == Control::kRepeat) {
      const size_t repeat = add(Instruction::Kind::kRepeat, operands.first(1));
      add_body(0, {});
      set_target(repeat, next());
    } else if (step.control == Control::kWhile) {
      const Operand condition{.offset = static_cast<int64_t>(instance_.workspace_offset_),
                              .bytes = 1};
      instance_.workspace_offset_ += kAlignment;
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

  Instance& instance_;
  const Sizes& sizes_;
};

namespace {

const Plan& checked_plan(const Executable& executable, const Sizes& sizes) {
  for (const Requirement& requirement : executable.plan().requirements) {
    if (requirement.holds(sizes)) continue;
    fail(ErrorKind::kValue, "the sizes do not suit the graph: ", requirement.left, " is ",
         requirement.left.evaluate(sizes), " and ", requirement.right, " is ",
         requirement.right.evaluate(sizes));
  }
  return executable.plan();
}

}  // namespace

Instance::Instance(std::shared_ptr<const Executable> executable, const Sizes& sizes,
                   std::vector<TensorType> result_types, Checks checks)
    : executable_(std::move(executable)),
      footprint_(checked_plan(*executable_, sizes), sizes),
      result_types_(std::move(result_types)),
      checks_(checks),
      workspace_offset_(footprint_.arena.bytes) {
  Assembler(*this, sizes).add_plan(executable_->plan(), footprint_, nullptr);
}

}  // namespace plait
