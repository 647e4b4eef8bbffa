// A GPU has no stack. A function that never comes to call itself is inlined. The others are cut at
// their calls into *segments*, which one loop runs, and what must outlast a segment is in a frame.
#include <algorithm>
#include <map>
#include <set>

#include "plait/codegen/folding.h"
#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/jam.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr int64_t kStackWords = 1 << 20, kStackWordsInParallel = 1 << 15;

bool is_call(const Instruction& instruction) { return instruction.opcode == Opcode::kCall; }

// Inlines the calls of functions that make none, until only those that lead to recursion are left.
void inline_calls(loops::Kernel& kernel) {
  for (bool again = true; std::exchange(again, false);) {
    const std::vector<loops::Function> functions = kernel.functions;
    loops::rewrite_instructions(
        kernel, [&](loops::BlockEmitter& out, const Instruction& call) -> std::optional<Register> {
          if (!is_call(call) || any_within(functions[call.function].body, is_call))
            return std::nullopt;
          const auto& [parameters, results, body] = functions[call.function];
          Copy copy(out);
          for (size_t i = 0; i < parameters.size(); ++i) copy.map(parameters[i], call.operands[i]);
          for (const Instruction& instruction : body) out.emit(copy.of(instruction));
          for (size_t i = 0; i < results.size(); ++i)
            out.assign(call.operands[parameters.size() + i], out.read(copy.of(results[i])));
          again = true;
          return Register();
        });
  }
}

class Machine {
 public:
  explicit Machine(loops::Kernel& kernel) : kernel_(kernel), out_(kernel) {
    const bool is_parallel =
        any_within(kernel.body, [](const Instruction& loop) { return loop.parallel; });
    words_ = is_parallel ? kStackWordsInParallel : kStackWords;
    stack_ = add_buffer(kernel, {loops::Buffer::Role::kScratch, DType::kUInt64, words_});
    for (const loops::Function& function : kernel.functions) frames_.push_back(frame_of(function));
    segments_.resize(1 + frames_.size());
    for (size_t i = 0; i < frames_.size(); ++i) {
      if (any_within(kernel.functions[i].body, is_call)) cut_function(i);
    }
    kernel.functions.clear();
    loops::rewrite_instructions(
        kernel, [&](loops::BlockEmitter& out, const Instruction& call) -> std::optional<Register> {
          if (!is_call(call)) return std::nullopt;
          for (Instruction& instruction : out_.collect([&] { run(call); }))
            out.emit(std::move(instruction));
          return Register();
        });
  }

 private:
  // Word 0 of a frame is the segment to return to. The parameters and the results come next.
  struct Frame {
    size_t parameters = 0;
    std::map<int, int64_t> registers{}, arrays{};
    std::map<std::string, int64_t> variables{};
    std::vector<Instruction> definitions{};  // Of all that it holds, with no bodies.
    int64_t words = 1;
  };

  Frame frame_of(const loops::Function& function) {
    Frame frame{function.parameters.size()};
    const auto add = [&](const Instruction& made) {
      const bool added =
          made.result.defined()
              ? frame.registers.try_emplace(made.result.id, frame.words).second
              : frame.variables.try_emplace(name_of(made.variable), frame.words).second;
      if (!added) return;
      frame.definitions.push_back({.opcode = made.opcode,
                                   .result = made.result,
                                   .constant = made.constant,
                                   .variable = made.variable});
      frame.words += made.opcode == Opcode::kConstant ? 0 : 1;
    };
    for (const Register& parameter : function.parameters)
      add({.opcode = Opcode::kLoad, .result = parameter});
    for (const Register& result : function.results)
      add({.opcode = Opcode::kLocal, .result = result});
    const std::function<void(const Block&)> add_all = [&](const Block& block) {
      for (const Instruction& instruction : block) {
        const bool is_cut = any_within(instruction.body, is_call);
        if (instruction.result.defined() || instruction.opcode == Opcode::kBind ||
            (is_cut && is_loop(instruction)))
          add(instruction);
        if (is_cut) add_all(instruction.body);
      }
    };
    add_all(function.body);
    loops::walk(function.body, [&](const Instruction& access) {
      if (access.buffer < 0 || is_given(kernel_.buffers[access.buffer])) return;
      if (frame.arrays.try_emplace(access.buffer, frame.words).second)
        frame.words += kernel_.buffers[access.buffer].elements.value();
    });
    return frame;
  }

