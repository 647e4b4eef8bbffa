// Finding the order with the lowest peak is NP-hard. This tries three that are cheap to find, one
// greedy and two depth-first, and keeps the order written unless one of them is better.
#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "plait/passes/packing.h"
#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

using Order = std::vector<int>;
using Lists = std::vector<std::vector<int>>;

class Scheduler {
 public:
  explicit Scheduler(const Plan& plan)
      : written_(plan.steps.size()),
        before_(plan.steps.size()),
        after_(plan.steps.size()),
        touched_(plan.steps.size()),
        users_(plan.buffers.size()),
        bytes_(plan.buffers.size()) {
    std::iota(written_.begin(), written_.end(), 0);
    find_dependences(plan);
    find_temporaries(plan);
  }

  Order best() const {
    Order best = written_;
    double lowest = peak(best);
    const auto consider = [&](Order order) {
      PLAIT_CHECK(order.size() == written_.size(), "the steps depend on each other in a cycle");
      if (const double bytes = peak(order); bytes < lowest) {
        lowest = bytes;
        best = std::move(order);
      }
    };
    consider(greedy());
    consider(depth_first(before_));
    consider(depth_first(hungriest_first()));
    return best;
  }

  const Lists& after() const { return after_; }

 private:
  // Records a pair in both directions. All pairs of one `step` must come together.
  static void link(int step, int other, Lists& by_step, Lists& by_other) {
    if (!by_other[other].empty() && by_other[other].back() == step) return;
    by_other[other].push_back(step);
    by_step[step].push_back(other);
  }

  void find_dependences(const Plan& plan) {
    std::vector<int> makers(plan.values.size(), -1);
    Lists readers(plan.values.size());
    std::unordered_map<int, int> latest_of_sequence;
    std::unordered_map<Dim, int> measurers;
    int last_speaker = -1;
    for (const int position : written_) {
      const Step& step = plan.steps[position];
      const auto follow = [&](int other) {
        if (other >= 0 && other != position) link(position, other, before_, after_);
      };
      for (const int value : step.inputs) {
        follow(makers[value]);
        readers[value].push_back(position);
      }
      for (const int value : step.overwrites) {
        if (value < 0) continue;
        follow(makers[value]);
        std::ranges::for_each(readers[value], follow);
      }
      if (step.speaks) follow(std::exchange(last_speaker, position));
      if (const int sequence = step.provenance.sequence; sequence != 0) {
        int& latest = latest_of_sequence.try_emplace(sequence, -1).first->second;
        follow(std::exchange(latest, position));
      }
      for (const Dim& size : measurers.empty() ? std::vector<Dim>() : sizes_needed(plan, step)) {
        if (const auto found = measurers.find(size); found != measurers.end())
          follow(found->second);
      }
      if (step.measures) measurers.emplace(*step.measures, position);
      for (const int value : step.outputs) makers[value] = position;
    }
  }

  void find_temporaries(const Plan& plan) {
    for (const int position : written_) {
      for_each_temporary(plan, plan.steps[position], [&](int buffer) {
        if (users_[buffer].empty()) bytes_[buffer] = plan.buffers[buffer].bytes.estimate();
        link(position, buffer, touched_, users_);
      });
    }
  }

  double peak(const Order& order) const {
    std::vector<size_t> uses(users_.size());
    double live = 0;
    double most = 0;
    for (const int step : order) {
      for (const int buffer : touched_[step]) live += uses[buffer]++ == 0 ? bytes_[buffer] : 0;
      most = std::max(most, live);
      for (const int buffer : touched_[step])
        live -= uses[buffer] == users_[buffer].size() ? bytes_[buffer] : 0;
    }
    return most;
  }

  // Always runs the step that leaves the least memory live.
  Order greedy() const {
    std::vector<double> growth(written_.size());
    for (size_t buffer = 0; buffer < users_.size(); ++buffer) {
      if (users_[buffer].size() > 1) growth[users_[buffer].front()] += bytes_[buffer];
    }
    std::set<std::pair<double, int>> ready;
    for (const int step : written_) {
      if (before_[step].empty()) ready.emplace(growth[step], step);
    }
    std::vector<size_t> uses(users_.size());
    std::vector<size_t> met(written_.size());
    std::vector<bool> done(written_.size());
    Order order;
    while (!ready.empty()) {
      const int step = order.emplace_back(ready.extract(ready.begin()).value().second);
      done[step] = true;
      for (const int buffer : touched_[step]) {
        if (++uses[buffer] + 1 != users_[buffer].size()) continue;
        const int last =
            *std::ranges::find_if(users_[buffer], [&](int user) { return !done[user]; });
        const bool was_ready = ready.erase({growth[last], last}) > 0;
        growth[last] -= bytes_[buffer];
        if (was_ready) ready.emplace(growth[last], last);
      }
      for (const int next : after_[step]) {
        if (++met[next] == before_[next].size()) ready.emplace(growth[next], next);
      }
    }
    return order;
  }

