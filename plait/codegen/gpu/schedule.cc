#include "plait/codegen/gpu/schedule.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen::gpu {
namespace {

bool always_holds(const Dim& condition) { return provably_at_most(1, condition); }
bool never_holds(const Dim& condition) { return provably_at_most(condition, 0); }

void append(Methods& methods, Methods more) {
  for (loops::Method& made : more) {
    offer(methods, std::move(made.name), std::move(made.conditions), [&](loops::Method& method) {
      method.temporaries = std::move(made.temporaries);
      method.dispatches = std::move(made.dispatches);
    });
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
  if (is_complete(methods)) return methods;
  block_sums(kernel, gpu.float64 ? DType::kFloat64 : DType::kFloat32);
  append(methods, thread_methods(Rows(kernel), gpu));
  return methods;
}

}  // namespace

bool is_complete(const Methods& methods) {
  return !methods.empty() && std::ranges::all_of(methods.back().conditions, always_holds);
}

void offer(Methods& methods, std::string name, std::vector<Dim> conditions,
           const std::function<void(loops::Method&)>& fill) {
  if (is_complete(methods) || std::ranges::any_of(conditions, never_holds)) return;
  std::erase_if(conditions, always_holds);
  fill(methods.emplace_back(std::move(name), std::move(conditions)));
}

int threads_apart(const Gpu& gpu, int usual) {
  return std::min(gpu.emulated ? gpu.subgroup_threads : usual, gpu.most_threads);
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
  if (!is_complete(methods)) append(methods, share_rows(portable, gpu));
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
  const auto ask = [&](const auto& make) {
    if (!is_complete(methods)) append(methods, make());
  };
  ask([&] { return tile_product(job, packing); });
  ask([&] { return tile_attention(job); });
  ask([&] { return run_procedure(job); });
  ask([&] { return order_scatter(job); });
  ask([&] { return share_loops(job.portable, job.gpu); });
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
