// Accesses of 1-bit elements, as accesses of words.
//
// Rows are not padded, so the 32 elements of an access may straddle two words. Writes wait for the
// end of the turn: those of `if` and `else` then become one store, and a word that turns out to
// need the plain loop has changed nothing.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "plait/codegen/bits/values.h"
#include "plait/codegen/folding.h"

namespace plait::codegen::bits {

inline bool is_bit(DType dtype) { return dtype.is_integer() && dtype.bits() == 1; }
inline bool holds_bits(const loops::Buffer& buffer) {
  return is_bit(buffer.dtype) && buffer.role <= loops::Buffer::Role::kOutput;
}
inline bool writes(const Instruction& step) {
  return step.buffer >= 0 && step.opcode != Opcode::kLoad;
}

// A loop that is being sliced. Meanwhile the kernel's buffers of bits are buffers of words.
struct Subject {
  const Instruction& loop;
  const Definitions& outer;
  std::vector<loops::Buffer> buffers;  // As they were.
  std::set<int> owned;                 // Buffers in which no two turns write one element.
  Index parallel;                      // The variables of the parallel loops around it.
};

// The element `base + slope * counter`, where the slope is 1 or -1, or else the element `bent`.
struct Place {
  int buffer;
  Dim base{};
  int64_t slope = 1;
  const Value* bent = nullptr;
};

class Memory {
 public:
  struct Write {
    Place place;
    Lanes lanes;
    Gate bits;
    bool flips = false;   // It is an `xor`, rather than a store.
    bool tested = false;  // A test of an index decides its lanes, so the others may be foreign.
  };

  // `live` has the lanes that are turns of the loop.
  Memory(const Subject& subject, Turns& turns, Gates& gates, Values& values, Gate live);

  // Other lanes hold anything. It sees the turn's own writes.
  Gate load(const Place& place, Lanes lanes);
  void write(Write write);
  // An effect of another kind. No write moves ahead of a `fatal` one.
  void defer(std::function<void()> effect, bool fatal = false);
  // Emits all that waits, in order. Gives whether anything did.
  bool flush();
  // Runs `turn`, and flushes as above. Those from before it go on waiting.
  bool within_loop(const std::function<void()>& turn);

  bool is_written(int buffer) const { return stored_.contains(buffer); }
  int loads() const { return static_cast<int>(loaded_.size()); }

 private:
  struct Effect {
    Write write;
    std::function<void()> other;  // If set, there is no write.
    bool fatal = false;
  };

  Dim position_of(const Place& place) const;
  Gate where_same(const Place& a, const Place& b);
  bool confine(const Place& place, Gate when, int64_t margin = 0);
  Number load_word(int buffer, const Dim& word, std::optional<Gate> when);
  Number funnel(int buffer, const Dim& position, std::optional<Gate> when);
  Number funnel_in_two_steps(int buffer, const Dim& position, std::optional<Gate> when);
  Number funnel_for(uint32_t wanted, int buffer, const Dim& position, Gate when);
  Gate fetch(const Place& place, Lanes lanes);
  void refuse_race(const Write& write) const;
  void emit(const Write& write);
  void emit_unaligned(const Write& write, const Dim& position, Number mask, Number bits);
  void emit_part(const Write& write, const Dim& word, Number mask, Number bits);

  const Subject& subject_;
  Turns& turns_;
  Nest& out_;
  Gates& gates_;
  Values& values_;
  Gate live_;
  bool may_be_plain_;  // Then a word's loads may come before their addresses are right.
  std::set<int> stored_, stencils_;  // Buffers. The latter are loaded at several places.
  std::vector<Effect> effects_;
  std::vector<Place> loaded_;
};

}  // namespace plait::codegen::bits