  // Runs each step only when a later one needs it, taking what a step needs in the order given.
  Order depth_first(const Lists& needs) const {
    Order order;
    std::vector<size_t> met(written_.size());
    std::vector<bool> seen(written_.size());
    std::vector<int> stack;
    for (const int root : written_) {
      if (after_[root].empty()) stack.push_back(root);
      while (!stack.empty()) {
        const int step = stack.back();
        if (met[step] == needs[step].size()) {
          order.push_back(step);
          stack.pop_back();
        } else if (const int need = needs[step][met[step]++]; !seen[need]) {
          seen[need] = true;
          stack.push_back(need);
        }
      }
    }
    return order;
  }

  // What each step needs, led by that which takes the most memory beyond what it leaves behind. For
  // a tree, no other depth-first order has a lower peak.
  Lists hungriest_first() const {
    Lists needs = before_;
    std::vector<double> peaks(written_.size());
    std::vector<double> kept(written_.size());
    for (const int step : written_) {
      std::ranges::sort(needs[step], {},
                        [&](int need) { return std::pair(kept[need] - peaks[need], need); });
      double held = 0;
      for (const int need : needs[step]) {
        peaks[step] = std::max(peaks[step], held + peaks[need]);
        held += kept[need];
      }
      double own = 0;
      for (const int buffer : touched_[step]) {
        own += bytes_[buffer];
        const bool passed_on = users_[buffer].back() != step;
        kept[step] += passed_on ? bytes_[buffer] : 0;
      }
      peaks[step] = std::max(peaks[step], own);
    }
    return needs;
  }

  Order written_;
  Lists before_, after_;       // By step: the steps that must precede and follow it.
  Lists touched_;              // By step: temporaries, each once.
  Lists users_;                // By buffer: the steps that touch it, as written.
  std::vector<double> bytes_;  // By buffer.
};

// Launches and uploads return at once, and a download waits for what its device was given before.
// So the devices get all the work that is ready before the host starts on any of its own. A
// download comes only when the host has nothing else to do, and then ahead of the work that it does
// not need.
class Overlapper {
 public:
  Overlapper(const Plan& plan, const Order& order, const Lists& after)
      : plan_(plan), after_(after), unmet_(order.size()), keys_(order.size()) {
    for (int rank = static_cast<int>(order.size()); rank-- > 0;) {
      const int step = order[rank];
      int due = role_of(step) == kDownload ? rank : INT_MAX;
      for (const int next : after[step]) {
        due = std::min(due, keys_[next].due);
        ++unmet_[next];
      }
      keys_[step] = {due, rank, step};
    }
    for (const int step : order) {
      if (unmet_[step] == 0) ready_[role_of(step)].insert(keys_[step]);
    }
  }

  Order run() {
    while (order_.size() < keys_.size()) {
      const std::set<Key>&device = ready_[kDevice], &downloads = ready_[kDownload];
      if (!ready_[kHostWork].empty() || downloads.empty()) {
        take(device.empty() ? kHostWork : kDevice);
      } else if (!device.empty() && device.begin()->due <= downloads.begin()->due) {
        take(kDevice);
      } else {
        const int source = plan_.steps[downloads.begin()->step].device;
        while (!downloads.empty() && plan_.steps[downloads.begin()->step].device == source)
          take(kDownload);
      }
    }
    return std::move(order_);
  }

 private:
  enum Role : uint8_t { kDevice, kHostWork, kDownload };

  struct Key {
    friend auto operator<=>(const Key&, const Key&) = default;

    int due;  // The rank of the first download that needs the step.
    int rank, step;
  };

  Role role_of(int position) const {
    const Step& step = plan_.steps[position];
    const bool to_host = step.outputs.empty() ||
                         plan_.buffers[plan_.values[step.outputs.front()].buffer].memory == kHost;
    return !to_host ? kDevice : step.transfers ? kDownload : kHostWork;
  }

  void take(Role role) {
    const int step = order_.emplace_back(ready_[role].extract(ready_[role].begin()).value().step);
    for (const int next : after_[step]) {
      if (--unmet_[next] == 0) ready_[role_of(next)].insert(keys_[next]);
    }
  }

  const Plan& plan_;
  const Lists& after_;
  // By step.
  std::vector<int> unmet_;
  std::vector<Key> keys_;

  std::array<std::set<Key>, 3> ready_;  // By role.
  Order order_;
};

bool spans_memories(const Plan& plan) {
  std::set<int> memories;
  for (const Step& step : plan.steps) {
    if (step.transfers) return true;
    for (const int value : step.outputs)
      memories.insert(plan.buffers[plan.values[value].buffer].memory);
  }
  return memories.size() > 1;
}

}  // namespace

void schedule(Plan& plan) {
  const Scheduler scheduler(plan);
  Order order = scheduler.best();
  if (spans_memories(plan)) order = Overlapper(plan, order, scheduler.after()).run();
  if (std::ranges::is_sorted(order)) return;
  std::vector<Step> steps;
  steps.reserve(order.size());
  for (const int step : order) steps.push_back(std::move(plan.steps[step]));
  plan.steps = std::move(steps);
}

}  // namespace plait::passes
