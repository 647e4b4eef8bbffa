// Appends instructions to a kernel.
#pragma once

#include <functional>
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

  Register load(int buffer, const Dim& index);
  void store(int buffer, const Dim& index, Register value);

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

 private:
  Block block_;
};

// Rebuilds `kernel`, offering each instruction without a body to `replace`. That either emits other
// instructions and gives the register which now holds the result, or gives an undefined register
// to keep the instruction.
void replace_instructions(Kernel& kernel,
                          const std::function<Register(Emitter&, const Instruction&)>& replace);

}  // namespace plait::loops