  Register number(int64_t value) { return out_.constant(value, DType::kInt32); }
  void put(const Dim& word, Register value) { out_.store(stack_, word, to_word(out_, value)); }
  Register get(const Dim& word, DType dtype) {
    return from_word(out_, out_.load(stack_, word), dtype);
  }

  // Code for segments is first written as if all that the frame holds were in scope, and `seal`
  // then loads what it uses, and stores what it makes.
  int new_segment() {
    segments_.emplace_back();
    return static_cast<int>(segments_.size()) - 1;
  }
  void append(const std::function<void()>& code) {
    std::ranges::move(out_.collect(code), std::back_inserter(open_));
  }
  void seal(const std::function<Register()>& next, int following) {
    append([&] { out_.assign(next_, next()); });
    std::set<int> made, changed;
    Names bound;
    for (const Instruction& instruction : open_) {
      made.insert(instruction.result.id);
      if (instruction.opcode == Opcode::kBind) bound.insert(name_of(instruction.variable));
    }
    loops::walk(open_, [&](const Instruction& change) {
      if (changes_local(change)) changed.insert(change.operands[0].id);
    });
    Block block = out_.collect([&] {
      for (const Instruction& held : frame_->definitions) {
        if (held.result.defined() ? !made.contains(held.result.id)
                                  : !bound.contains(name_of(held.variable)))
          restore(held);
      }
      emit_with_arrays(std::exchange(open_, {}));
      for (const Instruction& held : frame_->definitions) {
        const Register result = held.result;
        if (!result.defined()) {
          if (bound.contains(name_of(held.variable))) put(word_of(held), out_.index(held.variable));
        } else if (held.opcode != Opcode::kConstant &&
                   (made.contains(result.id) || changed.contains(result.id))) {
          put(word_of(held), held.opcode == Opcode::kLocal ? out_.read(result) : result);
        }
      }
    });
    remove_dead_code(block);
    segments_[std::exchange(current_, following)] = std::move(block);
  }

  Dim word_of(const Instruction& held) const {
    return base_ + (held.result.defined() ? frame_->registers.at(held.result.id)
                                          : frame_->variables.at(name_of(held.variable)));
  }

  void restore(const Instruction& held) {
    if (held.opcode == Opcode::kConstant) return void(out_.emit(held));
    const Register value =
        get(word_of(held), held.result.defined() ? held.result.dtype : DType::kInt64);
    if (held.result.defined() && held.opcode != Opcode::kLocal)
      return define_as(out_, held.result, value);
    out_.emit({.opcode = held.result.defined() ? Opcode::kLocal : Opcode::kBind,
               .result = held.result,
               .operands = {value},
               .variable = held.variable});
  }

  void emit_with_arrays(Block block) {
    for (Instruction& access : block) {
      const auto array = frame_->arrays.find(access.buffer);
      if (array == frame_->arrays.end()) {
        access.body = out_.collect([&] { emit_with_arrays(std::move(access.body)); });
        out_.emit(std::move(access));
        continue;
      }
      const Dim word = base_ + array->second + access.index;
      const Register old = under_mask(out_, access.mask, [&] {
        const Register value = access.opcode == Opcode::kStore
                                   ? Register()
                                   : get(word, kernel_.buffers[access.buffer].dtype);
        if (is_write(access))
          put(word, value.defined() ? updated_by(out_, access, value) : access.operands[0]);
        return value;
      });
      if (access.result.defined()) define_as(out_, access.result, old);
    }
  }

  void go_to(int target, int following) {
    seal([&] { return number(target); }, following);
  }
  // Goes on in a new segment if `condition` holds, and otherwise in the one that it gives.
  int branch(const std::function<Register()>& condition) {
    const int taken = new_segment(), other = new_segment();
    seal([&] { return out_.select(condition(), number(taken), number(other)); }, taken);
    return other;
  }

  void cut_function(size_t position) {
    frame_ = &frames_[position];
    current_ = static_cast<int>(position) + 1;
    cut(kernel_.functions[position].body);
    seal([&] { return get(base_, DType::kInt32); }, 0);
  }

