// Packs the temporaries at typical sizes, and keeps only who lies directly on whom. Those relations
// give a valid arena at any sizes.
#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/core/storage.h"
#include "plait/passes/packing.h"
#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

// An arena this many times the live bytes is not worth packing again.
constexpr double kTight = 1.01;

// The temporaries that steps touch, in order of first touch.
template <typename Size>
std::vector<Block> find_blocks(const Plan& plan, Size size_of) {
  std::vector<Block> blocks;
  std::vector<int> block_of(plan.buffers.size(), -1);
  int position = 0;
  for (const Step& step : plan.steps) {
    for_each_temporary(plan, step, [&](int buffer) {
      if (block_of[buffer] < 0) {
        block_of[buffer] = static_cast<int>(blocks.size());
        blocks.push_back({buffer, position, position, size_of(buffer)});
      }
      blocks[block_of[buffer]].last = position;
    });
    ++position;
  }
  return blocks;
}

// An empty block counts too, since the packing orders blocks by their offsets.
double padded(double bytes) { return std::max(std::ceil(bytes / kAlignment), 1.0) * kAlignment; }

// Builds an arena from the bottom up.
class Stacker {
 public:
  Stacker(const Plan& plan, std::span<const int64_t> bytes)
      : plan_(plan), bytes_(bytes), arena_{std::vector<int64_t>(bytes.size())} {}

  void raise(int buffer, int lower) {
    arena_.offsets[buffer] = std::max(arena_.offsets[buffer], end_of(lower));
  }
  void settle(int buffer) { arena_.raise(plan_.buffers[buffer].memory, end_of(buffer)); }
  const Arena& arena() const { return arena_; }

 private:
  int64_t end_of(int buffer) const { return aligned_end(arena_.offsets[buffer], bytes_[buffer]); }

  const Plan& plan_;
  std::span<const int64_t> bytes_;
  Arena arena_;
};

// Each memory has an arena of its own.
std::vector<std::vector<Block>> by_memory(const Plan& plan, const std::vector<Block>& blocks) {
  std::vector<std::vector<Block>> groups;
  for (const Block& block : blocks) {
    const auto memory = static_cast<size_t>(plan.buffers[block.buffer].memory);
    groups.resize(std::max(groups.size(), memory + 1));
    groups[memory].push_back(block);
  }
  std::erase_if(groups, [](const std::vector<Block>& group) { return group.empty(); });
  return groups;
}

// Adds the blocks of one segment and memory to the plan's arena. Returns their height.
double stack_up(Plan& plan, std::vector<Block> blocks) {
  if (plan.shares_memory) {
    blocks = pack(blocks);
  } else {
    for (Block& block : blocks) block.first = block.last = 0;
  }
  const std::vector<std::vector<int>> supports = supports_of(blocks);
  std::vector<double> ends(blocks.size());
  double height = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const int lower : supports[i]) {
      plan.buffers[blocks[i].buffer].below.push_back(blocks[lower].buffer);
      ends[i] = std::max(ends[i], ends[lower]);
    }
    height = std::max(height, ends[i] += blocks[i].bytes);
    plan.arena.push_back(blocks[i].buffer);
  }
  return height;
}

}  // namespace

bool is_segmented(const Plan& plan) {
  return plan.checks_itself || std::ranges::any_of(plan.steps, [](const Step& step) {
           return step.measures.has_value() || has_segmented_body(step);
         });
}

bool has_segmented_body(const Step& step) { return std::ranges::any_of(step.bodies, is_segmented); }

std::vector<size_t> segment_ends(const Plan& plan) {
  std::vector<size_t> ends;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const bool stands_alone = has_segmented_body(plan.steps[i]);
    if (stands_alone && i > (ends.empty() ? 0 : ends.back())) ends.push_back(i);
    if (stands_alone || plan.steps[i].measures) ends.push_back(i + 1);
  }
  // What is required of the last size is checked on entering the segment after it.
  if (plan.steps.empty() || !has_segmented_body(plan.steps.back()))
    ends.push_back(plan.steps.size());
  return ends;
}

