// The lowest layout is NP-hard to find. Each heuristic here gives offsets, and the search ends as
// soon as one meets the bound that the live bytes set.
#include "plait/passes/packing.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <queue>
#include <set>
#include <tuple>
#include <utility>

namespace plait::passes {
namespace {

using Blocks = std::span<const Block>;
using Offsets = std::vector<double>;  // By block.

// `Search` may look at a pair of blocks this many times for each block, and this many besides.
constexpr size_t kEffortPerBlock = 48;
constexpr size_t kSpareEffort = 200'000;
constexpr size_t kMostRounds = 64;

template <typename Key>
std::vector<int> sorted_by(size_t count, Key key) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, key);
  return order;
}

// What an allocator would do as the steps run: the smallest hole that fits, or else the top.
class Allocator {
 public:
  double allocate(double bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return std::exchange(top_, top_ + bytes);
    const auto [size, offset] = *fit;
    take(holes_.find(offset));
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void release(double offset, double bytes) {
    if (const auto above = holes_.find(offset + bytes); above != holes_.end()) bytes += take(above);
    if (auto below = holes_.lower_bound(offset); below != holes_.begin()) {
      if (--below; below->first + below->second == offset) {
        offset = below->first;
        bytes += take(below);
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      add(offset, bytes);
    }
  }

 private:
  void add(double offset, double bytes) {
    if (holes_.emplace(offset, bytes).second) by_size_.emplace(bytes, offset);
  }

  double take(std::map<double, double>::iterator hole) {
    const double bytes = hole->second;
    by_size_.erase({bytes, hole->first});
    holes_.erase(hole);
    return bytes;
  }

  double top_ = 0;
  std::map<double, double> holes_;               // Sizes, by offset.
  std::set<std::pair<double, double>> by_size_;  // Sizes and offsets.
};

Offsets allocate_in_turn(Blocks blocks) {
  const std::vector<int> deaths = sorted_by(blocks.size(), [&](int i) { return blocks[i].last; });
  Offsets offsets(blocks.size());
  Allocator allocator;
  auto dead = deaths.begin();
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (; blocks[*dead].last < blocks[i].first; ++dead)
      allocator.release(offsets[*dead], blocks[*dead].bytes);
    offsets[i] = allocator.allocate(blocks[i].bytes);
  }
  return offsets;
}

// Drops the blocks in the given order.
Offsets stack(Blocks blocks, const std::vector<int>& order) {
  std::vector<Block> ordered;
  ordered.reserve(order.size());
  for (const int i : order) ordered.push_back(blocks[i]);
  const std::vector<std::vector<int>> supports = supports_of(ordered);
  Offsets offsets(blocks.size());
  for (size_t i = 0; i < order.size(); ++i) {
    for (const int lower : supports[i])
      offsets[order[i]] = std::max(offsets[order[i]], offsets[order[lower]] + ordered[lower].bytes);
  }
  return offsets;
}

class Search {
 public:
  explicit Search(Blocks blocks) : blocks_(blocks) {
    const size_t steps = std::ranges::max(blocks, {}, &Block::last).last + 1;
    load_ = load_of(blocks, steps);
    bound_ = std::ranges::max(load_);
  }

  Offsets run() {
    const auto size = [&](int i) { return -blocks_[i].bytes; };
    const auto life = [&](int i) { return blocks_[i].first - blocks_[i].last - 1; };
    const auto area = [&](int i) { return blocks_[i].bytes * life(i); };
    const auto death = [&](int i) { return -blocks_[i].last; };
    const size_t count = blocks_.size();
    if (offer(allocate_in_turn(blocks_)) || offer(stack(blocks_, sorted_by(count, death))))
      return best_;
    const size_t rounds = affordable_rounds();
    if (rounds == 0) return best_;
    find_neighbours();
    const auto crowding = [&](int i) { return std::tuple(-crowding_[i], life(i), size(i)); };
    std::array orders = {sorted_by(count, crowding), sorted_by(count, area), sorted_by(count, life),
                         sorted_by(count, size)};
    for (size_t round = 0; round < rounds; ++round) {
      std::vector<int>& order = orders[round % orders.size()];
      const Offsets offsets = lowest_first(order);
      if (offer(offsets)) break;
      // Those that stuck out choose first next time.
      std::ranges::stable_partition(order,
                                    [&](int i) { return offsets[i] + blocks_[i].bytes > bound_; });
    }
    return best_;
  }

