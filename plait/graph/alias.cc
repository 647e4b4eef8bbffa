#include "plait/graph/alias.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plait/graph/footprints.h"
#include "plait/graph/inlining.h"
#include "plait/graph/layout.h"
#include "plait/graph/op.h"
#include "plait/graph/subgraph.h"

namespace plait {
namespace {

// False if the two are far enough apart that their elements need no look.
bool may_be_related(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.has_data() != b.has_data()) return false;
  if (a.has_data()) return a.may_overlap(b);
  const std::vector<const Value*> roots = roots_of(*a.value());
  const std::unordered_set<const Value*> known(roots.begin(), roots.end());
  return std::ranges::any_of(roots_of(*b.value()),
                             [&](const Value* root) { return known.contains(root); });
}

// Equal for tensors that are aliases by writes alone.
const void* first_identity(const Tensor& tensor) {
  return tensor.value() == nullptr ? tensor.identity() : before_writes(tensor.value());
}

Overlap compare(const ViewFootprint& a, const ViewFootprint& b, bool may_be_identical) {
  if (!may_share(a, b)) return Overlap::kDisjoint;
  return may_be_identical && are_identical(a, b) ? Overlap::kIdentical : Overlap::kOverlapping;
}

Overlap compare(const Tensor& a, const Tensor& b, bool find_identical) {
  const bool one_type = a.type() == b.type();
  if (!may_be_related(a, b)) return Overlap::kDisjoint;
  if (first_identity(a) == first_identity(b)) return Overlap::kIdentical;
  if (a.has_data())
    return compare(footprint_of(a.held()), footprint_of(b.held()), find_identical && one_type);
  Footprints footprints({a.value(), b.value()});
  return compare(footprints.of(*a.value()), footprints.of(*b.value()), find_identical && one_type);
}

// Takes views again in a graph of its own, in which the inputs of open subgraphs are what they
// stand for outside.
class Lifter {
 public:
  Tensor lift(const Tensor& tensor) {
    for (std::vector<const Value*> stack = {tensor.value()}; !stack.empty();) {
      const Value* value = stack.back();
      std::vector<const Value*> sources = sources_of(*value);
      const size_t height = stack.size();
      std::ranges::copy_if(sources, std::back_inserter(stack),
                           [&](const Value* source) { return !lifted_.contains(source); });
      if (stack.size() > height) continue;
      stack.pop_back();
      if (lifted_.contains(value)) continue;
      for (const Value*& source : sources) source = lifted_[source];
      const Node* node = value->producer;
      const bool is_view = node != nullptr && node->op->effect() == Effect::kView;
      lifted_[value] = sources.empty() ? graph_->add_input(value->type, "")
                       : is_view ? graph_->add_node(*node->op, sources, node->attributes).output()
                                 : sources.front();
    }
    return Tensor(lifted_[tensor.value()]);
  }

 private:
  static std::vector<const Value*> sources_of(const Value& value) {
    if (value.kind == Value::Kind::kInput) {
      const Value* outer = SubgraphScope::outer_value(value);
      return outer == nullptr ? std::vector<const Value*>() : std::vector{outer};
    }
    if (value.producer == nullptr || value.producer->op->effect() == Effect::kPure) return {};
    if (value.producer->op->effect() == Effect::kWrite) return {value.producer->inputs.front()};
    return value.producer->inputs;
  }

  GraphPtr graph_ = std::make_shared<Graph>();
  std::unordered_map<const Value*, const Value*> lifted_;
};

Overlap compare_through_subgraphs(const Tensor& a, const Tensor& b, bool find_identical) {
  const auto is_inner = [](const Tensor& tensor) {
    return std::ranges::any_of(roots_of(*tensor.value()), [](const Value* root) {
      return SubgraphScope::outer_value(*root) != nullptr;
    });
  };
  if (a.value() == nullptr || b.value() == nullptr || !(is_inner(a) || is_inner(b)))
    return compare(a, b, find_identical);
  Lifter lifter;
  const Tensor first = lifter.lift(a);
  return compare(first, lifter.lift(b), find_identical);
}

}  // namespace

Overlap overlap(const Tensor& a, const Tensor& b) {
  return compare_through_subgraphs(a, b, /*find_identical=*/true);
}

bool aliases(const Tensor& a, const Tensor& b) {
  return compare_through_subgraphs(a, b, /*find_identical=*/false) != Overlap::kDisjoint;
}

}  // namespace plait
