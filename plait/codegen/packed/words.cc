// Accesses of packed elements, as accesses of the words that hold them.
#include <algorithm>
#include <utility>

#include "plait/codegen/formula.h"
#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/packed/packed.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Block;
using loops::Buffer;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr DType kWord = DType::kUInt32;

// How one buffer's elements lie in its words.
struct Words {
  DType element;
  int per_word = 1;
};

class Expander {
 public:
  explicit Expander(loops::Kernel& kernel) : out_(kernel) {
    for (Buffer& buffer : kernel.buffers) {
      const DType dtype = buffer.dtype;
      // The kernel's own memory is small, and is quicker with a code in each word.
      const bool shared = dtype.shares_words() && buffer.role <= Buffer::Role::kOutput;
      words_.push_back({dtype, shared ? dtype.per_word() : 1});
      if (dtype.is_packed()) buffer.dtype = shared ? kWord : dtype.code();
      if (shared) buffer.elements = ceil_div(buffer.elements, dtype.per_word());
    }
  }

  Block expand(Block block) {
    return out_.collect([&] {
      for (Instruction& instruction : block) {
        instruction.body = expand(std::move(instruction.body));
        if (!expand_access(instruction)) out_.emit(std::move(instruction));
      }
    });
  }

 private:
  Number number(Register value) { return {&out_, value}; }
  Number index(const Dim& value) { return number(out_.index(value)); }
  Number spread(Number value, int lanes) { return number(splat(out_, value.reg, lanes)); }
  Number lane_numbers(DType dtype, int lanes) {
    return number(lanes == 1 ? out_.constant(0, dtype) : lane_ids(out_, dtype, lanes));
  }
  uint32_t full_word() const {
    return ~uint32_t{0} >> (32 - held_.per_word * held_.element.bits());
  }
  // Where the code of an element starts in its word.
  Number shift_of(const Dim& position) {
    return index(position % held_.per_word * held_.element.bits()).cast(kWord);
  }
  static Number left(Number value, Number count) {
    return apply(ScalarOp::kShiftLeft, value, count);
  }
  static Number right(Number value, Number count) {
    return apply(ScalarOp::kShiftRight, value, count);
  }
  Number low_code(Number bits) {
    return bits.cast(held_.element.code()) & held_.element.code_mask();
  }
  void under(Register mask, const std::function<void()>& body) {
    mask.defined() ? emit_if(out_, mask, body) : body();
  }
  void repeat(const Dim& count, const std::function<void(const Dim&)>& body) {
    const Dim turn = Dim::index(cat("packed", loops_++), count);
    out_.emit({.opcode = Opcode::kFor,
               .variable = turn,
               .end = count,
               .compact = true,
               .body = out_.collect([&] { body(turn); })});
  }

  bool expand_access(Instruction& access) {
    if (access.buffer < 0 || std::cmp_greater_equal(access.buffer, words_.size())) return false;
    held_ = words_[access.buffer];
    if (access.opcode == Opcode::kPrefetch) access.index /= held_.per_word;
    if (!held_.element.is_packed() || access.opcode == Opcode::kPrefetch) return false;
    const bool loads = access.opcode == Opcode::kLoad || access.opcode == Opcode::kGather;
    if (held_.per_word > 1 && (loads ? access.result : access.operands[0]).dtype == kWord)
      return false;
    access.streaming = false;
    if (loads) {
      give(access, load(access));
    } else if (access.opcode == Opcode::kAtomic) {
      update(access);
    } else {
      store(access, number(access.operands[0]).bitcast(held_.element.code()));
    }
    return true;
  }

  void give(const Instruction& access, Number code) {
    out_.emit({.opcode = Opcode::kScalar,
               .result = access.result,
               .operands = {code.reg},
               .op = ScalarOp::kBitcast});
  }

