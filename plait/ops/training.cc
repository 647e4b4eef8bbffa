// Each of these computes in at least `float32`, and rounds once.
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

DType working_dtype(std::string_view function, const Operand& x) {
  if (!x.dtype().is_float()) refuse(ErrorKind::kType, function, "needs floats", x);
  return x.dtype().arithmetic();
}

// `1 - x` loses digits for a factor such as 0.999, so it is found before rounding.
Tensor complement(const Operand& x, DType dtype) {
  if (const Scalar* number = x.if_scalar())
    return Operand(1 - number->as<double>()).to_tensor(dtype);
  return cast(1 - x.to_tensor(DType::kFloat64), dtype);
}

struct Likelihood {
  Tensor loss;
  Tensor counted;  // Which labels are not ignored.
  Tensor divisor;
};

Likelihood likelihood(std::string_view function, const Operand& probs, const Operand& labels,
                      std::optional<int64_t> ignore_index, const std::string& reduction,
                      bool log_prob) {
  choose(function, "reduction", reduction, {"mean", "sum", "none"});
  const DType dtype = working_dtype(function, probs);
  if (!labels.dtype().is_integer())
    refuse(ErrorKind::kType, function, cat("labels must be integers, not ", labels.dtype()), probs);
  if (labels.rank() + 1 != probs.rank()) {
    refuse(ErrorKind::kValue, function,
           cat("labels needs one axis fewer than probs, but has shape ", labels.shape()), probs);
  }
  const Shape items = probs.shape().slice(0, labels.rank());
  const Tensor classes = broadcast_to(labels, items);
  const Tensor counted = ignore_index ? classes != *ignore_index : ones(items, DType::kBool);
  const Tensor picked = take_along_axis(probs, unsqueeze(where(counted, classes, 0), -1));
  const Tensor chance = cast(reshape(picked, items), dtype);
  const Tensor losses = where(counted, -(log_prob ? chance : log(chance)), 0);
  const Operand count = reduction == "mean" ? Operand(maximum(sum(counted), 1)) : Operand(1);
  const Tensor divisor = count.to_tensor(dtype);
  return {cast(reduction == "none" ? losses : sum(losses) / divisor, probs.dtype()), counted,
          divisor};
}

// `x`, ready for arithmetic that ends in `t`, which may hold integers.
Operand widened_for(std::string_view function, const Operand& t, const Operand& x) {
  if (t.dtype().is_bool()) refuse(ErrorKind::kType, function, "needs numbers", t);
  check_writable_result(function, t, x.dtype());
  return t.dtype().is_float() ? with_dtype(x, t.dtype().arithmetic()) : x;
}

Operand scaled(std::string_view function, const Operand& t, const Operand& update,
               const OptionalOperand& f) {
  const Operand wide = widened_for(function, t, update);
  return f ? Operand(wide * widened_for(function, t, *f)) : wide;
}

Tensor move_average(std::string_view function, const Operand& t, const Operand& update,
                    const Operand& f) {
  const DType dtype = working_dtype(function, t);
  const Tensor kept = t.to_tensor(dtype) * f.to_tensor(dtype);
  return copy_(t, kept + update.to_tensor(dtype) * complement(f, dtype));
}

// What undoes a moving average's bias towards its first value, 0.
Tensor corrected(const Tensor& average, const Operand& beta, const Operand& time_step) {
  const Tensor steps = time_step.to_tensor(DType::kFloat64) + 1;
  return average / complement(pow(beta.to_tensor(DType::kFloat64), steps), average.dtype());
}

Tensor with_decay(std::string_view function, const Operand& first_order, const Tensor& direction,
                  const OptionalOperand& weight, const OptionalOperand& decay) {
  const bool decays = decay && (!decay->if_scalar() || decay->if_scalar()->as<double>() != 0);
  if (!decays) return Operand(direction).to_tensor(first_order.dtype());
  if (!weight) refuse(ErrorKind::kValue, function, "weight_decay needs weight", first_order);
  const Tensor pull = weight->to_tensor(direction.dtype()) * decay->to_tensor(direction.dtype());
  return Operand(direction + pull).to_tensor(first_order.dtype());
}

