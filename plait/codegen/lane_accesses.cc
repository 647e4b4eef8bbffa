#include "plait/codegen/lane_accesses.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "plait/codegen/lane_values.h"

namespace plait::codegen {
namespace {

using loops::Buffer;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr int kCacheLine = 64;
constexpr int kMostEntries = 16;

int64_t constant_term(const Dim& dim) {
  const std::vector<Term> terms = dim.terms();
  return !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
}

}  // namespace

// One that the loop only reads was filled before it, and serves all lanes.
bool LaneAccesses::is_private(int buffer) const {
  return out_.kernel().buffers[buffer].role == Buffer::Role::kPrivate && variation_.writes(buffer);
}

int LaneAccesses::copies_of(int buffer) {
  std::vector<Buffer>& buffers = out_.kernel().buffers;
  const auto [entry, is_new] = copies_.try_emplace(buffer, static_cast<int>(buffers.size()));
  if (is_new) {
    Buffer copies = buffers[buffer];
    copies.elements *= indices_.lanes();
    buffers.push_back(std::move(copies));
  }
  return entry->second;
}

bool LaneAccesses::owns_element(const Instruction& atomic) const {
  if (is_exchange(atomic)) return false;
  if (is_private(atomic.buffer)) return true;
  const Dim stride = indices_.stride_of(atomic.index).value_or(0);
  return atomic.exclusive && stride.is_static() && stride != 0;
}

// The buffer must be whole elements, so that one entry in range puts the others in range too.
std::optional<LaneAccesses::Place> LaneAccesses::place_of(const Instruction& access) const {
  if (!out_.kernel().handwritten || indices_.upper_half() || is_private(access.buffer))
    return std::nullopt;
  const Dim stride = indices_.stride_of(access.index).value_or(0);
  if (!stride.is_static() || stride < 2 || stride > kMostEntries) return std::nullopt;
  const auto size = static_cast<int>(stride.value());
  const auto entry = static_cast<int>((constant_term(access.index) % size + size) % size);
  const Dim start = access.index - entry;
  if (!is_multiple(start, size) ||
      !is_multiple(out_.kernel().buffers[access.buffer].elements, size))
    return std::nullopt;
  return Place{start, size, entry};
}

Register LaneAccesses::mask_of(const Instruction& access, Register live, int repeats) {
  const Register mask = both(out_, live, access.mask);
  if (!mask.defined()) return mask;
  const Register wide = splat(out_, mask, indices_.lanes());
  return repeats == 1 ? wide : interleave(out_, std::vector(repeats, wide));
}

Register LaneAccesses::emit_uniform(Instruction access, Register live) {
  if (access.mask.lanes > 1) access.mask = any_lane(out_, both(out_, live, access.mask));
  if (access.result.defined()) access.result = out_.new_register(access.result.dtype);
  return out_.emit(std::move(access));
}

// A lane that is not masked off lies within the buffer, so a small one needs only the low bits.
Register LaneAccesses::addresses_of(const Instruction& access) {
  const bool is_regular = !access.mask.defined() && indices_.stride_of(access.index);
  const bool is_small =
      provably_at_most(out_.kernel().buffers[access.buffer].elements, INT32_MAX) ||
      provably_at_most(access.index, INT32_MAX);
  const bool narrow = is_small && !is_regular && out_.kernel().handwritten;
  return out_.cast(indices_.lanes_of(access.index, narrow ? DType::kInt32 : DType::kInt64),
                   DType::kInt64);
}

Register LaneAccesses::emit(Instruction access, Register live) {
  const int lanes = indices_.lanes();
  const bool loads = access.opcode == Opcode::kLoad;
  access.mask = mask_of(access, live);
  if (loads) {
    access.result = out_.new_register(access.result.dtype, lanes);
  } else {
    access.operands[0] = splat(out_, access.operands[0], lanes);
  }
  Register addresses;
  if (is_private(access.buffer)) {
    access.buffer = copies_of(access.buffer);
    access.index *= lanes;
    if (indices_.varies(access.index)) {
      const Register firsts = indices_.lanes_of(access.index, DType::kInt32);
      addresses = out_.apply(ScalarOp::kAdd, {firsts, lane_ids(out_, DType::kInt32, lanes)});
      addresses = out_.cast(addresses, DType::kInt64);
    }
  } else if (indices_.stride_of(access.index).value_or(0) != 1) {
    addresses = addresses_of(access);
  } else if (indices_.upper_half()) {
    access.upper_half = access.index + *indices_.upper_half();
  }
  if (addresses.defined()) {
    access.opcode = loads ? Opcode::kGather : Opcode::kScatter;
    access.operands.push_back(addresses);
    access.index = 0;
    access.streaming = false;
  }
  return out_.emit(std::move(access));
}

// A constant distance tells two entries apart, unless it leads to the same entry of another lane,
// which an exclusive atomic may update too.
void LaneAccesses::settle_before(const Instruction& access) {
  const auto may_meet = [&](const Element& element) {
    return std::ranges::any_of(element.stores, [&](const auto& entry) {
      if (entry.second.buffer != access.buffer) return false;
      const Dim distance = entry.second.index - access.index;
      return !distance.is_static() || distance.value() % element.place.size == 0;
    });
  };
  if (std::ranges::any_of(waiting_, may_meet)) flush();
}

Register LaneAccesses::load(const Instruction& load, Register live) {
  settle_before(load);
  if (!indices_.varies(load.index) && !is_private(load.buffer)) return emit_uniform(load, live);
  const std::optional<Place> place = place_of(load);
  if (!place) return emit(load, live);
  const Register mask = mask_of(load, live, place->size);
  const Register elements =
      load_lanes(out_, load.buffer, place->start, indices_.lanes() * place->size, mask);
  return every_nth(out_, elements, place->entry, place->size);
}

void LaneAccesses::store(const Instruction& store, Register live) {
  settle_before(store);
  const std::optional<Place> place = place_of(store);
  if (!place) {
    const bool uniform =
        store.operands[0].lanes == 1 && !indices_.varies(store.index) && !is_private(store.buffer);
    uniform ? emit_uniform(store, live) : emit(store, live);
    return;
  }
  auto element = std::ranges::find_if(waiting_, [&](const Element& other) {
    const Instruction& fellow = other.stores.begin()->second;
    return fellow.buffer == store.buffer && fellow.mask.id == store.mask.id &&
           other.place.start == place->start;
  });
  if (element == waiting_.end()) element = waiting_.insert(element, {*place, live, {}});
  element->stores.emplace(place->entry, store);
  if (std::ssize(element->stores) < place->size) return;

  std::vector<Register> entries;
  for (const auto& [entry, fellow] : element->stores)
    entries.push_back(splat(out_, fellow.operands[0], indices_.lanes()));
  waiting_.erase(element);
  const Register elements = interleave(out_, std::move(entries));
  out_.store(store.buffer, place->start, elements, mask_of(store, live, place->size));
}

void LaneAccesses::flush() {
  for (const Element& element : std::exchange(waiting_, {})) {
    for (const auto& [entry, store] : element.stores) emit(store, element.live);
  }
}

// One for each cache line that the lanes span, wherever the first lies within its line.
void LaneAccesses::prefetch(const Instruction& prefetch) {
  if (!indices_.varies(prefetch.index)) {
    out_.emit(prefetch);
    return;
  }
  if (indices_.stride_of(prefetch.index).value_or(0) != 1) return;
  const int lanes = indices_.lanes();
  const std::optional<Dim>& upper = indices_.upper_half();
  const auto ask_for = [&](int lane) {
    Instruction line = prefetch;
    line.index += upper && lane >= lanes / 2 ? *upper + (lane - lanes / 2) : Dim(lane);
    out_.emit(std::move(line));
  };
  const int step = kCacheLine / out_.kernel().buffers[prefetch.buffer].dtype.bytes();
  for (int lane = 0; lane < lanes - 1; lane += step) ask_for(lane);
  ask_for(lanes - 1);
}

}  // namespace plait::codegen
