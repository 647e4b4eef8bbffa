#include "plait/runtime/footprint.h"

#include <algorithm>

#include "plait/graph/inference.h"

namespace plait {

TensorType concrete_type(const TensorType& type, const Sizes& sizes) {
  TensorType result{type.dtype, type.shape.evaluate(sizes)};
  check_type(result, "a tensor of the graph");
  return result;
}

Footprint::Footprint(const passes::Plan& plan, const Sizes& sizes)
    : forced_bytes(plan.steps.size()), bodies(plan.steps.size()) {
  for (const TensorType& type : plan.dynamic_types) concrete_type(type, sizes);
  for (const passes::Buffer& buffer : plan.buffers) bytes.push_back(buffer.bytes.evaluate(sizes));
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    if (step.forced) {
      forced_bytes[i] = step.window ? step.window->bytes.evaluate(sizes)
                                    : bytes[plan.values[step.outputs.front()].buffer];
    }
    int64_t largest = 0;
    for (const passes::Plan& body : step.bodies)
      largest = std::max(largest, bodies[i].emplace_back(body, sizes).arena.bytes);
    if (step.arena >= 0) bytes[step.arena] = largest;
  }
  arena = passes::arena_at(plan, bytes);
}

std::vector<int64_t> Footprint::live_bytes(const passes::Plan& plan) const {
  std::vector<double> needed(bytes.begin(), bytes.end());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    int64_t peak = 0;
    for (size_t body = 0; body < step.bodies.size(); ++body)
      peak = std::max(peak, bodies[i][body].peak_bytes(step.bodies[body]));
    if (step.arena >= 0) needed[step.arena] = static_cast<double>(peak);
  }
  const std::vector<double> live = passes::live_bytes(plan, needed);
  return {live.begin(), live.end()};
}

int64_t Footprint::peak_bytes(const passes::Plan& plan) const {
  const std::vector<int64_t> live = live_bytes(plan);
  return live.empty() ? 0 : std::ranges::max(live);
}

}  // namespace plait