Tensor adam_step(const Operand& t, const Operand& x, const Operand& r1, const Operand& r2,
                 const OptionalOperand& learning_rate, const OptionalOperand& max_weight_norm) {
  const DType dtype = working_dtype("adam_var_update", t);
  Tensor weight_norm = sqrt(r1.to_tensor(dtype));
  if (max_weight_norm) weight_norm = minimum(weight_norm, max_weight_norm->to_tensor(dtype));
  const Tensor update_norm = sqrt(r2.to_tensor(dtype));
  Tensor rate = where((weight_norm == 0) | (update_norm == 0), 1, weight_norm / update_norm);
  if (learning_rate) rate = rate * learning_rate->to_tensor(dtype);
  return t.to_tensor(dtype) - x.to_tensor(dtype) * rate;
}

std::vector<Parameter> updater_parameters(std::initializer_list<Parameter> betas) {
  std::vector<Parameter> parameters = {"acc_first_order",
                                       "acc_second_order",
                                       {"weight", kNone},
                                       {"time_step", kNone},
                                       {"weight_decay", kNone}};
  parameters.insert(parameters.end(), betas);
  parameters.emplace_back("epsilon", Operand(1e-7));
  return parameters;
}

Parameter update_parameter() { return Parameter("update").also("X"); }

}  // namespace

Tensor nll_loss(const Operand& probs, const Operand& labels, std::optional<int64_t> ignore_index,
                const std::string& reduction, bool log_prob) {
  const CallSite site(probs);
  return likelihood("nll_loss", probs, labels, ignore_index, reduction, log_prob).loss;
}

std::vector<Tensor> nll_loss_with_softmax_grad(const Operand& probs, const Operand& labels,
                                               const Operand& loss_grad,
                                               std::optional<int64_t> ignore_index,
                                               const std::string& reduction) {
  const CallSite site(probs);
  const auto [loss, counted, divisor] =
      likelihood("nll_loss_with_softmax_grad", probs, labels, ignore_index, reduction, false);
  const DType dtype = divisor.dtype();
  const Dim& classes = probs.shape().back();
  const auto each_class = [&](const Tensor& values) {
    return unsqueeze(broadcast_to(values, counted.shape()), -1);
  };
  const Tensor label = each_class(labels.to_tensor(DType::kInt64));
  const Tensor hit = arange(0, classes, DType::kInt64) == where(label < 0, label + classes, label);
  const Tensor slope =
      (probs.to_tensor(dtype) - hit) * each_class(loss_grad.to_tensor(dtype) / divisor);
  return {loss, cast(where(each_class(counted), slope, 0), probs.dtype())};
}

static const Function& nll_loss_function = expose(
    "nll_loss", nll_loss,
    "`-log(probs[..., label])` for each of `labels`, or without the logarithm if `log_prob`. "
    "`reduction` is `mean`, `sum` or `none`. A label that equals `ignore_index` gives 0 and is not "
    "counted, and the mean of no labels is 0.",
    {"probs",
     "labels",
     {"ignore_index", kNone},
     {"reduction", std::string("mean")},
     {"log_prob", false}});
static const Function& nll_gradient_function =
    expose("nll_loss_with_softmax_grad", nll_loss_with_softmax_grad,
           "`nll_loss`, and `loss_grad` times its gradient by the `x` of `probs = softmax(x)`.",
           {"probs",
            "labels",
            {"loss_grad", Operand(1)},
            {"ignore_index", kNone},
            {"reduction", std::string("mean")}});

Tensor accumulate_(const Operand& t, const Operand& update, const OptionalOperand& f) {
  const CallSite site(t);
  return add_(t, scaled("accumulate_", t, update, f));
}