  Number load(Instruction access) {
    const int lanes = access.result.lanes, per_word = held_.per_word;
    access.result = out_.new_register(out_.kernel().buffers[access.buffer].dtype, lanes);
    if (per_word == 1) return low_code(number(out_.emit(std::move(access))));
    if (access.opcode == Opcode::kGather) {
      const Dim& words = out_.kernel().buffers[access.buffer].elements;
      const bool small = provably_at_most(words * per_word, INT32_MAX);
      const Number position = number(access.operands[0]).cast(small ? kWord : DType::kUInt64);
      const Number word = position / per_word;
      const Number slot = position.cast(kWord) - word.cast(kWord) * per_word;
      access.operands = {word.cast(DType::kInt64).reg};
      return low_code(right(number(out_.emit(std::move(access))), slot * held_.element.bits()));
    }
    if (lanes == 1) {
      const Number word = number(out_.load(access.buffer, access.index / per_word, access.mask));
      return low_code(right(word, shift_of(access.index)));
    }
    if (!access.upper_half) return load_run(access, access.index, lanes);
    const Number lower = load_run(access, access.index, lanes);
    const Number upper = load_run(access, *access.upper_half - lanes / 2, lanes);
    return select(lane_numbers(kWord, lanes) < lanes / 2, lower, upper);
  }

  // If `careful`, words outside the buffer are left alone.
  Number load_words(int buffer, const Dim& first, int count, bool careful) {
    Register mask;
    const Dim total = out_.kernel().buffers[buffer].elements;
    if (careful) {
      const Number at = spread(index(first), count) + lane_numbers(DType::kInt64, count);
      mask = (at.cast(DType::kUInt64) < spread(index(total), count).cast(DType::kUInt64)).reg;
    }
    return number(load_lanes(out_, buffer, first, count, mask));
  }

  // The words are first shifted to start with the first lane, so that each lane's place is static.
  Number load_run(const Instruction& access, const Dim& start, int lanes) {
    const int per_word = held_.per_word, bits = held_.element.bits();
    const int count = (lanes + per_word - 1) / per_word;
    const Dim first = start / per_word;
    Number words =
        load_words(access.buffer, first, count, access.mask.defined() || access.upper_half);
    if (start % per_word != 0) {
      const Number shift = shift_of(start);
      const Register aligned = out_.local(words.reg);
      emit_if(out_, (!equal(shift, 0)).reg, [&] {
        const Number by = spread(shift, count);
        const Number later = load_words(access.buffer, first + 1, count, true);
        const Number own = words & full_word();
        out_.assign(aligned, (right(own, by) | left(later, by.like(per_word * bits) - by)).reg);
      });
      words = number(out_.read(aligned));
    }
    words = count == 1
                ? spread(words, lanes)
                : pick(number(interleave(out_, std::vector(per_word, words.reg))), 0, 1, lanes);
    return low_code(
        right(words, apply(ScalarOp::kFmod, lane_numbers(kWord, lanes), per_word) * bits));
  }

  Number pick(Number value, int first, int step, int lanes) {
    if (lanes == value.reg.lanes) return value;
    return number(out_.emit({.opcode = Opcode::kEveryNth,
                             .result = out_.new_register(value.reg.dtype, lanes),
                             .operands = {value.reg},
                             .begin = first,
                             .step = step}));
  }

  void store(Instruction access, Number code) {
    const int lanes = code.reg.lanes;
    if (held_.per_word == 1) {
      access.operands[0] = code.reg;
      out_.emit(std::move(access));
    } else if (access.opcode == Opcode::kScatter) {
      scatter(access, code);
    } else if (lanes == 1) {
      under(access.mask, [&] { store_one(access.buffer, access.index, code); });
    } else if (access.upper_half) {
      store_run(access.buffer, access.index, pick(code, 0, 1, lanes / 2), {});
      store_run(access.buffer, *access.upper_half, pick(code, lanes / 2, 1, lanes / 2), {});
    } else {
      store_run(access.buffer, access.index, code, access.mask);
    }
  }

  void store_one(int buffer, const Dim& position, Number code) {
    const Number shift = shift_of(position);
    store_bits(out_, buffer, position / held_.per_word,
               left(shift.like(held_.element.code_mask()), shift).reg,
               left(code.cast(kWord), shift).reg);
  }

