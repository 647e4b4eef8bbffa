// Takes a run from one segment to the next.
#include <algorithm>
#include <utility>

#include "plait/runtime/guard.h"
#include "plait/runtime/ports.h"
#include "plait/runtime/segments.h"
#include "plait/runtime/short_array.h"

namespace plait {

class SegmentedPlan::Run {
 public:
  Run(const SegmentedPlan& whole, RunState& state, std::span<int64_t> sizes, Trace* trace)
      : whole_(whole), state_(state), sizes_(sizes), trace_(trace) {}

  void run_outermost() {
    for (const Segment* segment : whole_.outermost_) run_segment(*segment);
    if (!whole_.late_results_.empty()) deliver_late_results();
  }

 private:
  void run_segment(const Segment& segment) {
    std::shared_ptr<const Stage> stage = whole_.stage_of(segment, sizes_);
    for (size_t i = 0; i < segment.results.size(); ++i)
      provide_result(segment.results[i].position, stage->result_types[i]);
    for (const size_t use : segment.born) {
      const Location& location = segment.uses[use].location;
      state_.held[location.position] = state_.allocate(stage->bytes[use], location.memory);
      held_bytes_ += stage->bytes[use];
    }
    if (segment.bodies.empty()) {
      stage->routine.run(state_);
    } else {
      run_control(segment);
    }
    if (segment.measures) {
      PLAIT_CHECK(state_.measured >= 0, "a device measured a size of ", state_.measured);
      sizes_[*segment.measures] = state_.measured;
    }
    if (trace_ != nullptr) note_visit(stage);
    for (const size_t use : segment.dying) {
      Allocation& held = state_.held[segment.uses[use].location.position];
      if (state_.checks.poison) {
        const Memory& memory = state_.executable.memory(segment.uses[use].location.memory);
        memory.fill(held.data, stage->bytes[use], kPoison);
        memory.wait();
      }
      held = {};
      held_bytes_ -= stage->bytes[use];
    }
  }

  void run_control(const Segment& segment) {
    const Control control = segment.steps.front().control;
    if (control == Control::kConditional) {
      run_body(segment.bodies[read<uint8_t>(segment.decider) != 0 ? 0 : 1]);
    } else if (control == Control::kRepeat) {
      for (auto left = read<int64_t>(segment.decider); left > 0; --left) {
        run_body(segment.bodies[0]);
        state_.interruption.note_turn();
      }
    } else {
      state_.held[segment.decider.position] = state_.allocate(1, segment.decider.memory);
      for (run_body(segment.bodies[0]); read<uint8_t>(segment.decider) != 0;
           run_body(segment.bodies[0])) {
        run_body(segment.bodies[1]);
        state_.interruption.note_turn();
      }
      state_.held[segment.decider.position] = {};
    }
  }

  // Nothing that a body measures or holds outlasts it.
  void run_body(const std::vector<const Segment*>& body) {
    const size_t stack_bytes = state_.stack_bytes;
    for (const Segment* segment : body) run_segment(*segment);
    for (const Segment* segment : body) {
      if (segment->measures) sizes_[*segment->measures] = -1;
    }
    state_.stack_bytes = stack_bytes;
  }

  template <typename T>
  T read(const Location& location) const {
    T value;
    state_.executable.memory(location.memory)
        .read(&value, address_of(state_.view_of(location, nullptr)), sizeof(value));
    return value;
  }

  void provide_result(size_t position, const TensorType& type) {
    if (const Tensor& bound = state_.results[position]; bound.defined()) {
      const passes::Plan& plan = state_.executable.plan();
      check_tensor(bound, type, "output", plan.values[plan.results[position]].name);
    }
    state_.provide_result(position, type);
  }

  void deliver_late_results() {
    const passes::Plan& plan = state_.executable.plan();
    const Sizes known = state_.executable.named(sizes_);
    for (const auto& [position, held] : whole_.late_results_) {
      const TensorType type = concrete_type(plan.values[plan.results[position]].type, known);
      provide_result(position, type);
      if (!held) continue;
      const Memory& memory = state_.executable.memory(result_buffer(plan, position).memory);
      memory.copy(state_.results[position].address(), state_.held[*held].data,
                  type.nbytes().value());
      memory.wait();
    }
  }

  void note_visit(const std::shared_ptr<const Stage>& stage) const {
    Trace::Visit& visit = trace_->visits[stage->segment->number];
    if (visit.stage == nullptr ||
        held_bytes_ + stage->arena.bytes > visit.held_bytes + visit.stage->arena.bytes) {
      visit.stage = stage;
      visit.held_bytes = held_bytes_;
    }
    visit.measured = state_.measured;
  }

  const SegmentedPlan& whole_;
  RunState& state_;
  std::span<int64_t> sizes_;
  Trace* trace_;
  int64_t held_bytes_ = 0;
};

void SegmentedPlan::run(RunState& state, std::span<const int64_t> sizes, Trace* trace) const {
  ShortArray<int64_t, 16> known(executable_->size_names().size());
  std::ranges::fill(known.span(), -1);
  std::ranges::copy(sizes, known.span().begin());
  ShortArray<Allocation, 8> held(held_count_);
  state.held = held.span();
  if (trace != nullptr) trace->visits.assign(segments_.size(), {});
  Run(*this, state, known.span(), trace).run_outermost();
  state.held = {};
}

}  // namespace plait