Tensor accumulate_square_(const Operand& t, const Operand& update, const Operand& f) {
  const CallSite site(t);
  return accumulate_(t, square(update.to_tensor(working_dtype("accumulate_square_", t))), f);
}

Tensor accumulate_mean_(const Operand& t, const Operand& update, const Operand& step) {
  const CallSite site(t);
  const DType dtype = working_dtype("accumulate_mean_", t);
  const Tensor earlier = step.to_tensor(dtype);
  const Tensor total = t.to_tensor(dtype) * earlier;
  return copy_(t, (total + update.to_tensor(dtype)) / (earlier + 1));
}

Tensor accumulate_moving_average_(const Operand& t, const Operand& update, const Operand& f) {
  const CallSite site(t);
  return move_average("accumulate_moving_average_", t, update, f);
}

Tensor accumulate_moving_average_square_(const Operand& t, const Operand& update,
                                         const Operand& f) {
  constexpr std::string_view kName = "accumulate_moving_average_square_";
  const CallSite site(t);
  return move_average(kName, t, square(update.to_tensor(working_dtype(kName, t))), f);
}

Tensor sparse_accumulate_(const Operand& t, const Operand& update, const Operand& indices,
                          int64_t axis, const OptionalOperand& f) {
  const CallSite site(t);
  return index_add_(t, indices, scaled("sparse_accumulate_", t, update, f), axis);
}

Tensor accumulator_scale_(const Operand& t, const Operand& f) {
  const CallSite site(t);
  if (f.if_scalar() != nullptr && f.if_scalar()->as<double>() == 0) return accumulator_zero_(t);
  return mul_(t, widened_for("accumulator_scale_", t, f));
}

Tensor accumulator_zero_(const Operand& t) { return fill_(t, 0); }
Tensor copy_var_update_(const Operand& t, const Operand& update) { return copy_(t, update); }

static const Function& accumulate_function = expose(
    "accumulate_", accumulate_, "`t += f * update`.", {"t", update_parameter(), {"f", kNone}});
static const Function& accumulate_square_function =
    expose("accumulate_square_", accumulate_square_, "`t += f * update * update`.",
           {"t", update_parameter(), {"f", Operand(1.0)}});
static const Function& accumulate_mean_function =
    expose("accumulate_mean_", accumulate_mean_,
           "Makes `t`, the mean of `step` values, that of `update` too.",
           {"t", update_parameter(), "step"});
static const Function& moving_average_function =
    expose("accumulate_moving_average_", accumulate_moving_average_,
           "Writes `f * t + (1 - f) * update` into `t`.", {"t", update_parameter(), "f"});
static const Function& moving_average_square_function =
    expose("accumulate_moving_average_square_", accumulate_moving_average_square_,
           "Writes `f * t + (1 - f) * update * update` into `t`.", {"t", update_parameter(), "f"});
static const Function& sparse_accumulate_function =
    expose("sparse_accumulate_", sparse_accumulate_, "`index_add_(t, indices, f * update, axis)`.",
           {"t", update_parameter(), "indices", {"axis", int64_t{0}}, {"f", kNone}});
static const Function& accumulator_scale_function =
    expose("accumulator_scale_", accumulator_scale_,
           "`t *= f`, but the number 0 clears NaN and infinities too.", {"t", "f"});
static const Function& accumulator_zero_function =
    expose("accumulator_zero_", accumulator_zero_, "`fill_(t, 0)`.", {"t"});
static const Function& copy_var_update_function =
    expose("copy_var_update_", copy_var_update_, "`copy_(t, update)`.", {"t", update_parameter()});