 private:
  // Keeps the lowest layout so far. True if none can be lower.
  bool offer(const Offsets& offsets) {
    double height = 0;
    for (size_t i = 0; i < offsets.size(); ++i)
      height = std::max(height, offsets[i] + blocks_[i].bytes);
    if (best_.empty() || height < height_) {
      height_ = height;
      best_ = offsets;
    }
    return height_ <= bound_;
  }

  // How many later blocks start while block `i` is live.
  size_t born_during(size_t i) const {
    const Blocks later = blocks_.subspan(i + 1);
    return std::ranges::upper_bound(later, blocks_[i].last, {}, &Block::first) - later.begin();
  }

  // A round of `lowest_first` visits each pair of blocks that are live together.
  size_t affordable_rounds() const {
    size_t effort = 0;
    for (size_t i = 0; i < blocks_.size(); ++i) effort += 4 + born_during(i);
    return std::min(kMostRounds, (kEffortPerBlock * blocks_.size() + kSpareEffort) / effort);
  }

  void find_neighbours() {
    neighbours_.resize(blocks_.size());
    crowding_.resize(blocks_.size());
    for (size_t i = 0; i < blocks_.size(); ++i) {
      crowding_[i] = load_[blocks_[i].first];
      for (size_t j = i + born_during(i); j > i; --j) {
        crowding_[i] = std::max(crowding_[i], load_[blocks_[j].first]);
        neighbours_[i].push_back(static_cast<int>(j));
        neighbours_[j].push_back(static_cast<int>(i));
      }
    }
  }

  // Builds from the bottom up: always adds the block that would come to rest lowest, and of
  // several, the first in `order`.
  Offsets lowest_first(const std::vector<int>& order) const {
    Offsets floors(blocks_.size());
    std::vector<bool> placed(blocks_.size());
    using Entry =
        std::pair<double, size_t>;  // A floor, perhaps out of date, and a place in `order`.
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> waiting;
    for (size_t rank = 0; rank < order.size(); ++rank) waiting.emplace(0, rank);
    while (!waiting.empty()) {
      const auto [floor, rank] = waiting.top();
      waiting.pop();
      const int i = order[rank];
      if (floor < floors[i]) {
        waiting.emplace(floors[i], rank);
        continue;
      }
      placed[i] = true;
      for (const int other : neighbours_[i]) {
        if (!placed[other]) floors[other] = std::max(floors[other], floor + blocks_[i].bytes);
      }
    }
    return floors;
  }

  Blocks blocks_;
  std::vector<double> load_;      // By step.
  std::vector<double> crowding_;  // By block: the highest load during its life.
  double bound_ = 0;
  std::vector<std::vector<int>> neighbours_;  // By block: those that are live with it.
  Offsets best_;
  double height_ = 0;
};

}  // namespace

std::vector<double> load_of(Blocks blocks, size_t steps) {
  std::vector<double> load(steps + 1);
  for (const Block& block : blocks) {
    load[block.first] += block.bytes;
    load[block.last + 1] -= block.bytes;
  }
  load.pop_back();
  std::partial_sum(load.begin(), load.end(), load.begin());
  return load;
}

std::vector<Block> pack(Blocks blocks) {
  if (blocks.empty()) return {};
  const Offsets offsets = Search(blocks).run();
  std::vector<Block> packed;
  packed.reserve(blocks.size());
  for (const int i : sorted_by(blocks.size(), [&](int block) { return offsets[block]; }))
    packed.push_back(blocks[i]);
  return packed;
}

std::vector<std::vector<int>> supports_of(Blocks blocks) {
  // From each key to the next, the topmost block so far, or -1.
  std::map<int, int> skyline = {{0, -1}};
  const auto cut_at = [&](int step) {
    const auto next = skyline.upper_bound(step);
    return skyline.try_emplace(next, step, std::prev(next)->second);
  };
  std::vector<std::vector<int>> supports(blocks.size());
  for (size_t i = 0; i < blocks.size(); ++i) {
    const auto begin = cut_at(blocks[i].first);
    const auto end = cut_at(blocks[i].last + 1);
    for (auto piece = begin; piece != end; ++piece) {
      if (piece->second >= 0) supports[i].push_back(piece->second);
    }
    std::ranges::sort(supports[i]);
    supports[i].erase(std::ranges::unique(supports[i]).begin(), supports[i].end());
    begin->second = static_cast<int>(i);
    skyline.erase(std::next(begin), end);
  }
  return supports;
}

}  // namespace plait::passes
