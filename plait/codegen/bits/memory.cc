#include "plait/codegen/bits/memory.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "plait/codegen/bits/straighten.h"
#include "plait/codegen/packed/packed.h"
#include "plait/core/shape.h"

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;

// Whether one turn's two accesses are of the same element, if that is known.
std::optional<bool> are_same(const Place& a, const Place& b) {
  if (a.buffer != b.buffer) return false;
  if (a.bent != nullptr || b.bent != nullptr || a.slope != b.slope) return std::nullopt;
  const Dim distance = a.base - b.base;
  return distance.is_static() ? std::optional(distance == 0) : std::nullopt;
}

// In the order of memory.
Number ordered(Number word, int64_t slope) { return slope > 0 ? word : reverse_lanes(word); }

Dim lowest_position(const Dim& in_lane_zero, int64_t slope) {
  return slope > 0 ? in_lane_zero : in_lane_zero - (kLanes - 1);
}

// Whether `distance` is a few steps along `variables`, whose strides these are, and not none.
bool is_other_turn(const Dim& distance, std::span<const Dim> variables,
                   std::span<const Dim> strides, bool moved) {
  constexpr int64_t kMostSteps = 4;
  const auto may_take = [&](int64_t steps) {
    return !provably_at_most(variables.front().atom()->left, std::abs(steps));
  };
  if (variables.size() == 1)
    return distance.is_static() && (moved || distance != 0) && may_take(distance.value());
  for (int64_t steps = -kMostSteps; steps <= kMostSteps; ++steps) {
    if (may_take(steps) && (steps == 0 || strides.front() != 0) &&
        is_other_turn(distance - strides.front() * steps, variables.subspan(1), strides.subspan(1),
                      moved || steps != 0))
      return true;
  }
  return false;
}

}  // namespace

Memory::Memory(const Subject& subject, Turns& turns, Gates& gates, Values& values, Gate live)
    : subject_(subject),
      turns_(turns),
      out_(turns.out),
      gates_(gates),
      values_(values),
      live_(live),
      may_be_plain_(!subject.loop.parallel || any_within(subject.loop.body, loops::is_exchange)) {
  std::set<int> loaded;
  loops::walk(subject.loop.body, [&](const Instruction& step) {
    if (writes(step)) stored_.insert(step.buffer);
    if (step.opcode == Opcode::kLoad && !loaded.insert(step.buffer).second)
      stencils_.insert(step.buffer);
    if (!is_loop(step) || !step.end.is_static()) return;
    loops::walk(step.body, [&](const Instruction& inner) { stencils_.insert(inner.buffer); });
  });
}

Dim Memory::position_of(const Place& place) const {
  return lowest_position(place.base + turns_.first * place.slope, place.slope);
}

Gate Memory::where_same(const Place& a, const Place& b) {
  const auto position = [&](const Place& place) {
    if (place.bent != nullptr) return place.bent;
    return values_.apply(place.slope > 0 ? kAdd : kSub,
                         {values_.uniform(place.base), values_.counter()});
  };
  if (a.bent == nullptr && b.bent == nullptr && a.slope == b.slope)
    return gates_.of_bit(equal(out_.number(a.base - b.base), 0).reg, 0);
  return truth_by_pieces(turns_, gates_, values_.apply(kEqual, {position(a), position(b)}));
}

// Has the interior keep to the turns in which `place` lies within its buffer, if it can.
bool Memory::confine(const Place& place, Gate when, int64_t margin) {
  const Number matters = gates_.any(when);
  if (turns_.interior == nullptr || !out_.is_early(place.base) || !out_.is_early(matters.reg))
    return false;
  const Dim& elements = subject_.buffers[place.buffer].elements;
  const Number low = out_.number(place.slope > 0 ? -place.base : place.base - elements + 1);
  turns_.restrict_to(select(matters, low + margin, turns_.begin),
                     select(matters, low + out_.number(elements - margin), turns_.end));
  return true;
}

// The word is within the buffer `when` that is given and holds.
Number Memory::load_word(int buffer, const Dim& word, std::optional<Gate> when) {
  const Register inside = (when ? gates_.any(*when) : out_.is_inside(buffer, word)).reg;
  return out_.number(is_written(buffer) ? out_.load(buffer, word, inside)
                                        : out_.steady_load(buffer, word, inside));
}

// The 32 elements from `position` on.
Number Memory::funnel(int buffer, const Dim& position, std::optional<Gate> when) {
  const Dim shift = position % kLanes;
  const Number low = load_word(buffer, position / kLanes, when);
  if (shift == 0) return low;
  // If the shift turns out to be 0, these are one word, and its two halves are equal.
  const Number high = load_word(buffer, (position + kLanes - 1) / kLanes, when);
  const Number count = out_.number(shift).cast(kWord);
  return apply(kShiftRight, low, count & (kLanes - 1)) |
         apply(kShiftLeft, high, -count & (kLanes - 1));
}

