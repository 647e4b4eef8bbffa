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
    bodies[i] = measure_bodies(step, sizes);
    for (const int buffer : step.arenas)
      bytes[buffer] = largest_arena(bodies[i], plan.buffers[buffer].memory);
  }
  arena = passes::arena_at(plan, bytes);
}

std::vector<int64_t> Footprint::live_bytes(const passes::Plan& plan) const {
  std::vector<double> needed(bytes.begin(), bytes.end());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    for (const int buffer : step.arenas)
      needed[buffer] = buffer == step.arenas[0] ? static_cast<double>(peak_of(step, bodies[i])) : 0;
  }
  const std::vector<double> live = passes::live_bytes(plan, needed);
  return {live.begin(), live.end()};
}

std::vector<Footprint> measure_bodies(const passes::Step& step, const Sizes& sizes) {
  std::vector<Footprint> bodies;
  for (const passes::Plan& body : step.bodies) bodies.emplace_back(body, sizes);
  return bodies;
}

int64_t largest_arena(const std::vector<Footprint>& bodies, int memory) {
  int64_t largest = 0;
  for (const Footprint& body : bodies) largest = std::max(largest, body.arena.height(memory));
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
