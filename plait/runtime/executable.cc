#include "plait/runtime/executable.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "plait/graph/inference.h"
#include "plait/graph/lang/code.h"
#include "plait/graph/op.h"
#include "plait/runtime/packed_weights.h"
#include "plait/runtime/progress.h"
#include "plait/runtime/work.h"

namespace plait {
namespace {

// A device packs the weights of the regions that it compiles. Given a few at a time, it never holds
// many of them in both forms.
constexpr int64_t kWeightBytesAtOnce = int64_t{4} << 20;

int64_t weight_bytes(const passes::Step& step) {
  int64_t bytes = 0;
  for (const Value* constant : step.region->constants()) bytes += constant->type.nbytes().value();
  return bytes;
}

void note_effects(const loops::Kernel& loops, Executable::Kernel& kernel) {
  const auto note = [&](const loops::Instruction& instruction) {
    using enum loops::Opcode;
    if (instruction.opcode == kFault) kernel.may_fault = true;
    if (kernel.user_code == nullptr) return;
    if (instruction.opcode == kWhile) kernel.may_not_end = true;
    if (instruction.opcode == kCall) kernel.may_speak = true;
    if (instruction.opcode != kReport) return;
    if (instruction.report == loops::Report::kOnce) {
      kernel.may_warn = true;
    } else if (kernel.user_code->sites.at(instruction.site).kind != lang::Site::Kind::kRelease) {
      kernel.may_speak = true;
    }
  };
  loops::walk(loops.body, note);
  for (const loops::Function& function : loops.functions) loops::walk(function.body, note);
  for (const loops::Method& method : loops.methods) {
    for (const loops::Dispatch& dispatch : method.dispatches)
      note_effects(*dispatch.kernel, kernel);
  }
}

// By memory, address and bytes, each constant and its copy. Bodies often share their constants.
using Uploads = std::map<std::tuple<int, const std::byte*, int64_t>, std::pair<Tensor, Tensor>>;

void upload_constants(passes::Plan& plan, std::span<const Memory> memories, Uploads& uploads) {
  for (passes::Buffer& buffer : plan.buffers) {
    if (buffer.kind != passes::Buffer::Kind::kConstant || buffer.memory == passes::kHost) continue;
    auto& [original, copy] =
        uploads[{buffer.memory, buffer.data.address(), buffer.data.nbytes().value()}];
    if (!copy.defined()) {
      original = buffer.data;
      copy = original.copy_to(memories[buffer.memory].name());
      original.storage()->release_pages();
    }
    buffer.data = copy;
  }
  for (passes::Step& step : plan.steps) {
    for (passes::Plan& body : step.bodies) upload_constants(body, memories, uploads);
  }
}

}  // namespace

lang::CodePtr code_of(const Attributes& attributes) {
  for (const auto& [name, value] : attributes) {
    if (const auto* code = std::get_if<lang::CodePtr>(&value)) return *code;
  }
  return nullptr;
}

std::string NodeSummary::describe() const {
  return with_origin(provenance.origin, provenance.source->function_name());
}

Executable::Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads,
                       std::span<const std::string> symbols, Precision precision)
    : plan_(std::move(plan)),
      targets_(std::move(targets)),
      threads_(threads),
      symbol_count_(symbols.size()) {
  for (const std::string& symbol : symbols) add_size(symbol);
  find_memories();
  find_kernel_steps(plan_);
  // Generated kernels come first, and so together, for they compile in parallel.
  std::vector<passes::Step*> order = kernel_steps_;
  std::ranges::stable_sort(
      order, {}, [](const passes::Step* step) { return std::pair(step->device, !step->loops); });
  // Progress shows only between batches, so they are then just large enough to fill the threads.
  const size_t most = ProgressScope::is_watched() ? size_t{8} * threads_ : SIZE_MAX;
  for (std::span<passes::Step*> rest = order; !rest.empty();) {
    ProgressScope::report(
        {"compiling kernels", std::ssize(order) - std::ssize(rest), std::ssize(order)});
    size_t count = 0;
    int64_t bytes = 0;
    while (count < std::min(rest.size(), most) && rest[count]->device == rest[0]->device &&
           bytes < kWeightBytesAtOnce) {
      bytes += weight_bytes(*rest[count++]);
    }
    compile(rest.first(count), precision);
    if (bytes >= kWeightBytesAtOnce) Storage::release_unused();
    rest = rest.subspan(count);
  }
  ProgressScope::report({"preparing weights"});
  if (!is_host_only_) {
    Uploads uploads;
    upload_constants(plan_, memories_, uploads);
    for (const Memory& memory : memories_) memory.wait();
  }
  pack_weights(plan_, targets_, threads_,
               [&](const passes::Step& step) -> auto& { return kernels_.at(&step).code; });
}