// The same, where the shift is known only at run time. Neighbours in a row share the first step,
// which brings 64 elements round them into line, and the second shift is a constant.
Number Memory::funnel_in_two_steps(int buffer, const Dim& position, std::optional<Gate> when) {
  const Term last = position.terms().back();
  const auto offset =
      static_cast<int>(((last.factors.empty() ? last.coefficient : 0) + kLanes / 2) & (kLanes - 1));
  const Dim start = position - offset;
  const Number count = out_.number(start % kLanes).cast(kWord) & (kLanes - 1);
  const auto in_line = [&](const Dim& word) {
    const Number low = load_word(buffer, word, when), high = load_word(buffer, word + 1, when);
    return apply(kShiftRight, low, count) | apply(kShiftLeft, high << 1, count ^ (kLanes - 1));
  };
  const Number low = in_line(start / kLanes);
  return offset == 0 ? low : (low >> offset) | (in_line(start / kLanes + 1) << (kLanes - offset));
}

// The same for a known shift, from only those words that hold the `wanted` elements.
Number Memory::funnel_for(uint32_t wanted, int buffer, const Dim& position, Gate when) {
  const auto shift = static_cast<int>((position % kLanes).value());
  const uint64_t spread = uint64_t{wanted} << shift;
  Number bits = out_.word(0);
  if (static_cast<uint32_t>(spread) != 0)
    bits = load_word(buffer, position / kLanes, when) >> shift;
  if (spread >> kLanes != 0)
    bits = bits | (load_word(buffer, position / kLanes + 1, when) << (kLanes - shift));
  return bits;
}

Gate Memory::fetch(const Place& place, Lanes lanes) {
  if (place.bent == nullptr) {
    const Dim position = position_of(place);
    const std::optional<uint32_t> wanted = gates_.constant_in(gates_.both(lanes.which, live_));
    if (wanted && place.slope > 0 && (position % kLanes).is_static() && !may_be_plain_)
      return gates_.of_word(funnel_for(*wanted, place.buffer, position, lanes.when));
    const bool shares = stencils_.contains(place.buffer) && !(position % kLanes).is_static() &&
                        out_.is_early(place.base);
    const bool inside =
        turns_.interior != nullptr &&
        ((lanes.which == kAll && !shares) || confine(place, lanes.when, shares ? 2 * kLanes : 0));
    const std::optional<Gate> when = inside ? std::optional(lanes.when) : std::nullopt;
    const Number word = shares ? funnel_in_two_steps(place.buffer, position, when)
                               : funnel(place.buffer, position, when);
    return gates_.of_word(ordered(word, place.slope));
  }
  const Register found = out_.local(out_.word(0).reg);
  const Number wanted = gates_.word(gates_.both(gates_.of_lanes(lanes), live_));
  for_each_piece(turns_, place.bent, wanted, [&](Number start, Number mask) {
    const Number word =
        funnel(place.buffer, lowest_position(out_.bind(start.reg), place.slope), {});
    out_.assign(found, ((ordered(word, place.slope) & mask) | out_.number(out_.read(found))).reg);
  });
  return gates_.of_word(out_.number(out_.read(found)));
}

Gate Memory::load(const Place& place, Lanes lanes) {
  loaded_.push_back(place);
  Gate bits = fetch(place, lanes);
  for (const auto& [write, other, fatal] : effects_) {
    const std::optional<bool> same = other ? false : are_same(place, write.place);
    if (same == false) continue;
    Gate written = gates_.of_lanes(write.lanes);
    if (!same) written = gates_.both(written, where_same(place, write.place));
    bits = write.flips ? gates_.differ(bits, gates_.both(written, write.bits))
                       : gates_.choose(written, write.bits, bits);
  }
  return bits;
}

void Memory::write(Write write) {
  if (write.lanes.is_empty()) return;
  for (Effect& effect : std::views::reverse(effects_)) {
    Write& earlier = effect.write;
    const std::optional<bool> same = effect.other ? false : are_same(write.place, earlier.place);
    if (same == false && !effect.fatal) continue;
    if (same != true || write.flips || earlier.flips || earlier.lanes.when != write.lanes.when)
      break;
    earlier.bits = gates_.choose(write.lanes.which, write.bits, earlier.bits);
    const Gate which = gates_.either(earlier.lanes.which, write.lanes.which);
    earlier.lanes.which = gates_.is_always(which) ? kAll : which;
    earlier.tested = earlier.tested || write.tested;
    return;
  }
  effects_.push_back({std::move(write), {}});
}

void Memory::defer(std::function<void()> effect, bool fatal) {
  effects_.push_back({{}, std::move(effect), fatal});
}

