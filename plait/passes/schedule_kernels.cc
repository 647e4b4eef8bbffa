#include "plait/passes/schedule_kernels.h"

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/codegen/bits/bits.h"
#include "plait/codegen/gpu/schedule.h"
#include "plait/codegen/hazards.h"
#include "plait/codegen/packed/packed.h"
#include "plait/codegen/schedule.h"
#include "plait/codegen/tiles/templates.h"
#include "plait/graph/lang/code.h"
#include "plait/lang/stages.h"

namespace plait::passes {
namespace {

// For each of the step's inputs, whether only a session's `write` can change it. `arguments` says
// the same of a body's inputs.
std::vector<bool> fixed_inputs(const Plan& plan, const Step& step,
                               const std::vector<bool>& arguments) {
  std::vector<bool> fixed;
  for (const int input : step.inputs) {
    const Buffer& buffer = plan.buffers[plan.values[input].buffer];
    const bool is_fixed_argument = buffer.kind == Buffer::Kind::kInput &&
                                   buffer.position < arguments.size() && arguments[buffer.position];
    fixed.push_back(!buffer.written &&
                    (buffer.kind == Buffer::Kind::kConstant ||
                     buffer.kind == Buffer::Kind::kVariable || is_fixed_argument));
  }
  return fixed;
}

void read_in_place(const Step& step, loops::Kernel& kernel) {
  for (size_t i = 0; !step.own_loops && i < step.inputs.size(); ++i) {
    if (step.inputs[i] == step.overwrites.front())
      codegen::read_through_output(kernel, static_cast<int>(i));
  }
}

// False if the step has no template, or is better off without.
bool tile(Step& step, loops::Kernel& kernel, const std::vector<bool>& fixed,
          const Processor& processor) {
  if (!step.anchor) return false;
  std::optional<codegen::TiledKernel> tiled = codegen::tile_region(
      *step.region, kernel.size_count, step.region->nodes()[*step.anchor], fixed, processor);
  if (!tiled) {
    step.anchor.reset();
    return false;
  }
  kernel = std::move(tiled->loops);
  step.packing = std::move(tiled->packing);
  read_in_place(step, kernel);
  return true;
}

void slice(Step& step, loops::Kernel& kernel) {
  const codegen::Slicing slicing = codegen::slice_bits(kernel);
  step.in_words = slicing.outcome();
  if (!slicing.demanded) return;
  // Only a stage that is lowered whole has such a loop.
  const lang::Code& code = *step.region->nodes().back().attributes.get<lang::CodePtr>("code");
  lang::refuse_words(code, slicing.obstacle);
}

void schedule_for_gpu(Step& step, loops::Kernel& kernel, const std::vector<bool>& fixed,
                      const Gpu& gpu) {
  if (!step.anchor) slice(step, kernel);
  const Node* anchor = step.anchor ? &step.region->nodes()[*step.anchor] : nullptr;
  codegen::TiledKernel scheduled =
      codegen::gpu::schedule({*step.region, kernel, gpu, anchor, fixed, step.is_library()});
  kernel = std::move(scheduled.loops);
  step.packing = std::move(scheduled.packing);
  read_in_place(step, kernel);
}

class KernelScheduler {
 public:
  KernelScheduler(Targets targets, bool verifying) : targets_(targets), verifying_(verifying) {}

  void run(Plan& plan, const std::vector<bool>& arguments) {
    for (Step& step : plan.steps) {
      std::vector<bool> fixed = fixed_inputs(plan, step, arguments);
      if (step.loops) schedule(step, *step.loops, fixed);
      if (step.control == Control::kRepeat || step.control == Control::kConditional)
        fixed.erase(fixed.begin());
      for (Plan& body : step.bodies) run(body, fixed);
    }
  }

 private:
  void schedule(Step& step, loops::Kernel& kernel, const std::vector<bool>& fixed) {
    read_in_place(step, kernel);
    const Processor& processor = targets_[step.device].device->info().processor;
    if (processor.vector_bytes > 0 || processor.gpu) {
      std::string key = cat(step.device, step.is_library() ? "backed" : "", to_text(kernel));
      for (size_t i = 0; step.anchor && i < fixed.size(); ++i) key += fixed[i] ? 'f' : '-';
      const auto [known, added] = scheduled_.try_emplace(std::move(key), &step);
      if (!added) {
        step.loops = known->second->loops;
        step.packing = known->second->packing;
        step.in_words = known->second->in_words;
        if (!known->second->anchor) step.anchor.reset();
        return;
      }
      if (processor.gpu) {
        schedule_for_gpu(step, kernel, fixed, *processor.gpu);
      } else if (!tile(step, kernel, fixed, processor)) {
        slice(step, kernel);
        codegen::schedule_for_vectors(kernel, processor.vector_bytes);
      }
    } else {
      slice(step, kernel);
    }
    if (!processor.gpu) {
      codegen::expand_packed(kernel);
      if (step.packing) codegen::expand_packed(step.packing->loops);
    }
    if (!verifying_) return;
    loops::verify(kernel);
    if (step.packing) loops::verify(step.packing->loops);
  }

  Targets targets_;
  bool verifying_;
  // By device and portable text. Equal kernels are scheduled once.
  std::unordered_map<std::string, const Step*> scheduled_;
};

}  // namespace

void schedule_kernels(Plan& plan, Targets targets, bool verifying) {
  KernelScheduler(targets, verifying).run(plan, {});
}

}  // namespace plait::passes