void Arena::raise(int memory, int64_t end) {
  if (end <= height(memory)) return;
  while (std::cmp_less_equal(heights.size(), memory)) heights.push_back(0);
  bytes = aligned_end(bytes, end - std::exchange(heights[memory], end));
}

// In `Dim`s, whose arithmetic throws where it would overflow.
int64_t aligned_end(int64_t offset, int64_t bytes) {
  return ceil_div(Dim(offset) + bytes, kAlignment) * kAlignment;
}

std::vector<double> live_bytes(const Plan& plan, std::span<const double> bytes) {
  return load_of(find_blocks(plan, [&](int buffer) { return bytes[buffer]; }), plan.steps.size());
}

void place(Plan& plan, bool share) {
  // Typical sizes may be absurd where the real ones are not, and must still add up.
  constexpr double kMostBytes = 0x1p60;
  for (Step& step : plan.steps) {
    if (has_segmented_body(step)) step.arenas.clear();
  }
  const std::vector<Block> blocks = find_blocks(plan, [&](int buffer) {
    return padded(std::fmin(plan.buffers[buffer].bytes.estimate(), kMostBytes));
  });
  plan.shares_memory = share;
  plan.arena.clear();
  double height = 0;
  auto block = blocks.begin();
  int start = 0;
  for (const size_t end : segment_ends(plan)) {
    std::vector<Block> within;
    for (; block != blocks.end() && std::cmp_less(block->first, end); ++block) {
      Buffer& buffer = plan.buffers[block->buffer];
      buffer.below.clear();
      buffer.held =
          std::cmp_greater_equal(block->last, end) || has_segmented_body(plan.steps[block->first]);
      if (!buffer.held)
        within.push_back({block->buffer, block->first - start, block->last - start, block->bytes});
    }
    for (std::vector<Block>& group : by_memory(plan, within))
      height = std::max(height, stack_up(plan, std::move(group)));
    start = static_cast<int>(end);
  }
  plan.typical_arena_bytes = static_cast<int64_t>(std::min(height, kMostBytes));
}

Arena arena_at(const Plan& plan, std::span<const int64_t> bytes) {
  Stacker planned(plan, bytes);
  for (const int buffer : plan.arena) {
    for (const int lower : plan.buffers[buffer].below) planned.raise(buffer, lower);
    planned.settle(buffer);
  }
  // With fixed sizes, packing again would only repeat what `place` did.
  if (!plan.shares_memory || planned.arena().bytes == 0 ||
      std::ranges::all_of(plan.arena,
                          [&](int buffer) { return plan.buffers[buffer].bytes == bytes[buffer]; }))
    return planned.arena();

  const std::vector<std::vector<Block>> groups = by_memory(
      plan,
      find_blocks(plan, [&](int buffer) { return padded(static_cast<double>(bytes[buffer])); }));
  double bound = 0;
  for (const std::vector<Block>& group : groups)
    bound += std::ranges::max(load_of(group, plan.steps.size()));
  if (static_cast<double>(planned.arena().bytes) <= kTight * bound) return planned.arena();

  Stacker repacked(plan, bytes);
  for (const std::vector<Block>& group : groups) {
    const std::vector<Block> blocks = pack(group);
    const std::vector<std::vector<int>> supports = supports_of(blocks);
    for (size_t i = 0; i < blocks.size(); ++i) {
      for (const int lower : supports[i]) repacked.raise(blocks[i].buffer, blocks[lower].buffer);
      repacked.settle(blocks[i].buffer);
    }
  }
  if (repacked.arena().bytes >= planned.arena().bytes) return planned.arena();
  check_arena(plan, bytes, repacked.arena());
  return repacked.arena();
}

}  // namespace plait::passes
