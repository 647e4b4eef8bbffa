#include "plait/passes/places.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/updates.h"
#include "plait/ops/ops.h"

namespace plait::passes {
namespace {

// Whether the view shows all of its operand, in the same order.
bool keeps_order(const Node& view) {
  const OpDef& op = view.op->pure();
  if (op.is_keeping_bytes()) return true;
  const Shape& source = view.inputs.front()->shape();
  const Shape& shape = view.output()->shape();
  if (!op.view_map() || source.numel() != shape.numel()) return false;
  const Index index = index_over(shape, "i");
  return flatten_index(op.view_map()({index, source, shape, view.attributes}), source) ==
         flatten_index(index, shape);
}

// Calls `finish` for each place from `start` up that is not `done`, parts first.
template <typename Done, typename Finish>
void complete(Place& start, const Done& done, const Finish& finish) {
  for (Places stack = {&start}; !stack.empty();) {
    Place& place = *stack.back();
    const size_t height = stack.size();
    if (!done(place)) {
      std::ranges::copy_if(place.parts, std::back_inserter(stack),
                           [&](Place* part) { return !done(*part); });
      if (stack.size() > height) continue;
      finish(place);
    }
    stack.pop_back();
  }
}

// The place's view, of what `part` gives for each of its parts.
template <typename Part>
Tensor take_view(const Place& place, const Part& part) {
  std::vector<Tensor> operands;
  for (Place* each : place.parts) operands.push_back(part(each));
  operands.insert(operands.end(), place.indices.begin(), place.indices.end());
  return record(place.view->op->pure(), operands, place.view->attributes).front();
}

}  // namespace

Tensor positions_within(const Place& root, Place& target) {
  std::unordered_map<const Place*, Tensor> positions;
  complete(
      target, [&](const Place& place) { return positions.contains(&place); },
      [&](const Place& place) {
        positions[&place] = place.view != nullptr
                                ? take_view(place, [&](Place* part) { return positions.at(part); })
                            : &place == &root ? positions_in(root.shape())
                                              : ops::full(place.shape(), -1, DType::kInt64);
      });
  return positions.at(&target);
}

void collect_ingredients(Place& place, std::unordered_set<const Place*>& seen,
                         std::vector<Tensor>& ingredients) {
  complete(
      place, [&](const Place& part) { return seen.contains(&part); },
      [&](const Place& part) {
        seen.insert(&part);
        if (part.view == nullptr) ingredients.push_back(part.contents);
        ingredients.insert(ingredients.end(), part.indices.begin(), part.indices.end());
      });
}

Place* Memory::add_root(Tensor contents, Place::Role role) {
  Place& place = places_.emplace_back(std::move(contents));
  place.roots = std::make_shared<const Places>(1, &place);
  place.role = role;
  return &place;
}

Place* Memory::add_view(const Node& view, const Places& operands) {
  Place place{.view = &view};
  const size_t shown = view.op->shown_operands(operands.size());
  place.parts.assign(operands.begin(), operands.begin() + static_cast<ptrdiff_t>(shown));
  for (Place* index : std::span(operands).subspan(shown)) place.indices.push_back(read(*index));
  place.roots = shown == 1 ? operands.front()->roots
                           : std::make_shared<const Places>(roots_under(place.parts));
  return &places_.emplace_back(std::move(place));
}

Tensor with_shape(const Tensor& tensor, const Shape& shape) {
  return tensor.shape() == shape ? tensor : ops::reshape(tensor, shape);
}

Places roots_under(const Places& places) {
  Places roots;
  std::unordered_set<const Place*> seen;
  for (const Place* place : places)
    std::ranges::copy_if(*place->roots, std::back_inserter(roots),
                         [&](Place* root) { return seen.insert(root).second; });
  return roots;
}

Tensor Memory::read(Place& wanted) {
  const auto is_current = [](const Place& place) {
    if (place.view == nullptr) return true;
    return place.contents.defined() && place.contents.value()->graph == GraphScope::current() &&
           std::ranges::all_of(*place.roots,
                               [&](const Place* root) { return root->time <= place.time; });
  };
  complete(wanted, is_current, [&](Place& place) {
    const OriginScope origin(*place.view);
    place.contents = take_view(place, [](const Place* part) { return part->contents; });
    place.time = time_;
  });
  return wanted.contents;
}

void Memory::set(Place& root, Tensor contents) {
  root.contents = std::move(contents);
  root.time = ++time_;
  root.last_write = OriginScope::provenance();
}

void Memory::write(const Node& node, Place& target, const std::vector<Tensor>& operands) {
  const OpDef& op = node.op->pure();
  if (op.patch_rule()) {
    return patch(target, [&](const Tensor& positions) {
      return op.patch_rule()({operands, node.attributes, node.output()->type}, positions);
    });
  }
  std::vector<std::pair<Place*, std::vector<Tensor>>> pending = {{&target, operands}};
  while (!pending.empty()) {
    const auto [place, read] = std::move(pending.back());
    pending.pop_back();
    if (place->view == nullptr || !place->view->is("ConcatInplace")) {
      assign(*place, record(op, read, node.attributes).front());
      continue;
    }
    // The parts do not overlap, so each is written alone, where it lies.
    const auto axis = place->view->attributes.get<int64_t>("axis");
    Shape sizes;
    for (const Place* part : place->parts) sizes.push_back(part->shape()[axis]);
    const size_t first = pending.size();
    for (Place* part : place->parts) pending.push_back({part, {this->read(*part)}});
    for (const Tensor& operand : std::span(read).subspan(1)) {
      const std::vector<Tensor> pieces =
          ops::split(ops::broadcast_to(operand, place->shape()), sizes, axis);
      for (size_t i = 0; i < pieces.size(); ++i) pending[first + i].second.push_back(pieces[i]);
    }
  }
}

void Memory::assign(Place& target, const Tensor& values) {
  Place* whole = &target;
  while (whole->parts.size() == 1 && keeps_order(*whole->view)) whole = whole->parts.front();
  if (whole->view != nullptr)
    return patch(target, [&](const Tensor& positions) { return Patch{positions, values}; });
  // A temporary that is given a copy keeps it, whatever becomes of the source.
  const Node& maker = *values.value()->producer;
  const bool copies = maker.is("Copy") && !whole->role.lasting;
  const Tensor contents = with_shape(
      copies ? ops::clone(ops::broadcast_to(Tensor(maker.inputs.back()), values.shape())) : values,
      whole->shape());
  // What will be patched needs memory of its own.
  set(*whole, !whole->role.patched  ? contents
              : whole->role.lasting ? overwrite(whole->contents, contents)
                                    : ops::clone(contents));
}

void Memory::patch(Place& target, const std::function<Patch(const Tensor& positions)>& rule) {
  for (Place* root : *target.roots)
    set(*root, put(root->contents, rule(positions_within(*root, target))));
}

}  // namespace plait::passes
