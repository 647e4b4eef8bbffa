// Blocks and calls are entries of a list on the heap, so no kernel can overflow the thread's stack.
#include "plait/devices/reference/code_interpreter.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <vector>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/arrays.h"
#include "plait/graph/lang/draws.h"
#include "plait/graph/lang/rules.h"

namespace plait::reference {
namespace {

using lang::Block;
using lang::Instruction;
using lang::Opcode;

// What calls may take, with their values, locals and open blocks.
constexpr size_t kStackBytes = size_t{64} << 20;
constexpr int64_t kStepsBetweenPolls = 1 << 14;

int64_t to_integer(DType dtype, Bits bits) {
  return dtype.is_signed() ? to_signed(dtype, bits) : static_cast<int64_t>(bits);
}

Bits floor_divide(bool remainder, DType dtype, Bits a, Bits b) {
  using enum loops::ScalarOp;
  const Bits rest = apply(kFmod, dtype, dtype, a, b);
  const bool rounded_up =
      dtype.is_signed() && rest != 0 && (to_signed(dtype, rest) < 0) != (to_signed(dtype, b) < 0);
  if (remainder) return apply(kAdd, dtype, dtype, rest, rounded_up ? b : 0);
  return apply(kSub, dtype, dtype, apply(kDiv, dtype, dtype, a, b), rounded_up ? 1 : 0);
}

struct Draws {
  uint32_t next() {
    return lang::draw(static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32), count++);
  }

  uint64_t key = 0;
  uint32_t count = 0;
};

class Machine {
 public:
  Machine(const lang::Code& code, std::span<const Elements> arrays, PlaitSignals& signals)
      : code_(code),
        arrays_(arrays.begin(), arrays.end()),
        signals_(signals),
        slots_(code.values.size()),
        local_slots_(code.arrays.size()) {
    for (const lang::Function& function : code.functions)
      frame_words_.push_back(lay_out(function.parameters, function.body));
    stack_.resize(lay_out({}, code.body));
    body_words_ = stack_.size();
  }

  void run() {
    if (code_.seed >= 0) {
      seed_ = load(DType::kUInt64, arrays_[code_.seed].data, 0);
      store(DType::kUInt64, arrays_[code_.seed].data, 0, seed_ + 1);
      serial_draws_.key = lang::turn_key<uint64_t>(seed_, 0, 0);
    }
    enter(nullptr, code_.body);
    while (!open_.empty()) {
      if (--patience_ < 0 && is_stopped()) return;
      Open& top = open_.back();
      top.next == top.end ? end_block() : execute(*top.next++);
    }
  }

 private:
  struct Open {
    const Instruction* owner;  // Null for the body.
    Block::const_iterator next, end;
    size_t frame;  // The present one when it was entered.
  };

  // Gives each value and local of a function its place in a frame, and gives the frame's size.
  size_t lay_out(const std::vector<int>& parameters, const Block& body) {
    size_t words = 0;
    for (const int parameter : parameters) slots_[parameter] = words++;
    lang::walk(body, [&](const Instruction& instruction) {
      for (const int result : instruction.results) slots_[result] = words++;
      if (instruction.opcode != Opcode::kDeclare) return;
      const lang::Array& local = code_.arrays[instruction.array];
      arrays_[instruction.array] = {nullptr, local.extents, row_major(local.extents).strides};
      local_slots_[instruction.array] = words;
      words += words_of(local);
    });
    return words;
  }

  static int64_t words_of(const lang::Array& local) { return (lang::bytes_of(local) + 7) / 8; }

  Bits& bits(int value) { return stack_[frame_ + slots_[value]]; }
  int64_t integer(int value) { return to_integer(code_.values[value], bits(value)); }
  Bits* local(int array) { return stack_.data() + frame_ + local_slots_[array]; }

  bool is_stopped() {
    patience_ = kStepsBetweenPolls;
    signals_.poll(&signals_);
    return std::atomic_ref(signals_.stopped).load() != 0;
  }

