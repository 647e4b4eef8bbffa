// Tensors with data whose strides run over a joint. Joints may nest to any depth, so nothing here
// recurses into them.
#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "plait/core/codes.h"
#include "plait/core/device_reservation.h"
#include "plait/core/error.h"
#include "plait/graph/layout.h"
#include "plait/graph/transfers.h"

namespace plait {
namespace {

// The host's memory, as words of such elements.
const Base& slots_of_memory(DType dtype) {
  static const auto& by_width = *new std::vector<Base>(33, Base::host_memory());
  return by_width[dtype.per_word()];
}

Piece piece_of(const TensorData& data) {
  const Shape& shape = data.type.shape;
  const Dim offset = data.layout.offset(shape, index_over(shape, "i"));
  if (data.joint != nullptr)
    return {&data.joint->base, unflatten_index(offset + data.first, data.joint->base.shape)};
  if (const DType dtype = data.type.dtype; dtype.shares_words()) {
    const intptr_t word = reinterpret_cast<intptr_t>(data.origin) / dtype.word_bytes();
    return {&slots_of_memory(dtype), {offset + data.first + word * dtype.per_word()}};
  }
  const int64_t bytes = data.type.dtype.bytes();
  return {.base = &Base::host_memory(),
          .index = {offset * bytes + reinterpret_cast<intptr_t>(data.origin)},
          .width = bytes};
}

// The view of `data`, in `type`, that shows its element at `source`, if that has strides.
std::optional<TensorData> strided_view(const TensorData& data, const TensorType& type,
                                       const Index& source) {
  auto affine = Layout::affine(type.shape, data.layout.offset(data.type.shape, source));
  if (!affine) return std::nullopt;
  TensorData view = {type,        data.storage, std::move(affine->first),
                     data.origin, data.joint,   data.first};
  if (view.joint != nullptr) {
    view.first += affine->second;
    return view;
  }
  const DType dtype = type.dtype;
  const int64_t start = data.first + affine->second, words = word_of(dtype, start);
  view.origin += words * dtype.word_bytes();
  view.first = start - words * dtype.per_word();
  if (dtype.shares_words()) {
    const int64_t end = start + type.shape.numel().value();
    view.shares_last_word =
        end % dtype.per_word() != 0 && !(fills_words(data) && end == data.type.shape.numel());
  }
  return view;
}

size_t part_at(const Joint& joint, int64_t position_on_axis) {
  return std::upper_bound(joint.starts.begin() + 1, joint.starts.end() - 1, position_on_axis) -
         (joint.starts.begin() + 1);
}

// The same view without its joint, if it lies within one part and has strides there.
std::optional<TensorData> within_one_part(const TensorData& data) {
  if (data.joint == nullptr) return std::nullopt;
  const Joint& joint = *data.joint;
  Index index = piece_of(data).index;
  const Range range = Ranges().of(index[joint.axis]);
  const size_t part = part_at(joint, range.low);
  if (part != part_at(joint, range.high)) return std::nullopt;
  index[joint.axis] -= joint.starts[part];
  return strided_view(joint.parts[part].held(), data.type, index);
}

TensorData all_of(std::shared_ptr<const Joint> joint) {
  const Tensor& first = joint->parts.front();
  TensorData data = {{first.dtype(), joint->base.shape}, first.storage()};
  data.joint = std::move(joint);
  return data;
}

const char* obstacle_by_element(const TensorData& data) {
  const ViewFootprint footprint = footprint_of(data);
  for (const TensorData* leaf : leaves_of(data)) {
    if (!leaf->storage->writable() && may_share(footprint, footprint_of(*leaf)))
      return "read-only memory";
  }
  return may_repeat(footprint) ? "a view that may show one element twice, such as a broadcast"
                               : nullptr;
}

bool is_writable(const std::shared_ptr<const Joint>& joint) {
  if (!joint->writable.load()) joint->writable = obstacle_by_element(all_of(joint)) == nullptr;
  return *joint->writable.load();
}

// A box of indices, in which a tensor has strides over memory.
struct Block {
  Index first;
  Shape shape;
  std::byte* origin;
  Layout layout;
};

// The blocks that make up `data`, if it falls into such.
std::optional<std::vector<Block>> blocks_of(const TensorData& data) {
  const Index variables = index_over(data.type.shape, "i");
  std::vector<Block> blocks;
  for (const Area& area : footprint_of(data).areas) {
    Ranges ranges;
    const auto assume = [&](const Dim& value) { return ranges.assume_nonnegative(value); };
    if (!area.exact || !area.zero.empty() || !std::ranges::all_of(area.nonnegative, assume))
      return std::nullopt;
    const std::optional<Shape> steps = affine_strides(area.position, variables);
    if (!steps) return std::nullopt;
    Block block;
    Ints strides;
    Dim address = area.position;
    for (size_t axis = 0; axis < variables.size(); ++axis) {
      const auto [low, high] = ranges.of(variables[axis]);
      block.first.emplace_back(low);
      block.shape.emplace_back(std::max<int64_t>(high - low + 1, 0));
      strides.push_back((*steps)[axis].value() / area.width);
      address += (*steps)[axis] * (low - variables[axis]);
    }
    if (block.shape.numel() == 0) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the algebra was done on addresses.
    block.origin = reinterpret_cast<std::byte*>(address.value());
    block.layout = Layout::strided(block.shape, std::move(strides));
    blocks.push_back(std::move(block));
  }
  return blocks;
}

void transfer(TensorData joined, TensorData plain, bool into_joined);

// The same by way of a contiguous tensor beside `joined`.
void transfer_staged(const TensorData& joined, const TensorData& plain, bool into_joined) {
  const Tensor staged = Tensor::empty(joined.type, joined.storage->device());
  if (into_joined) copy_elements(plain, staged.held());
  transfer(joined, staged.held(), into_joined);
  if (!into_joined) copy_elements(staged.held(), plain);
}

// Copies between `joined` and `plain`, which has no joint.
void transfer(TensorData joined, TensorData plain, bool into_joined) {
  if (DeviceReservation::of(*joined.storage) != nullptr)
    fail(ErrorKind::kUnsupported, "on a device, a view of a sparse field's tensor needs strides");
  const bool on_host = is_on_host(joined) && is_on_host(plain);
  if (!on_host &&
      (is_on_host(plain) || !joined.storage->is_beside(*plain.storage) || !fills_words(plain)))
    return transfer_staged(joined, plain, into_joined);
  // Where both are row-major, a reshape between them changes nothing.
  while (joined.joint != nullptr && joined.layout.is_row_major() && plain.layout.is_row_major() &&
         joined.type.shape.numel() == joined.joint->base.shape.numel()) {
    const bool single = joined.joint->parts.size() == 1;
    joined = single ? TensorData(joined.joint->parts.front().held()) : all_of(joined.joint);
    plain.type = joined.type;
    if (!single) break;
  }
  if (joined.joint == nullptr)
    return into_joined ? copy_elements(plain, joined) : copy_elements(joined, plain);

  if (joined.type.dtype.shares_words()) {
    if (!on_host) return copy_by_list(joined, plain, into_joined);
    return into_joined ? copy_codes(plain, joined) : copy_codes(joined, plain);
  }

  constexpr int64_t kWorthPlanning = 256;
  const TensorType& type = joined.type;
  const int64_t count = type.shape.numel().value();
  const int64_t bytes = type.dtype.bytes();
  const auto blocks = count < kWorthPlanning ? std::nullopt : blocks_of(joined);
  if (!blocks) {
    if (!on_host) return copy_by_list(joined, plain, into_joined);
    for (int64_t i = 0; i < count; ++i) {
      std::byte* here = cell_of(joined, i).word;
      std::byte* there = cell_of(plain, i).word;
      std::memcpy(into_joined ? here : there, into_joined ? there : here, bytes);
    }
    return;
  }
  const std::shared_ptr<Storage> memory =
      Storage::borrow(nullptr, 0, nullptr, /*writable=*/true, joined.storage->device());
  for (const Block& block : *blocks) {
    std::byte* origin = plain.origin + plain.layout.offset(type.shape, block.first).value() * bytes;
    const Layout layout = Layout::strided(block.shape, plain.layout.strides(type.shape));
    // Of their storage, a copy asks only which memory it is.
    const TensorData here = {{type.dtype, block.shape}, memory, block.layout, block.origin};
    const TensorData there = {here.type, memory, layout, origin};
    into_joined ? copy_elements(there, here) : copy_elements(here, there);
  }
}

}  // namespace

Joint::Joint(std::vector<Tensor> joined, int64_t joined_axis)
    : parts(std::move(joined)), axis(joined_axis), starts{0} {
  for (const Tensor& part : parts) starts.push_back(starts.back() + part.shape()[axis].value());
  base.shape = parts.front().shape().with(axis, starts.back());
  base.joins = true;
  inner = base.shape.strides()[axis].value();
  const Index index = index_over(base.shape, "i");
  for (size_t k = 0; k < parts.size(); ++k) {
    const Shape& shape = parts[k].shape();
    Piece step = {nullptr, index.with(axis, index[axis] - starts[k])};
    step.require_within(step.index[axis], shape[axis]);
    base.add_part(step, piece_of(parts[k].held()), shape,
                  'j' + std::to_string(reinterpret_cast<uintptr_t>(this)));
  }
  if (parts.size() > 1) return;
  // Known from the start, so that the answer passes along a chain of reshapes of any length. Past a
  // joint that is writable only in part, it is left to the views that are in fact written.
  const TensorData& only = parts.front().held();
  const bool in_part = only.joint != nullptr && only.joint->parts.size() == 1 &&
                       only.joint->writable.load() == false;
  writable = !in_part && write_obstacle(only) == nullptr;
}

Joint::~Joint() {
  // The outermost destructor on this thread drops the parts of all the joints within.
  thread_local std::vector<Tensor>* dropping = nullptr;
  if (dropping != nullptr) {
    std::ranges::move(parts, std::back_inserter(*dropping));
    return;
  }
  dropping = &parts;
  while (!parts.empty()) {
    const Tensor last = std::move(parts.back());
    parts.pop_back();
  }
  dropping = nullptr;
}

Tensor join_parts(const std::vector<Tensor>& parts, int64_t axis) {
  std::vector<Tensor> filled;
  Dim extent = 0;
  for (const Tensor& part : parts) {
    if (!part.storage()->is_beside(*parts.front().storage())) {
      fail(ErrorKind::kValue, "concat_: an alias lies in one memory, but these tensors lie on ",
           parts.front().device(), " and ", part.device(), "; concat copies them");
    }
    part.storage()->note_view();
    extent += part.shape()[axis];
    if (part.numel() != 0) filled.push_back(part);
  }
  if (filled.size() > 1) {
    return Tensor(std::make_shared<const TensorData>(
        all_of(std::make_shared<const Joint>(std::move(filled), axis))));
  }
  const Shape shape = parts.front().shape().with(axis, extent);
  return (filled.empty() ? parts : filled).front().view(shape, index_over(shape, "i"));
}

TensorData view_of(const Tensor& tensor, Shape shape, const Index& source) {
  const TensorData& data = tensor.held();
  const TensorType type = {data.type.dtype, std::move(shape)};
  if (type.shape.numel() == 0) return {type, data.storage, {}, cell_of(data, 0).word};
  std::optional<TensorData> view = strided_view(data, type, source);
  if (!view) {
    view =
        strided_view(all_of(std::make_shared<const Joint>(std::vector{tensor}, 0)), type, source);
    if (!view)
      fail(ErrorKind::kValue, "view: the position of the index ", source, " is not affine");
    return std::move(*view);
  }
  while (std::optional<TensorData> simpler = within_one_part(*view)) view = std::move(simpler);
  return std::move(*view);
}

ViewFootprint footprint_of(const TensorData& data) { return {piece_of(data), data.type.shape}; }

Cell cell_of(const TensorData& start, int64_t position) {
  const TensorData* data = &start;
  while (data->joint != nullptr) {
    const Joint& joint = *data->joint;
    position = data->first + data->layout.offset(data->type.shape, position);
    size_t part = 0;
    if (joint.parts.size() > 1) {
      const int64_t row = joint.starts.back() * joint.inner;
      const int64_t within = position % row;
      part = part_at(joint, within / joint.inner);
      const int64_t part_row = (joint.starts[part + 1] - joint.starts[part]) * joint.inner;
      position = position / row * part_row + within - joint.starts[part] * joint.inner;
    }
    data = &joint.parts[part].held();
  }
  const DType dtype = data->type.dtype;
  const int64_t offset = data->first + data->layout.offset(data->type.shape, position);
  const int64_t word = word_of(dtype, offset);
  return {data->origin + word * dtype.word_bytes(), offset - word * dtype.per_word()};
}

std::vector<const TensorData*> leaves_of(const TensorData& data) {
  std::vector<const TensorData*> leaves;
  std::unordered_set<const Joint*> seen;
  for (std::vector<const TensorData*> pending = {&data}; !pending.empty();) {
    const TensorData* next = pending.back();
    pending.pop_back();
    if (next->joint == nullptr) {
      leaves.push_back(next);
    } else if (seen.insert(next->joint.get()).second) {
      for (const Tensor& part : next->joint->parts) pending.push_back(&part.held());
    }
  }
  return leaves;
}

const char* write_obstacle(const TensorData& data) {
  if (data.joint == nullptr && !data.storage->writable()) return "read-only memory";
  if (!data.layout.may_repeat(data.type.shape) &&
      (data.joint == nullptr || is_writable(data.joint)))
    return nullptr;
  return obstacle_by_element(data);
}

void copy_elements(const TensorData& from, const TensorData& to) {
  if (from.joint != nullptr) return transfer(from, to, /*into_joined=*/false);
  if (to.joint != nullptr) return transfer(to, from, /*into_joined=*/true);
  if (!is_on_host(from) || !is_on_host(to)) return copy_across(from, to);
  if (to.type.dtype.shares_words()) return copy_codes(from, to);
  copy_elements(to.type, from.origin, from.layout, to.origin, to.layout);
}

}  // namespace plait
