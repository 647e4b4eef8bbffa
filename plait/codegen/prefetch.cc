// A processor cannot guess which row an index from data will pick, but the kernel can look: beside
// each load of an index it loads the one that is some turns ahead, and asks for that one's row.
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

// About as many rows as the processor can wait for at once.
constexpr int64_t kTurnsAhead = 12;
// A buffer this small stays in a core's own caches.
constexpr int64_t kCachedBytes = 256 << 10;

class Prefetcher {
 public:
  explicit Prefetcher(loops::Kernel& kernel) : kernel_(kernel), out_(kernel) {
    loops::walk(kernel.body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kConstant) constants_.insert(instruction.result.id);
      if (instruction.opcode == Opcode::kBind) bound_.insert(name_of(instruction.variable));
    });
    find_needs(kernel.body);
    if (!needed_variables_.empty()) kernel.body = rebuild(std::move(kernel.body));
  }

 private:
  // What stands for a register or a variable some turns ahead, and in which loop those turns are.
  template <typename T>
  struct Ahead {
    T value;
    Dim loop;
  };

  // Whether data picks where in a large buffer this is.
  bool is_far(const Instruction& access) const {
    if (!is_access(access)) return false;
    const loops::Buffer& buffer = kernel_.buffers[access.buffer];
    return buffer.role != loops::Buffer::Role::kScratch &&
           access.index.any_atom([&](const auto& atom) { return bound_.contains(atom->name); }) &&
           !provably_at_most(buffer.elements, kCachedBytes / buffer.dtype.bytes());
  }

  // Single elements are left to the processor, which runs far enough ahead in so short a loop,
  // unless the ends of segments keep stopping it. `picker` is the loop that loads the index.
  bool is_worth_asking(const Instruction& access, const Dim& picker = {}) const {
    return is_far(access) && std::ranges::any_of(loops_, [&](const Instruction* loop) {
             return is_ragged(*loop) || (loop->variable != picker && walks(access, *loop));
           });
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
    return needed_registers_.contains(instruction.result.id);
  }

  void find_needs(const Block& block) {
    for (const Instruction& instruction : std::views::reverse(block)) {
      if (is_loop(instruction)) loops_.push_back(&instruction);
      find_needs(instruction.body);
      if (is_loop(instruction)) loops_.pop_back();
      const bool needed = is_needed(instruction);
      if (needed || is_worth_asking(instruction)) {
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
  std::optional<Ahead<Dim>> with_variables_ahead(const Dim& index) const {
    std::optional<Dim> loop;
    const Dim ahead = index.substitute([&](const Dim& atom) -> std::optional<Dim> {
      const auto found = variables_.find(atom.atom()->name);
      if (found == variables_.end()) return std::nullopt;
      loop = found->second.loop;
      return found->second.value;
    });
    return loop ? std::optional(Ahead<Dim>{ahead, *loop}) : std::nullopt;
  }

  Dim bind(Register value, const Dim& extent) {
    Dim variable = Dim::index("ahead" + std::to_string(names_++), extent);
    out_.emit({.opcode = Opcode::kBind, .operands = {value}, .variable = variable});
    return variable;
  }

  // The load itself has just run, so its buffer is not empty.
  void load_ahead(const Instruction& load) {
    const loops::Buffer& buffer = kernel_.buffers[load.buffer];
    if (buffer.role == loops::Buffer::Role::kOutput) return;  // Another task may be writing it.
    std::optional<Ahead<Dim>> address = with_variables_ahead(load.index);
    for (const Instruction* loop : std::views::reverse(loops_)) {
      const Dim& variable = loop->variable;
      if (address || !load.index.contains(variable)) continue;
      address = {load.index.substitute(variable, variable + kTurnsAhead), variable};
      if (!is_ragged(*loop) || buffer.role != loops::Buffer::Role::kInput || !walks(load, *loop))
        continue;
      // One distance that fits the buffer serves the whole segment.
      const Dim room = buffer.elements - load.index.substitute(variable, loop->end);
      const Dim position = load.index + max(min(room, kTurnsAhead), 0);
      registers_[load.result.id] = {out_.load(load.buffer, position), variable};
      return;
    }
    if (!address) return;
    const auto word = [&](const Dim& dim) { return out_.cast(out_.index(dim), DType::kUInt64); };
    const Register clamped =
        out_.apply(ScalarOp::kMin, {word(address->value), word(buffer.elements - 1)});
    const Dim position = bind(out_.cast(clamped, DType::kInt64), buffer.elements);
    registers_[load.result.id] = {out_.load(load.buffer, position), address->loop};
  }

  void compute_ahead(Instruction instruction) {
    const int id = instruction.result.id;
    if (selects(instruction)) {
      if (const auto found = registers_.find(usual_choice(instruction).id);
          found != registers_.end())
        registers_[id] = found->second;
      return;
    }
    std::optional<Dim> loop;
    for (Register& operand : instruction.operands) {
      if (const auto found = registers_.find(operand.id); found != registers_.end()) {
        operand = found->second.value;
        loop = found->second.loop;
      }
    }
    if (!loop) return;
    if (instruction.opcode == Opcode::kBind) {
      variables_[name_of(instruction.variable)] = {
          bind(instruction.operands[0], instruction.variable.atom()->left), *loop};
    } else {
      instruction.result = out_.new_register(instruction.result.dtype);
      registers_[id] = {out_.emit(std::move(instruction)), *loop};
    }
  }

  void prefetch(const Instruction& access) {
    const std::optional<Ahead<Dim>> address =
        is_far(access) ? with_variables_ahead(access.index) : std::nullopt;
    if (!address || !is_worth_asking(access, address->loop)) return;
    if (std::exchange(last_, {access.buffer, address->value}) != last_)
      out_.emit({.opcode = Opcode::kPrefetch, .buffer = access.buffer, .index = address->value});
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
        prefetch(instruction);
        if (!is_needed(instruction)) {
          out_.emit(std::move(instruction));
          continue;
        }
        out_.emit(instruction);
        if (instruction.opcode == Opcode::kLoad) load_ahead(instruction);
        if (instruction.opcode == Opcode::kScalar || instruction.opcode == Opcode::kBind)
          compute_ahead(std::move(instruction));
      }
    });
  }

  loops::Kernel& kernel_;
  loops::BlockEmitter out_;
  std::vector<const Instruction*> loops_;  // Those around.
  std::set<int> constants_, needed_registers_;
  std::set<std::string> bound_, needed_variables_;
  std::map<int, Ahead<Register>> registers_;
  std::map<std::string, Ahead<Dim>> variables_;
  std::pair<int, Dim> last_{-1, 0};  // The buffer and the index of the latest prefetch.
  int names_ = 0;
};

}  // namespace

void prefetch_rows(loops::Kernel& kernel) { const Prefetcher prefetcher(kernel); }

}  // namespace plait::codegen