  void scatter(const Instruction& access, Number code) {
    const int lanes = code.reg.lanes;
    const auto staged = [&](Number value) {
      const int buffer =
          add_buffer(out_.kernel(), {Buffer::Role::kPrivate, value.reg.dtype, lanes});
      out_.store(buffer, 0, value.reg);
      return buffer;
    };
    const Number given = number(access.operands[1]);
    const int codes = staged(code);
    const int positions =
        staged(access.mask.defined() ? select(number(access.mask), given, given.like(-1)) : given);
    const Dim extent = out_.kernel().buffers[access.buffer].elements * held_.per_word;
    repeat(lanes, [&](const Dim& lane) {
      const Number position = number(out_.load(positions, lane));
      emit_if(out_, (!(position < 0)).reg, [&] {
        store_one(access.buffer, bind_variable(out_, name_of(lane) + "_at", position.reg, extent),
                  number(out_.load(codes, lane)));
      });
    });
  }

  // The first `count` words' worth of `codes`, as they would lie from the start of a word.
  Number joined(Number codes, int count) {
    const int per_word = held_.per_word, bits = held_.element.bits();
    if (per_word * bits != 32) {
      Number words = pick(codes, 0, per_word, count).cast(kWord);
      for (int slot = 1; slot < per_word; ++slot)
        words = words | (pick(codes, slot, per_word, count).cast(kWord) << slot * bits);
      return words;
    }
    // Neighbours join in pairs, in lanes as narrow as will hold them.
    for (int width = bits, lanes = count * per_word / 2; width < 32; width *= 2, lanes /= 2) {
      const DType holder = DType::integer(std::max(width / 4, 1), false);
      codes =
          pick(codes, 0, 2, lanes).cast(holder) | (pick(codes, 1, 2, lanes).cast(holder) << width);
    }
    return codes;
  }

  // Stores the bits of one word that `mask` has, if any.
  void put(int buffer, const Dim& word, Number mask, Number contents) {
    const Number all = equal(mask, full_word());
    emit_if(out_, all.reg, [&] { out_.store(buffer, word, contents.reg); });
    emit_if(out_, (!(all | equal(mask, 0))).reg,
            [&] { store_bits(out_, buffer, word, mask.reg, contents.reg); });
  }

  void store_run(int buffer, const Dim& start, Number codes, Register mask) {
    const int per_word = held_.per_word, count = codes.reg.lanes / per_word;
    if (mask.defined() || count == 0) return store_word_by_word(buffer, start, codes, mask);
    const Number words = joined(codes, count);
    if (codes.reg.lanes % per_word != 0) return store_shifted(buffer, start, words, codes);
    const Number aligned = equal(shift_of(start), 0);
    emit_if(out_, aligned.reg, [&] { out_.store(buffer, start / per_word, words.reg); });
    if (start % per_word != 0)
      emit_if(out_, (!aligned).reg, [&] { store_shifted(buffer, start, words, codes); });
  }

  // `words` has all but the last few of `codes`. Only the words at the ends are shared.
  void store_shifted(int buffer, const Dim& start, Number words, Number codes) {
    const int per_word = held_.per_word, bits = held_.element.bits(), used = per_word * bits;
    const int count = words.reg.lanes, rest = codes.reg.lanes % per_word;
    const Dim first = start / per_word;
    const Number shift = shift_of(start), back = shift.like(used) - shift;
    put(buffer, first, left(shift.like(full_word()), shift) & full_word(),
        left(pick(words, 0, 1, 1), shift) & full_word());
    if (const int inner = count - 1; inner > 0) {
      const Number high = left(pick(words, 1, 1, inner), spread(shift, inner)) & full_word();
      out_.store(buffer, first + 1,
                 (high | right(pick(words, 0, 1, inner), spread(back, inner))).reg);
    }
    Number tail = right(pick(words, count - 1, 1, 1), back).cast(DType::kUInt64);
    const Number wide_shift = shift.cast(DType::kUInt64);
    for (int slot = 0; slot < rest; ++slot) {
      const Number code = pick(codes, count * per_word + slot, 1, 1).cast(DType::kUInt64);
      tail = tail | left(code, wide_shift + slot * bits);
    }
    const Number covered = left(tail.like(1), wide_shift + rest * bits) - 1;
    for (int word = 0; word < (rest > 1 ? 2 : 1); ++word) {
      const auto part = [&](Number whole) {
        return (whole >> word * used).cast(kWord) & full_word();
      };
      put(buffer, first + count + word, part(covered), part(tail));
    }
  }

