#include "plait/lang/levels/levels.h"

#include <algorithm>
#include <map>

#include "plait/core/device_memory.h"
#include "plait/core/error.h"
#include "plait/graph/lang/code.h"
#include "plait/lang/levels/transfers.h"
#include "plait/ops/ops.h"

namespace plait::lang {
namespace {

using levels::Store;
using Kind = levels::Node::Kind;

// A position among a pointer's cells is an `int64`.
constexpr double kMostCells = 0x1p62;

// By the axis's number.
std::map<int64_t, int64_t> multiplied(const levels::Node& parent, const Ints& extents,
                                      const Ints& axes) {
  if (axes.size() != extents.size()) {
    fail(ErrorKind::kValue, "a level needs an extent for each axis, got ", extents.size(), " for ",
         axes.size(), " axes");
  }
  std::map<int64_t, int64_t> shape;
  for (const int64_t axis : parent.axes) shape[axis] = parent.extent(axis);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < 0 || axes[i] >= kMaxRank)
      fail(ErrorKind::kValue, "expected an axis from 0 to ", kMaxRank - 1, ", got ", axes[i]);
    int64_t& extent = shape.try_emplace(axes[i], 1).first->second;
    if (extents[i] < 1 || extents[i] > kMostExtent / extent) {
      fail(ErrorKind::kValue, "a level's extent must be from 1 to ", kMostExtent, ", but axis ",
           axes[i], " would have ", extent, " x ", extents[i]);
    }
    extent *= extents[i];
  }
  return shape;
}

}  // namespace

Level Level::root(const std::string& device) {
  const auto tree = std::make_shared<levels::Tree>();
  tree->device = DeviceMemory::name_for(device);
  return Level(tree->nodes.emplace_back(tree.get(), nullptr, Kind::kDense));
}

Level Level::dense(const Ints& extents, const Ints& axes) const {
  return add(Kind::kDense, extents, axes, 0);
}

Level Level::bitmasked(const Ints& extents, const Ints& axes) const {
  return add(Kind::kBitmasked, extents, axes, 0);
}

Level Level::pointer(const Ints& extents, const Ints& axes, int64_t capacity) const {
  if (capacity < 0 || capacity >= kMostExtent) {
    fail(ErrorKind::kValue, "a pointer's capacity must be from 1 to ", kMostExtent - 1,
         " blocks, got ", capacity);
  }
  return add(Kind::kPointer, extents, axes, capacity);
}

Level Level::dynamic(int64_t extent, int64_t axis) const {
  const int64_t next = node_->axes.empty() ? 0 : node_->axes.back() + 1;
  if (axis != -1 && axis < next) {
    fail(ErrorKind::kValue, "a dynamic level needs an axis after those above it, which are ",
         node_->axes, ", got ", axis);
  }
  return add(Kind::kDynamic, {extent}, {std::max(axis, next)}, 0);
}

Level Level::add(Kind kind, const Ints& extents, const Ints& axes, int64_t capacity) const {
  levels::Tree& tree = *node_->tree;
  levels::Node made{&tree, node_.get(), kind};
  double cells = 1;
  for (const auto& [axis, extent] :
       multiplied(*node_, extents, axes.empty() ? Ints::range(0, std::ssize(extents)) : axes)) {
    made.axes.push_back(axis);
    made.shape.push_back(extent);
    cells *= static_cast<double>(extent);
  }
  if (kind != Kind::kDense && extents.empty())
    fail(ErrorKind::kValue, "a pointer or bitmasked level needs at least one axis, got 0");
  if (kind == Kind::kPointer && cells > kMostCells)
    fail(ErrorKind::kValue, "a pointer level may have 2^62 cells, but its shape is ", made.shape);
  made.capacity = static_cast<int64_t>(std::min(static_cast<double>(capacity), cells));

  const std::lock_guard lock(tree.mutex);
  tree.transfers.clear();
  levels::Node& node = tree.nodes.emplace_back(std::move(made));
  node.pointer = kind == Kind::kPointer ? &node : node_->pointer;
  const auto store = [&](Store::Kind what, DType dtype) {
    return &tree.stores.emplace_back(&node, what, dtype);
  };
  if (kind == Kind::kPointer) {
    node.entries = store(Store::Kind::kTable, DType::kInt32);
    node.owners = store(Store::Kind::kOwners, cells <= INT32_MAX ? DType::kInt32 : DType::kInt64);
    node.count = store(Store::Kind::kCount, DType::kInt32);
  } else if (kind == Kind::kBitmasked) {
    node.entries = store(Store::Kind::kMask, DType::kBool);
    node.visits = store(Store::Kind::kVisits, DType::kBool);
  } else if (kind == Kind::kDynamic) {
    node.entries = &tree.stores.emplace_back(node_.get(), Store::Kind::kLengths, DType::kInt32);
    node.visits = &tree.stores.emplace_back(node_.get(), Store::Kind::kVisits, DType::kInt32);
  }
  return Level(node);
}

Field Level::place(std::string name, DType dtype, Ints element, Ints offset) const {
  if (std::ranges::any_of(element, [](int64_t n) { return n < 1 || n > kMostExtent; }))
    fail(ErrorKind::kValue, "expected positive extents for an element of ", name, ", got ",
         element);
  if (!offset.empty() && offset.size() != shape().size()) {
    fail(ErrorKind::kValue, "expected an offset for each of the ", shape().size(), " axes of ",
         name, ", got ", offset.size());
  }
  levels::Tree& tree = *node_->tree;
  const std::lock_guard lock(tree.mutex);
  tree.transfers.clear();
  return Field(
      tree.share(tree.stores.emplace_back(node_.get(), Store::Kind::kField, dtype, std::move(name),
                                          std::move(element), std::move(offset))));
}

void Level::deactivate_all() const {
  levels::deactivation(*node_)->run({scalar_tensor(true, DType::kBool)}, levels::operand_for);
}

TensorType Field::dense_type() const {
  Ints extents = store_->node->shape;
  extents.insert(extents.end(), store_->element.begin(), store_->element.end());
  return {store_->dtype, Shape(extents)};
}

Tensor Field::to_dense(const Source& source) const {
  const TensorType type = dense_type();
  Tensor dense = ops::clone(ops::zeros(type.shape, type.dtype));
  levels::transfer(levels::Task::kReadAll, {*store_})->run({dense}, source);
  return dense;
}

void Field::assign(const Tensor& dense, const Source& source) const {
  if (dense.type() != dense_type()) {
    fail(dense.dtype() == store_->dtype ? ErrorKind::kValue : ErrorKind::kType, "cannot assign ",
         dense.type(), " to the field ", store_->field_name, ", which is ", dense_type());
  }
  levels::transfer(levels::Task::kWriteAll, {*store_})->run({dense}, source);
}

}  // namespace plait::lang
