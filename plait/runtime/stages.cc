// Makes a segment ready for the sizes that a run has found.
#include <algorithm>
#include <utility>

#include "plait/graph/inference.h"
#include "plait/passes/packing.h"
#include "plait/runtime/segments.h"

namespace plait {
namespace {

// For each segment.
constexpr size_t kStagesKept = 32;

// Throws if no tensor can have it.
TensorType type_at(const Segment::Type& type, std::span<const int64_t> sizes) {
  TensorType concrete{type.type->dtype, {}};
  concrete.shape.reserve(type.extents.size());
  for (const Formula& extent : type.extents) concrete.shape.emplace_back(extent(sizes));
  check_type(concrete, "a tensor of the graph");
  return concrete;
}

// Spares `type_at` its allocation for all but types near the limit.
bool is_modest(const Segment::Type& type, std::span<const int64_t> sizes) {
  double bytes = type.type->dtype.bytes();
  for (const Formula& extent : type.extents) {
    const int64_t value = extent(sizes);
    if (value < 0) return false;
    bytes *= static_cast<double>(std::max<int64_t>(value, 1));
  }
  return bytes < kMaxBytes / 2;
}

// Follows `Buffer::below`. Unlike `arena_at` it never packs again, which would cost more than most
// segments do: where sizes depend on data, nearly every run has new ones.
std::vector<int64_t> lay_out(const Segment& segment, Stage& stage) {
  std::vector<int64_t> offsets(segment.uses.size());
  const auto end_of = [&](size_t use) {
    return passes::aligned_end(offsets[use], stage.bytes[use]);
  };
  for (const size_t use : segment.arena) {
    for (const int lower : segment.plan->buffers[segment.uses[use].buffer].below)
      offsets[use] = std::max(offsets[use], end_of(segment.find(lower)));
    stage.arena_bytes = std::max(stage.arena_bytes, end_of(use));
  }
  return offsets;
}

}  // namespace

std::vector<int64_t> Stage::live_bytes() const {
  std::vector<passes::Block> blocks;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const Segment::Use& use = segment->uses[i];
    if (!use.temporary) continue;
    const passes::Step& step = segment->steps[use.first];
    const int64_t needed = step.arena == use.buffer ? peak_of(step, bodies[use.first]) : bytes[i];
    blocks.push_back({use.buffer, use.first, use.last, static_cast<double>(needed)});
  }
  const std::vector<double> live = passes::load_of(blocks, segment->steps.size());
  return {live.begin(), live.end()};
}

Stage SegmentedPlan::make_stage(const Segment& segment, std::span<const int64_t> sizes) const {
  const passes::Plan& plan = *segment.plan;
  Stage stage;
  stage.segment = &segment;
  stage.sizes.reserve(segment.sizes.size());
  for (const size_t size : segment.sizes) stage.sizes.push_back(sizes[size]);

  for (const auto& [condition, requirement, node] : segment.checks) {
    if (condition.holds(sizes)) continue;
    if (node != nullptr) fail_requirement(*node, executable_->named(sizes));
    requirements_->fail(*requirement, executable_->named(sizes));
  }
  for (const Segment::Type& type : segment.types) {
    if (!is_modest(type, sizes)) type_at(type, sizes);
  }
  for (const Segment::Result& result : segment.results)
    stage.result_types.push_back(type_at(result.type, sizes));
  stage.bytes.reserve(segment.uses.size());
  for (const Segment::Use& use : segment.uses) stage.bytes.push_back(use.bytes(sizes));
  stage.bodies.resize(segment.steps.size());
  if (!segment.bodies.empty()) return stage;

  Sizes named;
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    const passes::Step& step = segment.steps[i];
    if (step.arena < 0) continue;
    if (named.empty()) {
      for (const size_t size : segment.sizes)
        named.emplace(executable_->size_names()[size], sizes[size]);
    }
    stage.bytes[segment.find(step.arena)] = measure_bodies(step, named, stage.bodies[i]);
  }
  const std::vector<int64_t> offsets = lay_out(segment, stage);
  const auto locate = [&](int buffer) {
    const size_t use = segment.find(buffer);
    Location location = segment.uses[use].location;
    location.offset = offsets[use];
    location.bytes = stage.bytes[use];
    return location;
  };
  stage.routine = Routine(*executable_,
                          {plan, segment.steps, std::ref(locate), stage.bodies, stage.arena_bytes},
                          sizes, checks_);
  return stage;
}

std::shared_ptr<const Stage> SegmentedPlan::stage_of(const Segment& segment,
                                                     std::span<const int64_t> sizes) const {
  std::vector<std::shared_ptr<const Stage>>& stages = segment.stages;
  std::unique_lock lock(segment.mutex);
  const auto found = std::ranges::find_if(stages, [&](const std::shared_ptr<const Stage>& stage) {
    return std::ranges::equal(stage->sizes, segment.sizes, {}, {},
                              [&](size_t size) { return sizes[size]; });
  });
  if (found != stages.end()) {
    std::rotate(stages.begin(), found, found + 1);
    return stages.front();
  }
  lock.unlock();
  auto stage = std::make_shared<const Stage>(make_stage(segment, sizes));
  lock.lock();
  if (stages.size() == kStagesKept) stages.pop_back();
  stages.insert(stages.begin(), stage);
  return stage;
}

}  // namespace plait