  void execute(const Instruction& instruction) {
    const std::vector<int>& operands = instruction.operands;
    const auto give = [&](Bits result) { bits(instruction.results[0]) = result; };
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return give(bits_of(instruction.constant, code_.values[instruction.results[0]]));
      case Opcode::kExtent:
        return give(arrays_[instruction.array].extents[instruction.axis]);
      case Opcode::kScalar: {
        std::array<Bits, 3> given{};
        for (size_t i = 0; i < operands.size(); ++i) given[i] = bits(operands[i]);
        return give(apply(instruction.op, code_.values[operands.back()],
                          code_.values[instruction.results[0]], given[0], given[1], given[2]));
      }
      case Opcode::kFloorDivide:
      case Opcode::kFloorModulo:
        return give(floor_divide(instruction.opcode == Opcode::kFloorModulo,
                                 code_.values[operands[0]], bits(operands[0]), bits(operands[1])));
      case Opcode::kRandom:
        return give((in_turn_ ? turn_draws_ : serial_draws_).next());
      case Opcode::kDeclare:
        return clear(instruction.array);
      case Opcode::kLoad:
      case Opcode::kStore:
      case Opcode::kAtomic:
        return access(instruction);
      case Opcode::kFor:
        return start_for(instruction);
      case Opcode::kLoop:
        return enter(&instruction, instruction.body);
      case Opcode::kIf:
        return enter(&instruction,
                     bits(operands[0]) != 0 ? instruction.body : instruction.otherwise);
      case Opcode::kBreak:
      case Opcode::kContinue:
        while (open_.back().owner->opcode == Opcode::kIf) open_.pop_back();
        return instruction.opcode == Opcode::kBreak ? open_.pop_back() : end_block();
      case Opcode::kCall:
        return call(instruction);
      case Opcode::kReturn:
        while (open_.back().owner->opcode != Opcode::kCall) open_.pop_back();
        return leave_function(operands);
      case Opcode::kPrint:
      case Opcode::kFail:
        words_.clear();
        for (const int operand : operands) words_.push_back(word_of(operand));
        return report(instruction, instruction.opcode == Opcode::kFail ||
                                       (code_.strict && code_.sites[instruction.site].kind ==
                                                            lang::Site::Kind::kRange));
    }
  }

  uint64_t word_of(int value) {
    const DType dtype = code_.values[value];
    return dtype.is_float() ? std::bit_cast<uint64_t>(to_double(dtype, bits(value)))
                            : integer(value);
  }

  void report(const Instruction& instruction, bool fatal) {
    signals_.report(&signals_, instruction.site, words_.data(), words_.size());
    if (fatal) open_.clear();
  }

  void clear(int array) {
    const int64_t words = words_of(code_.arrays[array]);
    std::fill_n(local(array), words, 0);
    patience_ -= words / 64;
  }

