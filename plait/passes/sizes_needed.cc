// Which named dimensions a step waits for.
#include <unordered_set>
#include <vector>

#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

class Needs {
 public:
  void add(const Plan& plan, const Step& step) {
    for (const Dim& size : step.sizes) add(size);
    add(step.turns);
    if (step.window) {
      add(step.window->offset);
      add(step.window->bytes);
    }
    for (const std::vector<int>* values : {&step.inputs, &step.outputs}) {
      for (const int value : *values) add(plan.buffers[plan.values[value].buffer].bytes);
    }
    for (const Plan& body : step.bodies) add(body);
  }

  std::vector<Dim> take() { return std::move(sizes_); }

 private:
  void add(const Plan& body) {
    for (const Step& step : body.steps) {
      if (step.measures) seen_.insert(*step.measures);
    }
    for (const Step& step : body.steps) add(body, step);
    for (const Buffer& buffer : body.buffers) add(buffer.bytes);
    for (const TensorType& type : body.dynamic_types) {
      for (const Dim& extent : type.shape) add(extent);
    }
    for (const Requirement& requirement : body.requirements) {
      add(requirement.left);
      add(requirement.right);
    }
  }

  void add(const Dim& dim) {
    for (Dim& symbol : dim.symbols()) {
      if (seen_.insert(symbol).second) sizes_.push_back(std::move(symbol));
    }
  }

  std::unordered_set<Dim> seen_;
  std::vector<Dim> sizes_;
};

}  // namespace

std::vector<Dim> sizes_needed(const Plan& plan, const Step& step) {
  Needs needs;
  needs.add(plan, step);
  return needs.take();
}

}  // namespace plait::passes
