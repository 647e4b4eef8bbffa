#include "plait/runtime/explanation_places.h"

#include <map>

namespace plait {
namespace {

using passes::Plan;
using passes::Step;
using Starts = std::map<int, int64_t>;  // Where an arena starts, by memory.

void add_plan(const Plan& plan, const Footprint& footprint, Starts starts, BufferPlaces& places);

// Replaces the buffers in which the step's bodies have their arenas with what those hold.
void add_bodies(const Plan& plan, const Step& step, const std::vector<Footprint>& bodies,
                BufferPlaces& places) {
  Starts starts;
  for (const int buffer : step.arenas) {
    if (const auto arena = places.extract(&plan.buffers[buffer]))
      starts[plan.buffers[buffer].memory] = arena.mapped().offset.value_or(0);
  }
  for (size_t i = 0; i < bodies.size(); ++i) add_plan(step.bodies[i], bodies[i], starts, places);
}

void add_plan(const Plan& plan, const Footprint& footprint, Starts starts, BufferPlaces& places) {
  for (const int number : plan.arena) {
    const passes::Buffer& buffer = plan.buffers[number];
    places[&buffer] = {starts[buffer.memory] + footprint.arena.offsets[number],
                       footprint.bytes[number]};
  }
  for (size_t i = 0; i < plan.steps.size(); ++i)
    add_bodies(plan, plan.steps[i], footprint.bodies[i], places);
}

void add_stage(const Stage& stage, BufferPlaces& places) {
  const Segment& segment = *stage.segment;
  const Plan& plan = *segment.plan;
  for (const size_t use : segment.arena)
    places[&plan.buffers[segment.uses[use].buffer]] = {stage.arena.offsets[use], stage.bytes[use]};
  for (const size_t use : segment.born)
    places[&plan.buffers[segment.uses[use].buffer]] = {std::nullopt, stage.bytes[use]};
  for (size_t i = 0; i < segment.steps.size(); ++i)
    add_bodies(plan, segment.steps[i], stage.bodies[i], places);
}

}  // namespace

BufferPlaces places_of(const LastRun& last) {
  BufferPlaces places;
  if (last.instance == nullptr) return places;
  if (const Footprint* footprint = last.instance->footprint())
    add_plan(last.instance->executable().plan(), *footprint, {}, places);
  for (const Trace::Visit& visit : last.trace.visits) {
    if (visit.stage != nullptr) add_stage(*visit.stage, places);
  }
  return places;
}

}  // namespace plait
