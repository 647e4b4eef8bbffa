#include "plait/devices/cpu/grid.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plait::cpu {
namespace {

// In instructions: starting a task, and handing work to other threads.
constexpr double kTaskCost = 200, kSharingCost = 8000;
// One thread is often late or slow. The others can relieve it of all but this much of a task.
constexpr double kWaitedShare = 0.1;
// More tasks than this for each thread balance no better.
constexpr int64_t kMostRounds = 4;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

GridCutter::GridCutter(const loops::Grid& grid, std::span<const Dim> symbols)
    : copies_(grid.copies, symbols), cell_work_(grid.cell_work, symbols) {
  for (size_t i = 0; i < axes_.size(); ++i) {
    const loops::Grid::Axis& axis = grid.axes[i];
    axes_[i] = {Formula(axis.cells, symbols), Formula(axis.most_in_part, symbols),
                Formula(axis.overhead, symbols),
                static_cast<size_t>(std::ranges::find(symbols, axis.parts) - symbols.begin())};
  }
}

int64_t GridCutter::cut(std::span<int64_t> sizes, int threads) const {
  using Pair = std::array<int64_t, 2>;
  const int64_t copies = std::max<int64_t>(copies_(sizes), 1);
  const auto cell_work = static_cast<double>(cell_work_(sizes));
  Pair cells{}, fewest{};
  std::array<double, 2> overhead{};
  for (size_t i = 0; i < axes_.size(); ++i) {
    cells[i] = std::max<int64_t>(axes_[i].cells(sizes), 1);
    fewest[i] = divide_up(cells[i], std::max<int64_t>(axes_[i].most_in_part(sizes), 1));
    overhead[i] = static_cast<double>(axes_[i].overhead(sizes));
  }
  const auto work_of = [&](double first, double second) {
    return kTaskCost + cell_work * first * second + overhead[0] * first + overhead[1] * second;
  };
  const auto mean_work = [&](const Pair& parts) {
    return work_of(static_cast<double>(cells[0]) / static_cast<double>(parts[0]),
                   static_cast<double>(cells[1]) / static_cast<double>(parts[1]));
  };
  const auto time_of = [&](const Pair& parts) {
    const int64_t tasks = copies * parts[0] * parts[1];
    const double largest = work_of(static_cast<double>(divide_up(cells[0], parts[0])),
                                   static_cast<double>(divide_up(cells[1], parts[1])));
    const auto others = static_cast<double>(divide_up(tasks, threads) - 1);
    return others * mean_work(parts) + (1 + kWaitedShare) * largest +
           (tasks > 1 ? kSharingCost : 0);
  };

  Pair best = fewest;
  if (double least = time_of(best); threads > 1 && least > 2 * kSharingCost) {
    const int64_t most = std::min(cells[0], fewest[0] + divide_up(kMostRounds * threads, copies));
    for (int64_t first = fewest[0]; first <= most; ++first) {
      const int64_t rounds = divide_up(copies * first * fewest[1], threads);
      for (int64_t more = 0; more < kMostRounds; ++more) {
        const int64_t second = (rounds + more) * threads / (copies * first);
        const Pair parts = {first, std::clamp(second, fewest[1], cells[1])};
        if (const double time = time_of(parts); time < least) {
          least = time;
          best = parts;
        }
      }
    }
  }
  for (size_t i = 0; i < axes_.size(); ++i) sizes[axes_[i].parts] = best[i];
  return std::llround(std::min(mean_work(best), double{std::numeric_limits<int32_t>::max()}));
}

}  // namespace plait::cpu
