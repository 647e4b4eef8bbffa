// The arithmetic of attention, whatever the processor.
//
// A template keeps three things for each row: the *peak* of its scores so far, the *total* of its
// weights, which go as exp(score - peak), and the *sums* of values times weights. When a block of
// keys raises the peak, the other two *decay*. So only one block's scores ever exist.
#pragma once

#include <functional>

#include "plait/codegen/formula.h"
#include "plait/codegen/tiles/attention_axes.h"
#include "plait/codegen/tiles/hooks.h"

namespace plait::codegen {

class Softmax {
 public:
  using Number = formula::Number;
  using Operand = AttentionAxes::Operand;
  using Register = loops::Register;

  Softmax(loops::Emitter& out, const AttentionAxes& axes, int lanes);

  // Emits what `weigh` needs, so it comes first.
  void start();
  // A query is scaled, and a `bool` becomes either infinity.
  Register element_of(Hook& hook, Operand operand, const Index& index) const;

  Number first_peak() const;
  Number first_total() const;
  Number never() const;  // The score of a key that is hidden.
  // Gives what `element_of` made of a mask, for the scores in hand.
  using MaskLoader = std::function<Number(Operand)>;
  Number score_of(Number product, const MaskLoader& load) const;
  // Whether the masks alone show that a score has no weight beside `peak`.
  Number is_weightless(Number peak, const MaskLoader& load) const;
  // It passes over a NaN in `score`, which shows in the weights instead.
  static Number raise(Number peak, Number score) {
    return formula::select(peak < score, score, peak);
  }
  // exp(score - peak), over a power of two that keeps a row's total within 1. The sums then
  // overflow only if the result does.
  Number weigh(Number score, Number peak) const;
  // exp(before - peak).
  Number decay(Number before, Number peak) const;
  // What the sums are multiplied by in the end.
  Number factor_for(Number total) const;

 private:
  Number constant(const Scalar& value) const;
  Number in_lanes(Register value) const;
  Register scale(loops::Emitter& out) const;

  loops::Emitter& out_;
  const AttentionAxes& axes_;
  DType dtype_;
  int lanes_;
  Number headroom_{};  // The exponent of that power of two.
};

}  // namespace plait::codegen
