#include "plait/lang/levels/stand_ins.h"

#include <algorithm>
#include <utility>

#include "plait/core/error.h"

namespace plait::lang::levels {

int StandIns::array_for(CodeBuilder& builder, const StandIn& wanted, std::string name) {
  for (const auto& [array, known] : arrays_) {
    if (known.kind == wanted.kind && known.node == wanted.node && known.field == wanted.field)
      return array;
  }
  Array made{.name = std::move(name), .dtype = DType::kBool, .extents = wanted.node->shape};
  if (const Store* field = wanted.field) {
    made.dtype = field->dtype;
    made.extents.insert(made.extents.end(), field->element.begin(), field->element.end());
    made.first_index = field->offset;
  } else if (wanted.kind == StandIn::Kind::kExtent) {
    made.dtype = DType::kInt32;
    made.extents = {};
  }
  trees_.insert(wanted.node->tree->shared_from_this());
  return arrays_.emplace(builder.add_array(std::move(made)), wanted).first->first;
}

int StandIns::field(CodeBuilder& builder, const Store& field, std::string name) {
  return array_for(builder, {StandIn::Kind::kField, field.node, &field}, std::move(name));
}

int StandIns::is_active(CodeBuilder& builder, const Node& node, const std::vector<int>& indices) {
  return builder.load(array_for(builder, {StandIn::Kind::kActivity, &node}, node.name()), indices);
}

void StandIns::activate(CodeBuilder& builder, const Node& node, const std::vector<int>& indices) {
  builder.store(array_for(builder, {StandIn::Kind::kActivation, &node}, node.name()), indices,
                builder.constant(true, DType::kBool));
}

void StandIns::deactivate(CodeBuilder& builder, const Node& node, const std::vector<int>& indices) {
  std::vector<int> cell = indices;
  if (node.kind == Node::Kind::kDynamic && std::ssize(cell) < node.rank())
    cell.push_back(builder.constant(0, DType::kInt32));
  builder.store(array_for(builder, {StandIn::Kind::kDeactivation, &node}, node.name()), cell,
                builder.constant(true, DType::kBool));
}

int StandIns::length(CodeBuilder& builder, const Node& dynamic, const std::vector<int>& indices) {
  const int counted = builder.load(lengths_of(builder, dynamic), indices);
  return builder.apply(ScalarOp::kMin,
                       {counted, builder.constant(dynamic.shape.back(), DType::kInt32)});
}

int StandIns::append(CodeBuilder& builder, const Node& dynamic, const std::vector<int>& indices) {
  const int lengths = lengths_of(builder, dynamic);
  const int most = builder.constant(dynamic.shape.back(), DType::kInt32);
  const int position =
      builder.atomic(ScalarOp::kAdd, lengths, indices, builder.constant(1, DType::kInt32));
  builder.begin_if(builder.apply(ScalarOp::kLessEqual, {most, position}));
  builder.atomic(ScalarOp::kMin, lengths, indices, most);
  builder.end();
  return builder.apply(ScalarOp::kMin, {position, most});
}

int StandIns::lengths_of(CodeBuilder& builder, const Node& dynamic) {
  if (dynamic.kind != Node::Kind::kDynamic)
    fail(ErrorKind::kValue, "only a dynamic level has lists, and ", dynamic.name(), " is none");
  return field(builder, *dynamic.entries, dynamic.name());
}

void StandIns::no_activate(const Node& node) {
  trees_.insert(node.tree->shared_from_this());
  if (node.kind != Node::Kind::kDense) barriers_.insert(&node);
}

std::vector<int> StandIns::bounds(CodeBuilder& builder, const Node& node) {
  std::vector<int> bounds;
  for (const int64_t extent : node.shape.empty() ? Ints{1} : node.shape) {
    bounds.push_back(builder.constant(0, DType::kInt32));
    bounds.push_back(builder.constant(extent, DType::kInt32));
  }
  if (node.sparse() != nullptr)
    bounds[1] = builder.load(array_for(builder, {StandIn::Kind::kExtent, &node}, node.name()), {});
  return bounds;
}

const StandIn* StandIns::find(int array) const {
  const auto found = arrays_.find(array);
  return found == arrays_.end() ? nullptr : &found->second;
}

const Node* StandIns::barrier_for(const Node& node) const {
  const Node* above = &node;
  while (above != nullptr && !barriers_.contains(above)) above = above->parent;
  return above;
}

}  // namespace plait::lang::levels