  void store_word_by_word(int buffer, const Dim& start, Number codes, Register mask) {
    const int lanes = codes.reg.lanes, per_word = held_.per_word, bits = held_.element.bits();
    if (lanes == 1) return under(mask, [&] { store_one(buffer, start, codes); });
    const Number slot =
        lane_numbers(kWord, lanes) + spread(index(start % per_word).cast(kWord), lanes);
    const Number word = slot / per_word, shift = (slot - word * per_word) * bits;
    Number covered = left(shift.like(held_.element.code_mask()), shift);
    if (mask.defined()) covered = select(number(mask), covered, covered.like(0));
    const Number placed = left(codes.cast(kWord), shift) & covered;
    repeat((lanes + 2 * per_word - 2) / per_word, [&](const Dim& turn) {
      const Number mine = equal(word, spread(index(turn).cast(kWord), lanes));
      const auto own = [&](Number parts) {
        return number(reduce_lanes(out_, ScalarOp::kOr, select(mine, parts, parts.like(0)).reg));
      };
      const Number some = own(covered);
      emit_if(out_, (!equal(some, 0)).reg,
              [&] { put(buffer, start / per_word + turn, some, own(placed)); });
    });
  }

  void update(const Instruction& atomic) {
    const Number term = number(atomic.operands[0]);
    const DType dtype = term.reg.dtype, exact = dtype.arithmetic();
    const DType word_dtype = out_.kernel().buffers[atomic.buffer].dtype;
    const Number shift = shift_of(atomic.index).cast(word_dtype);
    const auto change = [&](Register seen) {
      const Number word = number(seen);
      const Number old = low_code(right(word, shift)).bitcast(dtype);
      const auto code = [&](Number value) { return value.bitcast(dtype.code()); };
      const Number next =
          is_exchange(atomic)
              ? select(equal(code(old), code(number(atomic.operands[1]))), code(term), code(old))
              : code(apply(atomic.op, old.cast(exact), term.cast(exact)).cast(dtype));
      const Number others = word & !left(shift.like(dtype.code_mask()), shift);
      return (others | left(next.cast(word_dtype), shift)).reg;
    };
    const Register before = out_.local(out_.constant(0, word_dtype));
    under(atomic.mask, [&] {
      out_.assign(before, change_word(out_, atomic.buffer, atomic.index / held_.per_word, change));
    });
    if (atomic.result.defined()) give(atomic, low_code(right(number(out_.read(before)), shift)));
  }

  loops::BlockEmitter out_;
  std::vector<Words> words_;  // By buffer.
  Words held_;                // Those of the access in hand.
  int loops_ = 0;
};

}  // namespace

Register change_word(loops::BlockEmitter& out, int buffer, const Dim& word,
                     const std::function<Register(Register)>& change) {
  const Register seen = out.local(out.load(buffer, word));
  const Register running = out.local(out.constant(true, DType::kBool));
  out.emit_while(running, [&] {
    const Number old{&out, out.read(seen)};
    const Number next{&out, change(old.reg)};
    const Number differs = !equal(next, old);
    out.assign(running, differs.reg);
    emit_if(out, differs.reg, [&] {
      const Number found{&out, out.exchange(buffer, word, old.reg, next.reg, /*relaxed=*/true)};
      out.assign(seen, found.reg);
      out.assign(running, (!equal(found, old)).reg);
    });
  });
  return out.read(seen);
}

void store_bits(loops::BlockEmitter& out, int buffer, const Dim& word, Register mask,
                Register bits) {
  change_word(out, buffer, word, [&](Register seen) {
    const Number old{&out, seen};
    return (old ^ ((old ^ Number{&out, bits}) & Number{&out, mask})).reg;
  });
}

void expand_words(loops::Kernel& kernel) {
  Expander expander(kernel);
  kernel.body = expander.expand(std::move(kernel.body));
  for (loops::Function& function : kernel.functions)
    function.body = expander.expand(std::move(function.body));
}

}  // namespace plait::codegen
