#include "plait/codegen/gpu/schedule.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen::gpu {
namespace {

// Leaves out conditions that always hold, and methods that no size would come to.
void append(Methods& methods, Methods more) {
  for (loops::Method& method : more) {
    if (!methods.empty() && methods.back().conditions.empty()) return;
    std::erase_if(method.conditions, [](const Dim& above) { return provably_at_most(1, above); });
    if (std::ranges::none_of(method.conditions,
                             [](const Dim& above) { return provably_at_most(above, 0); }))
      methods.push_back(std::move(method));
  }
}

loops::Kernel with_methods(const loops::Kernel& portable, Methods methods) {
  loops::Kernel kernel;
  kernel.buffers.assign(portable.buffers.begin(),
                        portable.buffers.begin() + operand_count(portable));
  kernel.size_count = portable.size_count;
  kernel.handwritten = portable.handwritten;
  kernel.methods = std::move(methods);
  return kernel;
}

Methods share_rows(loops::Kernel kernel, const Gpu& gpu) {
  deepen_nest(kernel);
  Methods methods;
  append(methods, team_methods(Rows(kernel), gpu));
  if (!methods.empty() && methods.back().conditions.empty()) return methods;
  block_sums(kernel, gpu.float64 ? DType::kFloat64 : DType::kFloat32);
  append(methods, thread_methods(Rows(kernel), gpu));
  return methods;
}

}  // namespace

bool always_serves(const loops::Method& method) {
  return std::ranges::all_of(method.conditions,
                             [](const Dim& above) { return provably_at_most(1, above); });
}

Methods share_loops(loops::Kernel portable, const Gpu& gpu) {
  privatize_inner_totals(portable);
  demote_atomics(portable);
  reshape_loops(portable);
  expand_calls(portable);
  const int operands = operand_count(portable);
  const std::optional<loops::Kernel> prologue = split_prologue(portable);
  Methods methods;
  if (const std::optional<Assumed> usual = assume_usual_tests(portable)) {
    Methods unchecked = share_rows(usual->kernel, gpu);
    for (loops::Method& method : unchecked)
      method.conditions.insert(method.conditions.end(), usual->conditions.begin(),
                               usual->conditions.end());
    append(methods, std::move(unchecked));
  }
  if (methods.empty() || !always_serves(methods.back())) append(methods, share_rows(portable, gpu));
  if (!prologue) return methods;
  // What the two hand on comes right after the launch's buffers, so is the first temporary.
  const loops::Method once = thread_methods(Rows(*prologue), gpu).front();
  const loops::Buffer& found = prologue->buffers[operands];
  for (loops::Method& method : methods) {
    loops::Dispatch first = once.dispatches.front();
    for (int& position : first.buffers)
      position += position > operands ? static_cast<int>(method.temporaries.size()) : 0;
    method.temporaries.insert(method.temporaries.begin(), found.elements * found.dtype.bytes());
    method.temporaries.insert(method.temporaries.end(), once.temporaries.begin(),
                              once.temporaries.end());
    method.dispatches.insert(method.dispatches.begin(), std::move(first));
  }
  return methods;
}

TiledKernel schedule(const Job& job) {
  std::optional<Packing> packing;
  Methods methods;
  const auto offer = [&](const auto& make) {
    if (methods.empty() || !methods.back().conditions.empty()) append(methods, make());
  };
  offer([&] { return tile_product(job, packing); });
  offer([&] { return tile_attention(job); });
  offer([&] { return run_procedure(job); });
  offer([&] { return order_scatter(job); });
  offer([&] { return share_loops(job.portable, job.gpu); });
  loops::Kernel kernel = with_methods(job.portable, std::move(methods));
  if (packing) {
    const auto output = [](loops::Kernel& of) {
      return std::ranges::find(of.buffers, loops::Buffer::Role::kOutput, &loops::Buffer::role);
    };
    loops::Buffer weights = *output(packing->loops);
    weights.role = loops::Buffer::Role::kInput;
    kernel.buffers.insert(output(kernel), weights);
    packing->loops = with_methods(packing->loops, share_loops(packing->loops, job.gpu));
  }
  return {std::move(kernel), std::move(packing)};
}

}  // namespace plait::codegen::gpu