Tensor adam_updater(const Operand& first_order, const Operand& second_order,
                    const OptionalOperand& weight, const OptionalOperand& time_step,
                    const OptionalOperand& weight_decay, const OptionalOperand& beta1,
                    const OptionalOperand& beta2, const Operand& epsilon) {
  constexpr std::string_view kName = "adam_updater";
  const CallSite site(first_order);
  const DType dtype = working_dtype(kName, first_order);
  Tensor first = first_order.to_tensor(dtype);
  Tensor second = second_order.to_tensor(dtype);
  if (time_step) {
    if (!beta1 || !beta2)
      refuse(ErrorKind::kValue, kName, "time_step needs beta1 and beta2", first_order);
    first = corrected(first, *beta1, *time_step);
    second = corrected(second, *beta2, *time_step);
  }
  const Tensor direction = first / (sqrt(second) + epsilon.to_tensor(dtype));
  return with_decay(kName, first_order, direction, weight, weight_decay);
}

Tensor lamb_updater(const Operand& first_order, const Operand& second_order,
                    const OptionalOperand& weight, const OptionalOperand& time_step,
                    const OptionalOperand& weight_decay, const OptionalOperand& beta1,
                    const OptionalOperand& beta2, const Operand& epsilon) {
  return adam_updater(first_order, second_order, weight, time_step, weight_decay, beta1, beta2,
                      epsilon);
}

Tensor adamax_updater(const Operand& first_order, const Operand& second_order,
                      const OptionalOperand& weight, const OptionalOperand& time_step,
                      const OptionalOperand& weight_decay, const Operand& beta1,
                      const Operand& epsilon) {
  constexpr std::string_view kName = "adamax_updater";
  const CallSite site(first_order);
  const DType dtype = working_dtype(kName, first_order);
  if (!time_step) refuse(ErrorKind::kValue, kName, "needs time_step", first_order);
  const Tensor first = corrected(first_order.to_tensor(dtype), beta1, *time_step);
  const Tensor second = second_order.to_tensor(dtype);
  return with_decay(kName, first_order, first / (second + epsilon.to_tensor(dtype)), weight,
                    weight_decay);
}

Tensor lamb_square(const Operand& x) {
  return sumsquare(with_dtype(x, working_dtype("lamb_square", x)));
}

Tensor adam_var_update(const Operand& t, const Operand& x, const Operand& r1, const Operand& r2,
                       const OptionalOperand& learning_rate,
                       const OptionalOperand& max_weight_norm) {
  const CallSite site(t);
  return Operand(adam_step(t, x, r1, r2, learning_rate, max_weight_norm)).to_tensor(t.dtype());
}

Tensor adam_var_update_(const Operand& t, const Operand& x, const Operand& r1, const Operand& r2,
                        const OptionalOperand& learning_rate,
                        const OptionalOperand& max_weight_norm) {
  const CallSite site(t);
  return copy_(t, adam_step(t, x, r1, r2, learning_rate, max_weight_norm));
}

static const Function& adam_updater_function = expose(
    "adam_updater", adam_updater,
    "`m / (sqrt(v) + epsilon) + weight_decay * weight`, for the moving averages m and v. With "
    "`time_step`, the number of earlier steps, each is first divided by `1 - beta ** "
    "(time_step + 1)`.",
    updater_parameters({{"beta1", kNone}, {"beta2", kNone}}));
static const std::string& lamb_updater_name = expose_as("lamb_updater", "adam_updater");
static const Function& adamax_updater_function =
    expose("adamax_updater", adamax_updater,
           "As `adam_updater`, but it needs `time_step`, and v is neither corrected nor rooted.",
           updater_parameters({{"beta1", Operand(0.9)}}));
static const Function& lamb_square_function =
    expose("lamb_square", lamb_square, "The sum of all the squares, in at least `float32`.", {"x"});
static const Function& adam_var_update_function =
    expose("adam_var_update", adam_var_update, adam_var_update_, Effect::kWrite,
           "`t - learning_rate * trust * x`. The trust is `min(sqrt(r1), max_weight_norm) / "
           "sqrt(r2)`, or 1 if either part is 0.",
           {"t", "x", "r1", "r2", {"learning_rate", kNone}, {"max_weight_norm", kNone}});

}  // namespace plait::ops
