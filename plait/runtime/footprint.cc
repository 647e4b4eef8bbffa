#include "plait/runtime/footprint.h"

#include <algorithm>

#include "plait/graph/inference.h"

namespace plait {

TensorType concrete_type(const TensorType& type, const Sizes& sizes) {
  TensorType result{type.dtype, type.shape.evaluate(sizes)};
  check_type(result, "a tensor of the graph");
  return result;
}

Footprint::Footprint(const passes::Plan& plan, const Sizes& sizes) : bodies(plan.steps.size()) {
  for (const TensorType& type : plan.dynamic_types) concrete_type(type, sizes);
  for (const passes::Buffer& buffer : plan.buffers) bytes.push_back(buffer.bytes.evaluate(sizes));
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    if (step.control == Control::kNone) continue;
    const int64_t largest = measure_bodies(step, sizes, bodies[i]);
    if (step.arena >= 0) bytes[step.arena] = largest;
  }
  arena = passes::arena_at(plan, bytes);
}

std::vector<int64_t> Footprint::live_bytes(const passes::Plan& plan) const {
  std::vector<double> needed(bytes.begin(), bytes.end());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    if (step.arena >= 0) needed[step.arena] = static_cast<double>(peak_of(step, bodies[i]));
  }
  const std::vector<double> live = passes::live_bytes(plan, needed);
  return {live.begin(), live.end()};
}

int64_t measure_bodies(const passes::Step& step, const Sizes& sizes,
                       std::vector<Footprint>& bodies) {
  int64_t largest = 0;
  for (const passes::Plan& body : step.bodies)
    largest = std::max(largest, bodies.emplace_back(body, sizes).arena.bytes);
  return largest;
}

int64_t peak_of(const passes::Step& step, const std::vector<Footprint>& bodies) {
  int64_t peak = 0;
  for (size_t i = 0; i < bodies.size(); ++i) {
    for (const int64_t live : bodies[i].live_bytes(step.bodies[i])) peak = std::max(peak, live);
  }
  return peak;
}

}  // namespace plait
