// Appends instructions to a kernel.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "plait/graph/loops/kernel.h"

namespace plait::loops {

// The base of everything that writes loop IR. A subclass decides where instructions go.
class Emitter {
 public:
  explicit Emitter(Kernel& kernel) : kernel_(kernel) {}
  virtual ~Emitter() = default;

  Kernel& kernel() { return kernel_; }
  Register new_register(DType dtype, int lanes = 1) {
    return {kernel_.register_count++, dtype, lanes};
  }
  Register new_register_like(Register other) {
    other.id = kernel_.register_count++;
    return other;
  }
  // Returns the instruction's result.
  virtual Register emit(Instruction instruction) = 0;

  Register constant(const Scalar& value, DType dtype, int lanes = 1);
  // A constant of the same dtype and lanes as `like`.
  Register constant(const Scalar& value, Register like) {
    return constant(value, like.dtype, like.lanes);
  }
  Register index(const Dim& value);
  // Any operation but a cast.
  Register apply(ScalarOp op, std::vector<Register> operands);
  Register cast(Register value, DType dtype);
  Register bitcast(Register value, DType dtype);
  Register select(Register condition, Register a, Register b) {
    return apply(ScalarOp::kSelect, {condition, a, b});
  }

  // Whether 0 <= index < extent.
  Register within(const Dim& index, const Dim& extent);

  Register load(int buffer, const Dim& index, Register mask = {});
  void store(int buffer, const Dim& index, Register value, Register mask = {});
  void atomic(ScalarOp op, int buffer, const Dim& index, Register value, Register mask = {});
  // The same, giving the old element.
  Register fetch_atomic(ScalarOp op, int buffer, const Dim& index, Register value,
                        Register mask = {});

  // Stores `value` if the element is `expected`, and gives the old element.
  Register exchange(int buffer, const Dim& index, Register expected, Register value,
                    bool relaxed = false);
  void report(Report kind, int site, std::vector<Register> words, Register mask = {});
  // `results` are locals.
  void call(int function, int site, std::vector<Register> arguments,
            const std::vector<Register>& results);

  Register local(Register initial);
  Register read(Register local);
  void assign(Register local, Register value);
  void accumulate(ScalarOp op, Register local, Register value);

 private:
  Kernel& kernel_;
};

// Appends to one block, in the order given.
class BlockEmitter : public Emitter {
 public:
  using Emitter::Emitter;

  Register emit(Instruction instruction) override;
  // The instructions that `fill` emits.
  Block collect(const std::function<void()>& fill);
  // Repeats what `body` emits while the local `running` is true.
  void emit_while(Register running, const std::function<void()>& body);

 private:
  Block block_;
};

// Rebuilds `kernel` and its functions, offering each instruction without a body to `replace`. That
// either emits other instructions and gives the register which now holds the result, or gives an
// undefined register to keep the instruction.
void replace_instructions(Kernel& kernel,
                          const std::function<Register(Emitter&, const Instruction&)>& replace);

// The same, for a `rewrite` that gives nothing to keep the instruction. It may thus stand in for
// one with no result, or with a body, which has been rewritten by then.
using Rewrite = std::function<std::optional<Register>(BlockEmitter&, Instruction&)>;
void rewrite_instructions(Kernel& kernel, const Rewrite& rewrite);

}  // namespace plait::loops
