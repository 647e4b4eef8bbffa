// A processor cannot guess what an index from data will pick, but the kernel can look: beside
// each load of an index it loads the one that is some turns ahead, and asks for what that picks.
// It looks past the end of a segment, since the next segment's entries follow. Such an index is
// never checked, as a prefetch may go anywhere, and a load of one is clamped to its buffer.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// About as many as the processor can wait for at once.
constexpr int64_t kRowsAhead = 12;
constexpr int64_t kElementsAhead = 48;
// So little stays in a core's own caches.
constexpr int64_t kCachedBytes = 256 << 10;

class Prefetcher {
 public:
  explicit Prefetcher(loops::Kernel& kernel) : kernel_(kernel), out_(kernel) {
    loops::walk(kernel.body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kConstant) constants_.insert(instruction.result.id);
      if (instruction.opcode == Opcode::kBind) bound_.insert(name_of(instruction.variable));
      if (!is_loop(instruction)) return;
      for (const Instruction* use : uses_of_outer_locals(instruction))
        carried_.insert(use->operands[0].id);
    });
    find_needs(kernel.body);
    if (!needed_variables_.empty()) kernel.body = rebuild(std::move(kernel.body));
  }

 private:
  // Whether data picks among places that lie far apart.
  bool is_far(const Instruction& access) const {
    if (!is_access(access)) return false;
    const loops::Buffer& buffer = kernel_.buffers[access.buffer];
    const auto spreads = [&](const Dim& symbol) {
      if (!bound_.contains(name_of(symbol))) return false;
      const std::optional<Shape> strides = affine_strides(access.index, {symbol});
      const Dim span = strides ? symbol.atom()->left * strides->front() : buffer.elements;
      return !provably_at_most(span, kCachedBytes / buffer.dtype.bytes());
    };
    return buffer.role != loops::Buffer::Role::kScratch &&
           std::ranges::any_of(access.index.symbols(), spreads);
  }

  static bool walks(const Instruction& access, const Instruction& loop) {
    return affine_strides(access.index, {loop.variable}) == Shape{1};
  }

  // A selection is taken for a check or for counting from the end, which leave most indices alone.
  Register usual_choice(const Instruction& select) const {
    return select.operands[constants_.contains(select.operands[2].id) ? 1 : 2];
  }

  static bool selects(const Instruction& instruction) {
    return instruction.opcode == Opcode::kScalar && instruction.op == ScalarOp::kSelect;
  }

  bool is_needed(const Instruction& instruction) const {
    if (instruction.opcode == Opcode::kBind)
      return needed_variables_.contains(name_of(instruction.variable));
    const int id =
        (instruction.opcode == Opcode::kAssign ? instruction.operands[0] : instruction.result).id;
    return needed_registers_.contains(id) && !carried_.contains(id);
  }

  void find_needs(const Block& block) {
    for (const Instruction& instruction : std::views::reverse(block)) {
      if (is_loop(instruction)) loops_.push_back(&instruction);
      find_needs(instruction.body);
      if (is_loop(instruction)) loops_.pop_back();
      const bool needed = is_needed(instruction);
      const bool far = is_far(instruction);
      if (far && std::ranges::any_of(loops_, [&](auto* loop) { return walks(instruction, *loop); }))
        turns_ahead_ = kRowsAhead;
      if (needed || far) {
        for (const Dim& symbol : instruction.index.symbols()) {
          if (bound_.contains(name_of(symbol))) needed_variables_.insert(name_of(symbol));
        }
      }
      if (!needed) continue;
      if (selects(instruction)) {
        needed_registers_.insert(usual_choice(instruction).id);
      } else {
        for (const Register operand : instruction.operands) needed_registers_.insert(operand.id);
      }
    }
  }

  // `index` with the indices from data that are ahead, if it holds any.
  std::optional<Dim> with_variables_ahead(const Dim& index) const {
    Dim ahead = index.substitute([&](const Dim& atom) {
      const auto found = variables_.find(atom.atom()->name);
      return found != variables_.end() ? std::optional(found->second) : std::nullopt;
    });
    return ahead != index ? std::optional(std::move(ahead)) : std::nullopt;
  }

  Dim bind(Register value, const Dim& extent) {
    return bind_variable(out_, "ahead" + std::to_string(names_++), value, extent);
  }

  // The load itself has just run, so its buffer is not empty.
  void load_ahead(const Instruction& load) {
    const loops::Buffer& buffer = kernel_.buffers[load.buffer];
    if (buffer.role == loops::Buffer::Role::kOutput) return;  // Another task may be writing it.
    std::optional<Dim> address = with_variables_ahead(load.index);
    for (const Instruction* loop : std::views::reverse(loops_)) {
      const Dim& variable = loop->variable;
      if (address || !load.index.contains(variable)) continue;
      address = load.index.substitute(variable, variable + turns_ahead_);
      if (loop->begin == 0 || buffer.role != loops::Buffer::Role::kInput || !walks(load, *loop))
        continue;
      // One distance that fits the buffer serves a whole segment or tile.
      const Dim room = buffer.elements - load.index.substitute(variable, loop->end);
      const Dim position = load.index + max(min(room, turns_ahead_), 0);
      registers_[load.result.id] = out_.load(load.buffer, position);
      return;
    }
    if (!address) return;

    const Register clamped =
        out_.apply(ScalarOp::kMin,
                   {unsigned_index(out_, *address), unsigned_index(out_, buffer.elements - 1)});
    const Dim position = bind(out_.cast(clamped, DType::kInt64), buffer.elements);
    registers_[load.result.id] = out_.load(load.buffer, position);
  }

  void compute_ahead(Instruction instruction) {
    const int id = instruction.result.id;
    if (selects(instruction)) {
      if (const auto found = registers_.find(usual_choice(instruction).id);
          found != registers_.end())
        registers_[id] = found->second;
      return;
    }
    // A local gets a twin, which is set under this turn's conditions. They seldom change so soon.
    bool changes = instruction.opcode == Opcode::kLocal;
    if (!loops_.empty() && is_ragged(*loops_.back())) {
      const Dim& entry = loops_.back()->variable;
      changes |= instruction.index.contains(entry);
      instruction.index = instruction.index.substitute(entry, entry + turns_ahead_);
    }
    for (Register& operand : instruction.operands) {
      if (const auto found = registers_.find(operand.id); found != registers_.end()) {
        operand = found->second;
        changes = true;
      }
    }
    if (!changes) return;
    if (instruction.opcode == Opcode::kBind) {
      variables_[name_of(instruction.variable)] =
          bind(instruction.operands[0], instruction.variable.atom()->left);
    } else if (instruction.opcode == Opcode::kAssign) {
      out_.emit(std::move(instruction));
    } else {
      instruction.result = out_.new_register(instruction.result.dtype);
      registers_[id] = out_.emit(std::move(instruction));
    }
  }

  void prefetch(const Instruction& access) {
    const std::optional<Dim> address =
        is_far(access) ? with_variables_ahead(access.index) : std::nullopt;
    if (address && std::exchange(last_, {access.buffer, *address}) != last_)
      out_.emit({.opcode = Opcode::kPrefetch, .buffer = access.buffer, .index = *address});
  }

  Block rebuild(Block block) {
    return out_.collect([&] {
      for (Instruction& instruction : block) {
        // A copy of some code may define a name again.
        registers_.erase(instruction.result.id);
        if (!instruction.variable.is_static()) variables_.erase(name_of(instruction.variable));
        if (is_loop(instruction)) loops_.push_back(&instruction);
        instruction.body = rebuild(std::move(instruction.body));
        if (is_loop(instruction)) loops_.pop_back();
        if (!is_needed(instruction)) {
          prefetch(instruction);
          out_.emit(std::move(instruction));
          continue;
        }
        out_.emit(instruction);
        if (instruction.opcode == Opcode::kLoad) {
          load_ahead(instruction);
        } else {
          compute_ahead(std::move(instruction));
        }
      }
    });
  }

  loops::Kernel& kernel_;
  loops::BlockEmitter out_;
  std::vector<const Instruction*> loops_;  // Those around.
  std::set<int> carried_;  // Locals that last from turn to turn, whose future is unknown.
  std::set<int> constants_, needed_registers_;
  std::set<std::string> bound_, needed_variables_;
  // What stands for each some turns ahead.
  std::map<int, Register> registers_;
  std::map<std::string, Dim> variables_;
  std::pair<int, Dim> last_{-1, 0};  // The buffer and the index of the latest prefetch.
  int64_t turns_ahead_ = kElementsAhead;
  int names_ = 0;
};

}  // namespace

void prefetch_picks(loops::Kernel& kernel) {
  // A user's index may come from an atomic, or from a load that only a mask keeps in its buffer.
  if (kernel.handwritten) return;
  const Prefetcher prefetcher(kernel);
}

}  // namespace plait::codegen