size_t Executable::size_position(const std::string& name) const {
  const auto found = size_positions_.find(name);
  PLAIT_CHECK(found != size_positions_.end(), "nothing gives the size ", quote(name), " a value");
  return found->second;
}

Formula Executable::formula(const Dim& dim) const {
  return {dim, [this](const std::string& name) { return size_position(name); }};
}

Sizes Executable::named(std::span<const int64_t> sizes) const {
  Sizes known;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] >= 0) known.emplace(size_names_[i], sizes[i]);
  }
  return known;
}

void Executable::add_size(const std::string& name) {
  if (size_positions_.emplace(name, size_names_.size()).second) size_names_.push_back(name);
}

void Executable::find_memories() {
  const auto on_host = std::ranges::find_if(
      targets_, [](const passes::Target& target) { return target.device->info().host_memory; });
  memories_.emplace_back(on_host == targets_.end() ? nullptr : on_host->device);
  for (const passes::Target& target : targets_) memories_.emplace_back(target.device);
  is_host_only_ = std::ranges::all_of(memories_, &Memory::is_host);
  for (const passes::Buffer& buffer : plan_.buffers) {
    using enum passes::Buffer::Kind;
    if (buffer.kind == kConstant || buffer.kind == kTemporary) continue;
    std::vector<const std::string*>& names = buffer.kind == kInput      ? input_memories_
                                             : buffer.kind == kVariable ? variable_memories_
                                                                        : result_memories_;
    names.resize(std::max(names.size(), buffer.position + 1));
    names[buffer.position] = &memories_[buffer.memory].name();
  }
}

void Executable::find_kernel_steps(passes::Plan& plan) {
  for (passes::Step& step : plan.steps) {
    if (step.is_kernel()) kernel_steps_.push_back(&step);
    if (step.measures) add_size(step.measures->atom()->name);
    for (passes::Plan& body : step.bodies) find_kernel_steps(body);
  }
}

void Executable::compile(std::span<passes::Step* const> steps, Precision precision) {
  std::vector<KernelSource> sources;
  for (const passes::Step* step : steps)
    sources.push_back(
        {step->region.get(), step->loops ? &*step->loops : nullptr, precision, step->claim.backed});
  std::vector<std::unique_ptr<CompiledKernel>> compiled =
      target(*steps.front()).device->compile(sources, threads_);
  for (size_t i = 0; i < steps.size(); ++i) {
    passes::Step& step = *steps[i];
    Kernel& kernel = kernels_[&step] = {std::move(compiled.at(i)), {}};
    for (const Node& node : step.region->nodes()) {
      kernel.nodes.push_back({node.op, node, code_of(node.attributes)});
      if (kernel.nodes.back().code != nullptr) kernel.user_code = kernel.nodes.back().code.get();
    }
    if (!step.loops) {
      kernel.may_fault = true;
      kernel.may_speak = kernel.user_code != nullptr;
    } else if (!is_host_only_) {
      note_effects(*step.loops, kernel);
    }
    kernel.turns = formula(step.turns);
    for (const Dim& size : step.sizes) kernel.sizes.push_back(formula(size));
    if (step.window) {
      kernel.window_offset = formula(step.window->offset);
      kernel.window_bytes = formula(step.window->bytes);
    }
    for (const Value* constant : step.region->constants())
      constant->data.storage()->release_pages();
    kernel.region = without_weights(step.region);
    step.region = nullptr;
    step.loops.reset();
  }
}

}  // namespace plait
