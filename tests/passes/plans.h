// Plans built by hand, for the passes that need nothing of a step but what it reads and makes;
// and a summary of a compiled one.
#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/strings.h"
#include "plait/passes/plan.h"

namespace plait::passes {

// The ops of each step.
inline std::vector<std::string> kernels_of(const Plan& plan) {
  std::vector<std::string> kernels;
  for (const Step& step : plan.steps) {
    kernels.push_back(
        join(step.region->nodes(), " ", [](const Node& node) { return node.op->name(); }));
  }
  return kernels;
}

class PlanBuilder {
 public:
  // A value that is there from the start, in a buffer of its own.
  int given(Buffer::Kind kind, const Dim& bytes, bool written = false) {
    plan.buffers.push_back({.kind = kind, .bytes = bytes, .written = written});
    return add_value(static_cast<int>(plan.buffers.size()) - 1, true);
  }

  // These add a step, and give the value that it makes.
  int make(const Dim& bytes, std::vector<int> inputs = {}) {
    plan.buffers.push_back({.bytes = bytes});
    return add_step(static_cast<int>(plan.buffers.size()) - 1, std::move(inputs), -1);
  }
  int overwrite(int value, std::vector<int> inputs = {}) {
    return add_step(plan.values[value].buffer, std::move(inputs), value);
  }
  int result(std::vector<int> inputs) {
    const int value = make(1, std::move(inputs));
    plan.buffers.back().kind = Buffer::Kind::kResult;
    plan.buffers.back().position = plan.results.size();
    return plan.results.emplace_back(value);
  }

  Plan plan;

 private:
  int add_value(int buffer, bool given) {
    plan.values.push_back({{DType::kUInt8, {plan.buffers[buffer].bytes}}, "", buffer, given});
    return static_cast<int>(plan.values.size()) - 1;
  }

  int add_step(int buffer, std::vector<int> inputs, int overwritten) {
    Step& step = plan.steps.emplace_back();
    step.inputs = std::move(inputs);
    step.overwrites = {overwritten};
    return step.outputs.emplace_back(add_value(buffer, false));
  }
};

// Each step reads two values that are still there, and some overwrite a third. Sizes are in n and
// m.
inline Plan random_plan(std::mt19937& random, int steps) {
  PlanBuilder builder;
  std::vector<int> there;
  const auto pick = [&] {
    // Recent values are the likelier, as in real graphs.
    const size_t reach = random() % 4 == 0 ? there.size() : std::min<size_t>(there.size(), 4);
    return there.end() - 1 - static_cast<ptrdiff_t>(random() % reach);
  };
  for (int i = 0; i < steps; ++i) {
    if (there.size() > 2 && random() % 4 == 0) {
      const int value = *pick();
      std::erase(there, value);
      there.push_back(builder.overwrite(value, {*pick()}));
    } else {
      Dim bytes = Dim("n") * (random() % 3);
      bytes += Dim("m") * Dim("m") * (random() % 2);
      bytes += random() % 300;
      const bool reads = !there.empty() && random() % 5 != 0;
      there.push_back(
          builder.make(bytes, reads ? std::vector{*pick(), *pick()} : std::vector<int>()));
    }
    if (random() % 4 == 0) builder.plan.steps.back().provenance.sequence = 1 + i % 2;
  }
  builder.result({*pick(), there.back()});
  return builder.plan;
}

inline std::vector<int64_t> bytes_at(const Plan& plan, const Sizes& sizes = {}) {
  std::vector<int64_t> bytes;
  bytes.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers) bytes.push_back(buffer.bytes.evaluate(sizes));
  return bytes;
}

// Runs the plan on a model of the arena in which each byte knows which value it belongs to, and
// tells whether every step finds what it reads and what it overwrites.
inline bool runs_intact(const Plan& plan, const std::vector<int64_t>& bytes, const Arena& arena) {
  std::vector<int> owners(arena.bytes, -1);
  const auto memory_of = [&](int value) {
    const int buffer = plan.values[value].buffer;
    if (plan.buffers[buffer].kind != Buffer::Kind::kTemporary) return std::span<int>();
    return std::span(owners).subspan(arena.offsets[buffer], bytes[buffer]);
  };
  const auto holds = [&](int value) {
    return value < 0 ||
           std::ranges::all_of(memory_of(value), [&](int owner) { return owner == value; });
  };
  for (const Step& step : plan.steps) {
    if (!holds(step.overwrites[0])) return false;
    std::ranges::fill(memory_of(step.outputs[0]), step.outputs[0]);
    if (!std::ranges::all_of(step.inputs, holds)) return false;
  }
  return true;
}

}  // namespace plait::passes