  void cut(const Block& block) {
    for (const Instruction& instruction : block) {
      if (is_call(instruction)) {
        cut_call(instruction);
      } else if (!any_within(instruction.body, is_call)) {
        open_.push_back(instruction);
      } else if (instruction.opcode == Opcode::kIf) {
        const int after = branch([&] { return instruction.operands[0]; });
        cut(instruction.body);
        go_to(after, after);
      } else {
        cut_loop(instruction);
      }
    }
  }

  void cut_loop(const Instruction& loop) {
    const int head = new_segment();
    if (is_loop(loop)) append([&] { put(word_of(loop), out_.index(loop.begin)); });
    go_to(head, head);
    const int after = branch([&] {
      const Register more =
          is_loop(loop) ? out_.apply(ScalarOp::kLess,
                                     {get(word_of(loop), DType::kInt64), out_.index(loop.end)})
                        : out_.constant(true, DType::kBool);
      return loop.operands.empty()
                 ? more
                 : out_.apply(ScalarOp::kAnd, {more, out_.read(loop.operands[0])});
    });
    cut(loop.body);
    if (is_loop(loop)) append([&] { put(word_of(loop), out_.index(loop.variable + loop.step)); });
    go_to(head, after);
  }

  // Makes the frame for a call at `base`.
  void push(const Instruction& call, const Dim& base, int back) {
    const Frame& callee = frames_[call.function];
    out_.report(loops::Report::kFatal, call.site, {},
                out_.apply(ScalarOp::kNot, {out_.within(base + callee.words, words_ + 1)}));
    put(base, number(back));
    for (size_t i = 0; i < callee.parameters; ++i) put(base + 1 + i, call.operands[i]);
  }
  void take_results(const Instruction& call, const Dim& base) {
    for (size_t i = frames_[call.function].parameters; i < call.operands.size(); ++i)
      out_.assign(call.operands[i], get(base + 1 + i, call.operands[i].dtype));
  }

  void cut_call(const Instruction& call) {
    const int back = new_segment(), resumed = new_segment();
    append([&] {
      push(call, base_ + frame_->words, back);
      out_.assign(top_, out_.index(base_ + frame_->words));
    });
    go_to(call.function + 1, resumed);
    segments_[back] = out_.collect([&] {
      out_.assign(top_, out_.index(base_ - frame_->words));
      out_.assign(next_, number(resumed));
    });
    append([&] { take_results(call, base_ + frame_->words); });
  }

  // Segment 0 stands for the kernel's body.
  void run(const Instruction& call) {
    push(call, 0, 0);
    const Block machine = out_.collect([&] {
      out_.emit(
          {.opcode = Opcode::kLocal, .result = next_, .operands = {number(call.function + 1)}});
      out_.emit({.opcode = Opcode::kLocal, .result = top_, .operands = {out_.index(0)}});
      emit_until(out_, [&] {
        out_.emit({.opcode = Opcode::kBind, .operands = {out_.read(top_)}, .variable = base_});
        const Number segment{&out_, out_.read(next_)};
        for (size_t i = 1; i < segments_.size(); ++i)
          out_.emit(
              {.opcode = Opcode::kIf, .operands = {equal(segment, i).reg}, .body = segments_[i]});
        return equal(Number{&out_, out_.read(next_)}, 0).reg;
      });
    });
    Copy copy(out_);
    for (const Instruction& instruction : machine) out_.emit(copy.of(instruction));
    take_results(call, 0);
  }

  loops::Kernel& kernel_;
  loops::BlockEmitter out_;
  int64_t words_;
  int stack_;
  // The segment to run next, and where its frame starts: in a local, and as it was when this began.
  Register next_ = out_.new_register(DType::kInt32), top_ = out_.new_register(DType::kInt64);
  Dim base_ = Dim::index("frame", kStackWords);
  std::vector<Frame> frames_;    // By function.
  std::vector<Block> segments_;  // Each function starts at its position plus 1.

  // Of the function that is being cut.
  const Frame* frame_ = nullptr;
  int current_ = 0;
  Block open_;
};

}  // namespace

void expand_calls(loops::Kernel& kernel) {
  if (kernel.functions.empty()) return;
  inline_calls(kernel);
  if (any_within(kernel.body, is_call)) const Machine machine(kernel);
  kernel.functions.clear();
}

}  // namespace plait::codegen::gpu
