// Finding the order with the lowest peak is NP-hard. This tries two that are cheap to find, one
// greedy and one depth-first, and keeps the order written unless one of them is better.
#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

using Order = std::vector<int>;

Order written_order(const Plan& plan) {
  Order order(plan.steps.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

class Dependences {
 public:
  Dependences(const Plan& plan, std::span<const double> bytes)
      : plan_(plan),
        bytes_(bytes),
        reads_(plan.steps.size()),
        readers_(plan.buffers.size()),
        writer_(plan.buffers.size(), -1) {
    for (const int step : written_order(plan)) {
      for (const int buffer : plan.steps[step].outputs()) writer_[buffer] = step;
      for (const int buffer : plan.steps[step].inputs()) {
        if (writer_[buffer] < 0 || (!readers_[buffer].empty() && readers_[buffer].back() == step))
          continue;
        readers_[buffer].push_back(step);
        reads_[step].push_back(buffer);
      }
    }
  }

  double peak(const Order& order) const {
    std::vector<size_t> reads_done(readers_.size());
    double live = 0;
    double most = 0;
    for (const int step : order) {
      for (const int buffer : plan_.steps[step].outputs()) live += size(buffer);
      most = std::max(most, live);
      for (const int buffer : plan_.steps[step].outputs())
        live -= readers_[buffer].empty() ? size(buffer) : 0;
      for (const int buffer : reads_[step])
        live -= ++reads_done[buffer] == readers_[buffer].size() ? size(buffer) : 0;
    }
    return most;
  }

  // Always runs the step that leaves the least memory live.
  Order greedy() const {
    std::vector<size_t> reads_done(readers_.size());
    std::vector<size_t> inputs_done(reads_.size());
    std::vector<double> growth(reads_.size());
    std::set<std::pair<double, int>> ready;
    const auto enqueue = [&](int step) {
      growth[step] = 0;
      for (const int buffer : plan_.steps[step].outputs()) growth[step] += size(buffer);
      for (const int buffer : reads_[step])
        growth[step] -= reads_done[buffer] + 1 == readers_[buffer].size() ? size(buffer) : 0;
      ready.emplace(growth[step], step);
    };
    for (const int step : written_order(plan_)) {
      if (reads_[step].empty()) enqueue(step);
    }
    Order order;
    while (!ready.empty()) {
      const int step = order.emplace_back(ready.extract(ready.begin()).value().second);
      for (const int buffer : reads_[step]) {
        if (++reads_done[buffer] + 1 != readers_[buffer].size()) continue;
        for (const int reader : readers_[buffer]) {
          if (ready.erase({growth[reader], reader}) > 0) enqueue(reader);
        }
      }
      for (const int buffer : plan_.steps[step].outputs()) {
        for (const int reader : readers_[buffer]) {
          if (++inputs_done[reader] == reads_[reader].size()) enqueue(reader);
        }
      }
    }
    return order;
  }

  // Runs each step only when a later one needs it.
  Order depth_first() const {
    Order order;
    std::vector<size_t> next_read(reads_.size());
    std::vector<bool> seen(reads_.size());
    for (const int root : written_order(plan_)) {
      if (std::ranges::any_of(plan_.steps[root].outputs(),
                              [&](int buffer) { return !readers_[buffer].empty(); }))
        continue;
      for (std::vector<int> stack = {root}; !stack.empty();) {
        const int step = stack.back();
        if (next_read[step] == reads_[step].size()) {
          order.push_back(step);
          stack.pop_back();
        } else if (const int writer = writer_[reads_[step][next_read[step]++]]; !seen[writer]) {
          seen[writer] = true;
          stack.push_back(writer);
        }
      }
    }
    return order;
  }

 private:
  double size(int buffer) const {
    return plan_.buffers[buffer].kind == Buffer::Kind::kTemporary ? bytes_[buffer] : 0;
  }

  const Plan& plan_;
  std::span<const double> bytes_;
  std::vector<std::vector<int>> reads_;    // By step: the buffers from other steps, each once.
  std::vector<std::vector<int>> readers_;  // By buffer.
  std::vector<int> writer_;
};

}  // namespace

double peak_bytes(const Plan& plan, std::span<const double> bytes) {
  return Dependences(plan, bytes).peak(written_order(plan));
}

void schedule(Plan& plan) {
  std::vector<double> bytes;
  bytes.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers) bytes.push_back(buffer.type.nbytes().estimate());
  const Dependences dependences(plan, bytes);
  const Order best =
      std::ranges::min({written_order(plan), dependences.greedy(), dependences.depth_first()}, {},
                       [&](const Order& order) { return dependences.peak(order); });
  PLAIT_CHECK(best.size() == plan.steps.size());
  std::vector<Step> steps;
  for (const int step : best) steps.push_back(std::move(plan.steps[step]));
  plan.steps = std::move(steps);
}

}  // namespace plait::passes
