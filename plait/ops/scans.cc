// Running sums and products along an axis.
#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

using loops::Register;

// Floats run in `float64`, which keeps a long scan accurate and costs a serial chain nothing.
void scan_line(Element& e, ScalarOp op) {
  loops::Emitter& out = e.emitter();
  const auto axis = e.get<int64_t>("axis");
  const DType wide = e.dtype().is_float() ? DType::kFloat64 : e.dtype();
  const Register total = out.local(out.constant(op == ScalarOp::kAdd ? -0.0 : 1.0, wide));
  e.loop({e.shape(0)[axis]}, [&](const Index& along) {
    const Index index = e.index().with(axis, along[0]);
    const Register next = out.apply(op, {out.read(total), out.cast(e.load(0, index), wide)});
    out.assign(total, next);
    out.store(e.result_buffer(), flatten_index(index, e.shape(0)), out.cast(next, e.dtype()));
  });
}

OpDef scan_op(std::string name, std::string doc, ScalarOp op) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x", DTypes::kNumbers)
      .attribute("axis", int64_t{0})
      .infer([](Call& call) {
        call.axis();
        return call.type(0);
      })
      .procedure(
          [](const Node& node) {
            return Domain{node.output()->shape().with(node.attributes.get<int64_t>("axis"), 1)};
          },
          [op](Element& e) { scan_line(e, op); });
}

const OpDef& cumsum_op = define(scan_op(
    "Cumsum", "The running sum along `dim`. Integers and `bool` give 64 bits.", ScalarOp::kAdd));
const OpDef& cumprod_op =
    define(scan_op("Cumprod", "The running product along `dim`. Integers and `bool` give 64 bits.",
                   ScalarOp::kMul));

Tensor scan_along(const OpDef& op, const Tensor& x, int64_t axis, DType dtype,
                  std::optional<int> initial) {
  Tensor totals = apply_op(op, {with_dtype(x, dtype)}, {{"axis", axis}});
  if (!initial) return totals;
  const Shape none = Shape::filled(totals.rank(), 0);
  return pad(totals, none.with(axis, 1), none, *initial);
}

// Counts become offsets this way, and as one op that stores no widened copy of them.
const OpDef& cumulative_sum_op = define(
    OpDef("CumulativeSum", "`Cumsum` in `dtype`, which starts with 0 if `include_initial`.")
        .operand("x")
        .attribute("axis", int64_t{0})
        .attribute("dtype", AttributeKind::kDType)
        .attribute("include_initial", false)
        .infer([](Call& call) {
          const DType dtype = call.get<DType>("dtype");
          if (dtype.is_bool()) call.fail(ErrorKind::kType, "a sum cannot have the dtype bool");
          const Dim extent = call.shape(0)[call.axis()] + int{call.get<bool>("include_initial")};
          return TensorType{dtype, call.shape(0).with(call.axis(), extent)};
        })
        .decompose([](const Application& in) {
          return scan_along(cumsum_op, in[0], in.get<int64_t>("axis"), in.result.dtype,
                            in.get<bool>("include_initial") ? std::optional(0) : std::nullopt);
        }));

// With `initial`, the result starts with that. A tensor of rank 0 counts as a vector.
Tensor scan(std::string_view function, const OpDef& op, const Operand& x,
            std::optional<int64_t> axis, std::optional<DType> dtype, std::optional<int> initial) {
  const CallSite site(x);
  if (!axis && x.rank() > 1) refuse(ErrorKind::kValue, function, "needs an axis", x);
  const DType wide = x.dtype().is_unsigned() ? DType::kUInt64 : DType::kInt64;
  const DType real = x.dtype().is_packed() ? x.dtype().arithmetic() : x.dtype();
  const DType result = dtype.value_or(x.dtype().is_float() ? real : wide);
  const Tensor terms = x.rank() == 0 ? flatten(x.to_tensor(result)) : x.to_tensor();
  const int64_t along = normalize_axis(function, axis.value_or(0), x, terms.rank());
  if (&op != &cumsum_op || (terms.dtype() == result && !initial))
    return scan_along(op, terms, along, result, initial);
  return apply_op(cumulative_sum_op, {terms},
                  {{"axis", along}, {"dtype", result}, {"include_initial", initial.has_value()}});
}

Tensor scan_in_shape(const OpDef& op, const Operand& x, int64_t axis) {
  const CallSite site(x);
  const Tensor totals = scan(op.function_name(), op, x, axis, {}, {});
  return x.rank() == 0 ? reshape(totals, {}) : totals;
}

}  // namespace

Tensor cumsum(const Operand& x, int64_t dim) { return scan_in_shape(cumsum_op, x, dim); }
Tensor cumprod(const Operand& x, int64_t dim) { return scan_in_shape(cumprod_op, x, dim); }

Tensor cumulative_sum(const Operand& x, std::optional<int64_t> axis, std::optional<DType> dtype,
                      bool include_initial) {
  return scan("cumulative_sum", cumsum_op, x, axis, dtype,
              include_initial ? std::optional(0) : std::nullopt);
}

Tensor cumulative_prod(const Operand& x, std::optional<int64_t> axis, std::optional<DType> dtype,
                       bool include_initial) {
  return scan("cumulative_prod", cumprod_op, x, axis, dtype,
              include_initial ? std::optional(1) : std::nullopt);
}

static const Function& cumsum_function =
    expose("cumsum", cumsum, cumsum_op.doc(), {"x", Parameter("dim", int64_t{0}).also("axis")});
static const Function& cumprod_function =
    expose("cumprod", cumprod, cumprod_op.doc(), {"x", Parameter("dim", int64_t{0}).also("axis")});
static const Function& cumulative_sum_function = expose(
    "cumulative_sum", cumulative_sum,
    "`cumsum` in `dtype`, which starts with 0 if `include_initial`. Only a vector needs no `axis`.",
    {"x", {"axis", kNone}, {"dtype", kNone}, {"include_initial", false}});
static const Function& cumulative_prod_function =
    expose("cumulative_prod", cumulative_prod,
           "`cumprod` in `dtype`, which starts with 1 if `include_initial`. Only a vector needs no "
           "`axis`.",
           {"x", {"axis", kNone}, {"dtype", kNone}, {"include_initial", false}});

}  // namespace plait::ops
