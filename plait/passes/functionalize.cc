#include <algorithm>
#include <deque>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

// A root, or a view of one, with the pure value that it last held.
struct Place {
  Place* parent = nullptr;
  const Node* view = nullptr;  // Makes this place from its parent.
  Tensor contents;
  int64_t version =
      0;  // For a root, the writes so far; for a view, as many as `contents` reflects.
};

class Functionalizer {
 public:
  explicit Functionalizer(const Graph& graph)
      : graph_(graph), rewriter_(graph), places_(graph.values().size()) {}

  GraphPtr run() {
    GraphPtr result = rewriter_.run([&](const Node& node) { visit(node); },
                                    [&](const Value* value) { return read(value); });
    for (const Value& value : graph_.values()) {
      if (value.producer != nullptr || places_[value.id] == nullptr ||
          places_[value.id]->version == 0)
        continue;
      result->add_update(rewriter_[&value].value(), places_[value.id]->contents.value());
    }
    return result;
  }

 private:
  Place& place_of(const Value* value) {
    Place*& place = places_[value->id];
    if (place == nullptr) place = &storage_.emplace_back(nullptr, nullptr, rewriter_[value]);
    return *place;
  }

  // Takes again each view between the value and its root that a write has outdated.
  Tensor read(const Value* value) {
    const int64_t version = place_of(value->root).version;
    std::vector<Place*> outdated;
    for (Place* place = &place_of(value); place->version != version; place = place->parent)
      outdated.push_back(place);
    std::ranges::reverse(outdated);
    for (Place* place : outdated) {
      const OriginScope origin(place->view->origin);
      place->contents =
          record(place->view->op->pure(), {place->parent->contents}, place->view->attributes)
              .front();
      place->version = version;
    }
    return place_of(value).contents;
  }

  // `target` has just been read, so every place above it is current.
  void write(const Value* target, Tensor contents) {
    const int64_t version = place_of(target->root).version + 1;
    for (Place* place = &place_of(target); place != nullptr; place = place->parent) {
      // The two shapes are equal whenever the graph runs, but may be written differently.
      if (contents.shape() != place->contents.shape())
        contents = ops::reshape(contents, place->contents.shape());
      place->contents = contents;
      place->version = version;
      if (place->parent == nullptr) continue;
      const Node& view = *place->view;
      contents = view.op->pure().write_back()(
          {{place->parent->contents}, view.attributes, view.output()->type}, contents);
    }
  }

  void visit(const Node& node) {
    if (node.op->effect() == Effect::kView) {
      places_[node.output()->id] =
          &storage_.emplace_back(&place_of(node.inputs.front()), &node, Tensor(), -1);
      return;
    }
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const Value* input : node.inputs) operands.push_back(read(input));
    const std::vector<Tensor> results = record(node.op->pure(), operands, node.attributes);
    for (size_t i = 0; i < results.size(); ++i) rewriter_.map(node.outputs[i], results[i]);
    if (node.op->effect() == Effect::kWrite) {
      write(node.inputs.front(), results.front());
      places_[node.output()->id] = &place_of(node.inputs.front());
    }
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::deque<Place> storage_;
  std::vector<Place*> places_;  // By value.
};

}  // namespace

GraphPtr functionalize(const Graph& graph) { return Functionalizer(graph).run(); }

}  // namespace plait::passes
