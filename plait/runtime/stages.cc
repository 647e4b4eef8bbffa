// Makes a segment ready for the sizes that a run has found.
#include <algorithm>
#include <ranges>
#include <utility>

#include "plait/graph/inference.h"
#include "plait/passes/packing.h"
#include "plait/runtime/segments.h"

namespace plait {
namespace {

// For each segment.
constexpr size_t kStagesKept = 32;

void evaluate(const Segment::Type& type, std::span<const int64_t> sizes, TensorType& concrete) {
  concrete.dtype = type.type->dtype;
  concrete.shape.clear();
  for (const Formula& extent : type.extents) concrete.shape.emplace_back(extent(sizes));
}

// True of all types but those that are near the limit or impossible. It allocates nothing.
bool is_modest(const Segment::Type& type, std::span<const int64_t> sizes) {
  double bytes = type.type->dtype.bytes();
  for (const Formula& extent : type.extents) {
    const int64_t value = extent(sizes);
    if (value < 0) return false;
    bytes *= static_cast<double>(std::max<int64_t>(value, 1));
  }
  return 2 * bytes < kMaxBytes;
}

// Follows `Buffer::below`. Unlike `arena_at` it never packs again, which would cost more than most
// segments do: where sizes depend on data, nearly every run has new ones.
void lay_out(const Segment& segment, Stage& stage) {
  std::vector<int64_t>& offsets = stage.arena.offsets;
  offsets.assign(segment.uses.size(), 0);
  const auto end_of = [&](size_t use) {
    return passes::aligned_end(offsets[use], stage.bytes[use]);
  };
  for (const size_t use : segment.arena) {
    for (const int lower : segment.plan->buffers[segment.uses[use].buffer].below)
      offsets[use] = std::max(offsets[use], end_of(segment.find(lower)));
    stage.arena.raise(segment.uses[use].location.memory, end_of(use));
  }
}

}  // namespace

std::vector<int64_t> Stage::live_bytes() const {
  std::vector<passes::Block> blocks;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const Segment::Use& use = segment->uses[i];
    if (!use.temporary) continue;
    const passes::Step& step = segment->steps[use.first];
    int64_t needed = bytes[i];
    if (std::ranges::count(step.arenas, use.buffer) > 0)
      needed = use.buffer == step.arenas[0] ? peak_of(step, bodies[use.first]) : 0;
    blocks.push_back({use.buffer, use.first, use.last, static_cast<double>(needed)});
  }
  const std::vector<double> live = passes::load_of(blocks, segment->steps.size());
  return {live.begin(), live.end()};
}

void SegmentedPlan::fill_stage(const Segment& segment, std::span<const int64_t> sizes,
                               Stage& stage) const {
  for (const auto& [condition, requirement, node] : segment.checks) {
    if (condition.holds(sizes)) continue;
    if (node != nullptr) fail_requirement(*node, executable_->named(sizes));
    requirements_->fail(*requirement, executable_->named(sizes));
  }
  for (const Segment::Type& type : segment.types) {
    if (!is_modest(type, sizes)) concrete_type(*type.type, executable_->named(sizes));
  }

  stage.segment = &segment;
  stage.result_types.resize(segment.results.size());
  for (size_t i = 0; i < segment.results.size(); ++i)
    evaluate(segment.results[i].type, sizes, stage.result_types[i]);
  stage.bytes.resize(segment.uses.size());
  for (size_t i = 0; i < segment.uses.size(); ++i) stage.bytes[i] = segment.uses[i].bytes(sizes);
  stage.bodies.resize(segment.steps.size());
  stage.arena.bytes = 0;
  stage.arena.heights.clear();
  if (!segment.bodies.empty()) return;

  Sizes named;
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    const passes::Step& step = segment.steps[i];
    if (step.control == Control::kNone) continue;
    if (named.empty()) {
      for (const size_t size : segment.sizes)
        named.emplace(executable_->size_names()[size], sizes[size]);
    }
    stage.bodies[i] = measure_bodies(step, named);
    for (const int buffer : step.arenas) {
      stage.bytes[segment.find(buffer)] =
          largest_arena(stage.bodies[i], segment.plan->buffers[buffer].memory);
    }
  }
  lay_out(segment, stage);
  const auto locate = [&](int buffer) {
    const size_t use = segment.find(buffer);
    Location location = segment.uses[use].location;
    location.offset = stage.arena.offsets[use];
    location.bytes = stage.bytes[use];
    return location;
  };
  stage.routine.assemble(
      *executable_, {*segment.plan, segment.steps, std::ref(locate), stage.bodies, stage.arena},
      sizes, checks_);
}

template <typename Fill>
std::shared_ptr<const Stage> StageCache::find_or_fill(std::span<const size_t> positions,
                                                      std::span<const int64_t> sizes,
                                                      const Fill& fill) {
  const auto wanted = positions | std::views::transform([&](size_t i) { return sizes[i]; });
  uint64_t hash = 0;
  for (const int64_t size : wanted) hash = hash * 0x9E3779B97F4A7C15 + static_cast<uint64_t>(size);

  std::unique_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.hash == hash && entry.stage != nullptr &&
        std::ranges::equal(entry.stage->sizes, wanted))
      return entry.stage;
  }
  if (entries_.size() < kStagesKept) entries_.emplace_back();
  const size_t slot = std::exchange(oldest_, (oldest_ + 1) % kStagesKept);
  // Only the lock gives out copies, so no run can take up one that none holds now. Letting go of
  // the entry's own copy then orders what follows after the runs that used it.
  std::shared_ptr<Stage> stage;
  if (entries_[slot].stage.use_count() == 1) stage = entries_[slot].stage;
  entries_[slot].stage = nullptr;
  lock.unlock();

  if (stage == nullptr) stage = std::make_shared<Stage>();
  stage->sizes.assign(wanted.begin(), wanted.end());
  fill(*stage);
  lock.lock();
  entries_[slot] = {hash, stage};
  return stage;
}

std::shared_ptr<const Stage> SegmentedPlan::stage_of(const Segment& segment,
                                                     std::span<const int64_t> sizes) const {
  return segment.stages.find_or_fill(segment.sizes, sizes,
                                     [&](Stage& stage) { fill_stage(segment, sizes, stage); });
}

}  // namespace plait