bool Memory::flush() {
  const std::vector<Effect> effects = std::exchange(effects_, {});
  for (const Effect& effect : effects) {
    if (!effect.other) refuse_race(effect.write);
    effect.other ? effect.other() : emit(effect.write);
  }
  return !effects.empty();
}

bool Memory::within_loop(const std::function<void()>& turn) {
  std::vector<Effect> outer = std::exchange(effects_, {});
  turn();
  const bool any = flush();
  effects_ = std::move(outer);
  return any;
}

// What such a loop gives depends on the order of its turns. One that writes only some elements, as
// a red-black sweep does, may well be sound.
void Memory::refuse_race(const Write& write) const {
  constexpr size_t kMostLoops = 3;
  const Place& target = write.place;
  if (write.lanes.which != kAll || target.bent != nullptr || !subject_.loop.parallel) return;
  Index variables(subject_.parallel.end() - std::min(subject_.parallel.size(), kMostLoops),
                  subject_.parallel.end());
  const std::optional<Shape> strides = affine_strides(target.base, variables);
  variables.push_back(turns_.counter);
  for (const Place& source : loaded_) {
    if (strides && source.buffer == target.buffer && source.bent == nullptr &&
        source.slope == target.slope && source.base != target.base &&
        is_other_turn(source.base - target.base, variables, *strides, false))
      throw Obstacle{"it reads elements that other turns write"};
  }
}

void Memory::emit(const Write& write) {
  const Place& place = write.place;
  const Gate which = gates_.both(write.lanes.which, live_);
  const Number bits = ordered(gates_.word(write.bits), place.slope);
  const Number mask = gates_.word(gates_.both(write.lanes.when, which));
  if (place.bent != nullptr) {
    return for_each_piece(turns_, place.bent, mask, [&](Number start, Number lanes) {
      emit_unaligned(write, lowest_position(out_.bind(start.reg), place.slope),
                     ordered(lanes, place.slope), bits);
    });
  }
  const Dim position = position_of(place), shift = position % kLanes, word = position / kLanes;
  const Number when = gates_.any(write.lanes.when);
  // Arrays whose extents have other names are most often alike.
  const bool presumes = turns_.interior != nullptr && !shift.is_static() && out_.is_early(shift) &&
                        out_.is_early(when.reg);
  if (presumes) turns_.require((!when) | equal(out_.number(shift), 0));
  if (shift != 0 && !presumes)
    return emit_unaligned(write, position, ordered(mask, place.slope), bits);
  if (which == kAll && !write.flips) return out_.store(place.buffer, word, bits.reg, when.reg);
  if (write.flips || write.tested || live_ != kAll || !subject_.owned.contains(place.buffer))
    return emit_part(write, word, ordered(mask, place.slope), bits);
  // No other turn writes to this word.
  const Number chosen = ordered(gates_.word(which), place.slope);
  const Register touches = (confine(place, write.lanes.when) ? when : any_lane(mask)).reg;
  const Number old = out_.number(out_.load(place.buffer, word, touches));
  out_.store(place.buffer, word, ((bits & chosen) | (old & !chosen)).reg, touches);
}

void Memory::emit_unaligned(const Write& write, const Dim& position, Number mask, Number bits) {
  const Number shift = out_.number(position % kLanes).cast(kWord),
               back = shift.like(kLanes) - shift;
  emit_part(write, position / kLanes, apply(kShiftLeft, mask, shift),
            apply(kShiftLeft, bits, shift));
  emit_part(write, position / kLanes + 1, apply(kShiftRight, mask, back),
            apply(kShiftRight, bits, back));
}

// Other turns may be writing the rest of the word, and it may not exist if `mask` is 0.
void Memory::emit_part(const Write& write, const Dim& word, Number mask, Number bits) {
  const int buffer = write.place.buffer;
  const auto update = [&](ScalarOp op, Number changed, Number operand) {
    if (out_.constant_in(changed.reg) != 0U)
      out_.atomic(op, buffer, word, operand.reg, any_lane(changed).reg);
  };
  if (write.flips) return update(kXor, mask & bits, mask & bits);
  if (turns_.interior != nullptr) {
    // A loop of exchanges would take no vector lanes.
    const Number old = out_.number(out_.load(buffer, word, any_lane(mask).reg));
    const Number set = mask & bits & !old, cleared = mask & !bits & old;
    update(kOr, set, set);
    return update(kAnd, cleared, !cleared);
  }
  const Number whole = equal(mask, ~uint32_t{0});
  out_.when(whole.reg, [&] { out_.store(buffer, word, bits.reg); });
  out_.when(((!whole) & any_lane(mask)).reg, [&] {
    loops::BlockEmitter plain(out_.kernel());
    for (Instruction& step :
         plain.collect([&] { store_bits(plain, buffer, word, mask.reg, bits.reg); }))
      out_.append(std::move(step));
  });
}

}  // namespace plait::codegen::bits
