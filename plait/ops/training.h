// Losses, and the steps of which optimisers are made. The latter are PopXL's `var_updates`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/ops/arguments.h"

namespace plait::ops {

// `probs` is [..., classes] and `labels` is [...]. `reduction` is "mean", "sum" or "none".
Tensor nll_loss(const Operand& probs, const Operand& labels,
                std::optional<int64_t> ignore_index = {}, const std::string& reduction = "mean",
                bool log_prob = false);
// The loss, and `loss_grad` times its gradient by the `x` of `probs = softmax(x)`.
std::vector<Tensor> nll_loss_with_softmax_grad(const Operand& probs, const Operand& labels,
                                               const Operand& loss_grad = 1,
                                               std::optional<int64_t> ignore_index = {},
                                               const std::string& reduction = "mean");

// Each writes `t`, and returns an alias of it. `update` may have another dtype.

Tensor accumulate_(const Operand& t, const Operand& update, const OptionalOperand& f = {});
Tensor accumulate_square_(const Operand& t, const Operand& update, const Operand& f = 1.0);
// `t` is the mean of `step` earlier updates.
Tensor accumulate_mean_(const Operand& t, const Operand& update, const Operand& step);
Tensor accumulate_moving_average_(const Operand& t, const Operand& update, const Operand& f);
Tensor accumulate_moving_average_square_(const Operand& t, const Operand& update, const Operand& f);
Tensor sparse_accumulate_(const Operand& t, const Operand& update, const Operand& indices,
                          int64_t axis = 0, const OptionalOperand& f = {});
// The number 0 clears NaN and infinities too.
Tensor accumulator_scale_(const Operand& t, const Operand& f);
Tensor accumulator_zero_(const Operand& t);
Tensor copy_var_update_(const Operand& t, const Operand& update);

// The direction of a step. `time_step` counts the steps before this one, and is not written.

Tensor adam_updater(const Operand& first_order, const Operand& second_order,
                    const OptionalOperand& weight = {}, const OptionalOperand& time_step = {},
                    const OptionalOperand& weight_decay = {}, const OptionalOperand& beta1 = {},
                    const OptionalOperand& beta2 = {}, const Operand& epsilon = 1e-7);
Tensor lamb_updater(const Operand& first_order, const Operand& second_order,
                    const OptionalOperand& weight = {}, const OptionalOperand& time_step = {},
                    const OptionalOperand& weight_decay = {}, const OptionalOperand& beta1 = {},
                    const OptionalOperand& beta2 = {}, const Operand& epsilon = 1e-7);
Tensor adamax_updater(const Operand& first_order, const Operand& second_order,
                      const OptionalOperand& weight = {}, const OptionalOperand& time_step = {},
                      const OptionalOperand& weight_decay = {}, const Operand& beta1 = 0.9,
                      const Operand& epsilon = 1e-7);

// The sum of the squares, in at least `float32`.
Tensor lamb_square(const Operand& x);
// `t` after a step along `x`. `r1` and `r2` are the `lamb_square` of each.
Tensor adam_var_update(const Operand& t, const Operand& x, const Operand& r1, const Operand& r2,
                       const OptionalOperand& learning_rate = {},
                       const OptionalOperand& max_weight_norm = {});
Tensor adam_var_update_(const Operand& t, const Operand& x, const Operand& r1, const Operand& r2,
                        const OptionalOperand& learning_rate = {},
                        const OptionalOperand& max_weight_norm = {});

}  // namespace plait::ops
