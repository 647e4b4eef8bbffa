// Follows the steps with the live temporaries kept in order of address. They are all apart exactly
// if each is below the next, so only pairs that become neighbours need a proof.
#include <algorithm>
#include <functional>
#include <set>
#include <unordered_set>
#include <utility>

#include "plait/core/storage.h"
#include "plait/passes/check_plan.h"

namespace plait::passes {
namespace {

// Calls `check(lower, upper, step)` for each two temporaries of one memory that are neighbours by
// `height` among those live during a step. One whose height is negative takes no memory.
void for_each_neighbours(const Plan& plan, const std::function<int64_t(int)>& height,
                         const std::function<void(int, int, size_t)>& check) {
  const auto temporaries_of = [&](const Step& step, std::vector<int>& buffers) {
    buffers.clear();
    for (const int value : step.inputs) buffers.push_back(plan.values[value].buffer);
    for (const int value : step.outputs) buffers.push_back(plan.values[value].buffer);
    buffers.insert(buffers.end(), step.arenas.begin(), step.arenas.end());
    std::erase_if(buffers, [&](int buffer) {
      return plan.buffers[buffer].kind != Buffer::Kind::kTemporary || plan.buffers[buffer].held ||
             height(buffer) < 0;
    });
  };
  std::vector<int> touched;
  std::vector<size_t> touches_left(plan.buffers.size());
  for (const Step& step : plan.steps) {
    temporaries_of(step, touched);
    for (const int buffer : touched) ++touches_left[buffer];
  }

  // Two that were neighbours of a third stay in order when it goes, so only arrivals matter.
  using Place = std::pair<int, int64_t>;
  const auto place_of = [&](int buffer) {
    return Place(plan.buffers[buffer].memory, height(buffer));
  };
  std::set<std::pair<Place, int>> live;
  std::vector<decltype(live)::iterator> arrivals;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    temporaries_of(plan.steps[step], touched);
    arrivals.clear();
    for (const int buffer : touched) {
      if (const auto [entry, added] = live.emplace(place_of(buffer), buffer); added)
        arrivals.push_back(entry);
    }
    const auto check_pair = [&](auto lower, auto upper) {
      if (lower->first.first == upper->first.first) check(lower->second, upper->second, step);
    };
    for (const auto entry : arrivals) {
      if (entry != live.begin()) check_pair(std::prev(entry), entry);
      if (std::next(entry) != live.end()) check_pair(entry, std::next(entry));
    }
    for (const int buffer : touched) {
      if (--touches_left[buffer] == 0) live.erase({place_of(buffer), buffer});
    }
  }
}

}  // namespace

void check_relations(const Plan& plan) {
  std::vector<int> ranks(plan.buffers.size(), -1);
  std::vector<std::pair<int, int>> relations;
  int next_rank = 0;
  for (const int buffer : plan.arena) {
    PLAIT_CHECK(ranks.at(buffer) < 0, "buffer ", buffer, " is in the arena twice");
    for (const int lower : plan.buffers[buffer].below) {
      PLAIT_CHECK(ranks.at(lower) >= 0, "buffer ", buffer, " is laid out before buffer ", lower,
                  ", which is below it");
      relations.emplace_back(lower, buffer);
    }
    ranks[buffer] = next_rank++;
  }
  std::ranges::sort(relations);

  const auto lies_below = [&](int lower, int upper) {
    if (std::ranges::binary_search(relations, std::pair(lower, upper))) return true;
    std::unordered_set<int> seen;
    for (std::vector<int> open = {upper}; !open.empty();) {
      const int buffer = open.back();
      open.pop_back();
      for (const int next : plan.buffers[buffer].below) {
        if (next == lower) return true;
        if (ranks[next] > ranks[lower] && seen.insert(next).second) open.push_back(next);
      }
    }
    return false;
  };
  for_each_neighbours(
      plan,
      [&](int buffer) {
        PLAIT_CHECK(ranks[buffer] >= 0, "buffer ", buffer, " is not in the arena");
        return ranks[buffer];
      },
      [&](int lower, int upper, size_t step) {
        PLAIT_CHECK(lies_below(lower, upper), "buffers ", lower, " and ", upper,
                    " are both live in step ", step, ", and may overlap");
      });
}

void check_arena(const Plan& plan, std::span<const int64_t> bytes, const Arena& arena) {
  for_each_neighbours(
      plan,
      [&](int buffer) {
        const int64_t offset = arena.offsets[buffer];
        PLAIT_CHECK(offset >= 0 && offset % kAlignment == 0 &&
                        bytes[buffer] <= arena.height(plan.buffers[buffer].memory) - offset,
                    "buffer ", buffer, " is misaligned or outside the arena");
        return bytes[buffer] == 0 ? -1 : offset;
      },
      [&](int lower, int upper, size_t step) {
        PLAIT_CHECK(arena.offsets[lower] + bytes[lower] <= arena.offsets[upper], "buffers ", lower,
                    " and ", upper, " are both live in step ", step, ", and overlap");
      });
}

}  // namespace plait::passes