  void access(const Instruction& instruction) {
    const lang::Array& array = code_.arrays[instruction.array];
    const Elements& elements = arrays_[instruction.array];
    const auto indices = std::span(instruction.operands).first(array.rank());
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const int64_t index = integer(indices[axis]);
      if (index < 0 || index >= elements.extents[axis]) return miss(instruction, indices);
    }
    int64_t position = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis)
      position += integer(indices[axis]) * elements.strides[axis];
    std::byte* data = array.kind == lang::Array::Kind::kLocal
                          ? reinterpret_cast<std::byte*>(local(instruction.array))
                          : elements.data;
    const DType dtype = array.dtype;
    if (instruction.opcode == Opcode::kStore)
      return store(dtype, data, position, bits(instruction.operands.back()));
    Bits old = load(dtype, data, position);
    old = dtype.is_bool() ? Bits{old != 0} : old & dtype.code_mask();
    if (!instruction.results.empty()) bits(instruction.results[0]) = old;
    if (instruction.opcode != Opcode::kAtomic) return;
    if (is_exchange(instruction)) {
      if (old == bits(instruction.operands.end()[-2]))
        store(dtype, data, position, bits(instruction.operands.back()));
      return;
    }
    store(dtype, data, position,
          apply(instruction.op, dtype, dtype, old, bits(instruction.operands.back())));
  }

  void miss(const Instruction& access, std::span<const int> indices) {
    if (!access.results.empty()) bits(access.results[0]) = 0;
    if (code_.arrays[access.array].unchecked || access.site < 0) return;
    if (!code_.strict && std::atomic_ref(signals_.warned).load() != 0) return;
    const Ints& extents = arrays_[access.array].extents;
    words_.assign(1, access.array);
    for (const int index : indices) words_.push_back(integer(index));
    words_.insert(words_.end(), extents.begin(), extents.end());
    report(access, code_.strict);
  }

  void enter(const Instruction* owner, const Block& block) {
    open_.push_back({owner, block.begin(), block.end(), frame_});
  }

  void end_block() {
    Open& top = open_.back();
    const Opcode opcode = top.owner == nullptr ? Opcode::kIf : top.owner->opcode;
    if (opcode == Opcode::kCall) return leave_function({});
    if (opcode == Opcode::kLoop || (opcode == Opcode::kFor && advance(*top.owner))) {
      top.next = top.owner->body.begin();
    } else {
      open_.pop_back();
    }
  }

  // Only those at the top level give their turns draws of their own.
  void start_for(const Instruction& loop) {
    const bool has_turns = loop.parallel && open_.size() == 1;
    if (has_turns) ++stream_;
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      if (integer(loop.operands[2 * axis]) >= integer(loop.operands[2 * axis + 1])) return;
      bits(loop.results[axis]) = bits(loop.operands[2 * axis]);
    }
    if (has_turns) start_turn(0);
    enter(&loop, loop.body);
  }

  // Gives false after the last turn.
  bool advance(const Instruction& loop) {
    const bool has_turns = loop.parallel && open_.size() == 2;
    for (size_t axis = loop.results.size(); axis-- > 0;) {
      const int variable = loop.results[axis];
      const int64_t next = integer(variable) + 1;
      if (next < integer(loop.operands[2 * axis + 1])) {
        bits(variable) = bits_of(next, code_.values[variable]);
        if (has_turns) start_turn(turn_ + 1);
        return true;
      }
      bits(variable) = bits(loop.operands[2 * axis]);
    }
    if (has_turns) in_turn_ = false;
    return false;
  }

  void start_turn(uint64_t turn) {
    turn_ = turn;
    turn_draws_ = {lang::turn_key(seed_, stream_, turn)};
    in_turn_ = true;
  }

  void call(const Instruction& instruction) {
    const lang::Function& function = code_.functions[instruction.function];
    const size_t frame = stack_.size();
    const size_t end = frame + frame_words_[instruction.function];
    if ((end - body_words_) * sizeof(Bits) + open_.size() * sizeof(Open) > kStackBytes) {
      words_.clear();
      return report(instruction, true);
    }
    stack_.resize(end);
    patience_ -= static_cast<int64_t>(end - frame) / 64;
    for (size_t i = 0; i < function.parameters.size(); ++i)
      stack_[frame + slots_[function.parameters[i]]] = bits(instruction.operands[i]);
    enter(&instruction, function.body);
    frame_ = frame;
  }

  // With no values, the results are zeros.
  void leave_function(const std::vector<int>& values) {
    const Open& body = open_.back();
    const std::vector<int>& results = body.owner->results;
    for (size_t i = 0; i < results.size(); ++i)
      stack_[body.frame + slots_[results[i]]] = values.empty() ? 0 : bits(values[i]);
    stack_.resize(frame_);
    frame_ = body.frame;
    open_.pop_back();
  }

  const lang::Code& code_;
  std::vector<Elements> arrays_;
  PlaitSignals& signals_;
  std::vector<size_t> slots_, local_slots_, frame_words_;
  size_t body_words_ = 0;

  std::vector<Bits> stack_;
  size_t frame_ = 0;
  std::vector<Open> open_;
  std::vector<uint64_t> words_;
  int64_t patience_ = kStepsBetweenPolls;

  uint64_t seed_ = 0, stream_ = 0, turn_ = 0;
  Draws serial_draws_, turn_draws_;
  bool in_turn_ = false;
};

}  // namespace

void interpret(const lang::Code& code, std::span<const Elements> arrays, PlaitSignals& signals) {
  PLAIT_CHECK(arrays.size() == code.arrays.size());
  Machine(code, arrays, signals).run();
}

}  // namespace plait::reference
