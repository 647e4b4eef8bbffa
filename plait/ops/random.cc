// A builder draws a key from the seed and a counter. What it records with that key is pure, so the
// passes need know nothing of randomness.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numbers>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

using loops::Register;

constexpr DType kWord = DType::kUInt32;
constexpr DType kBlock = DType::kUInt64;

// Threefry-2x32 with 20 rounds, from "Parallel Random Numbers: As Easy as 1, 2, 3".
Register threefry_element(Element& e) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t kParity = 0x1BD11BDA;
  loops::Emitter& out = e.emitter();
  const auto with = [&](ScalarOp op, Register a, uint32_t b) {
    return out.apply(op, {a, out.constant(b, a)});
  };
  const auto words = [&](size_t operand) {
    const Register block = out.cast(e.load_broadcast(operand), kBlock);
    return std::pair(out.cast(block, kWord),
                     out.cast(with(ScalarOp::kShiftRight, block, 32), kWord));
  };
  const auto [first, second] = words(0);
  const std::array keys = {
      first, second, with(ScalarOp::kXor, out.apply(ScalarOp::kXor, {first, second}), kParity)};
  auto [low, high] = words(1);
  for (uint32_t group = 0;; ++group) {
    low = out.apply(ScalarOp::kAdd, {low, keys[group % 3]});
    high = out.apply(ScalarOp::kAdd, {high, with(ScalarOp::kAdd, keys[(group + 1) % 3], group)});
    if (group == 5) break;
    for (uint32_t round = 4 * group; round < 4 * group + 4; ++round) {
      const int amount = kRotations[round % 8];
      low = out.apply(ScalarOp::kAdd, {low, high});
      high = out.apply(ScalarOp::kOr, {with(ScalarOp::kShiftLeft, high, amount),
                                       with(ScalarOp::kShiftRight, high, 32 - amount)});
      high = out.apply(ScalarOp::kXor, {high, low});
    }
  }
  return out.apply(ScalarOp::kOr,
                   {out.cast(low, kBlock), with(ScalarOp::kShiftLeft, out.cast(high, kBlock), 32)});
}

// A negative integer wraps.
Operand as_block(const Operand& x) {
  if (!x.dtype().is_integer()) return x;
  return with_dtype(x.if_scalar() ? Operand(x.if_scalar()->cast(kBlock), x.location()) : x, kBlock);
}

// No two draws see one count. The modifiers of derived seeds lie below 2^40, then comes a range of
// that size for each counter of a graph, and the process counts from 2^63.
Tensor next_count() {
  static std::atomic<uint64_t> process_count = uint64_t{1} << 63;
  if (GraphScope::current() == nullptr) return scalar_tensor(++process_count, kBlock);
  Graph* graph = GraphScope::outermost();
  // A subgraph that runs at once takes a range of the process's counts.
  if (graph == nullptr)
    return add_(variable(scalar_tensor(process_count.fetch_add(uint64_t{1} << 40), kBlock)), 1);
  constexpr std::string_view kPrefix = "random_counter_";
  uint64_t stream = std::ranges::count_if(
      graph->variables(), [&](const Value* value) { return value->name.starts_with(kPrefix); });
  while (graph->has_source(cat(kPrefix, stream))) ++stream;
  // Reading the write's result orders the two by data flow, as strict aliasing asks.
  return add_(variable(scalar_tensor((stream + 1) << 40, kBlock), cat(kPrefix, stream)), 1);
}

// Records `op` on `operands` and a fresh key. A call that is refused adds no counter.
Tensor draw(const OpDef& op, Operands operands, const Operand& seed, const Attributes& attributes) {
  const CallSite site(seed);
  std::vector<TensorType> types;
  for (const Operand& operand : operands) types.push_back({operand.dtype(), operand.shape()});
  types.push_back({kBlock, {}});
  infer(op, types, attributes, OriginScope::provenance().origin);
  const Operand block = seed_block(op.function_name(), seed);
  operands.emplace_back(threefry(block, next_count()));
  return apply_op(op, operands, attributes);
}

// Each element has `count` blocks. These are those at `which` among them.
Tensor blocks(const Tensor& key, const Shape& shape, int count = 1, int which = 0) {
  const Tensor position = reshape(arange(0, shape.numel(), DType::kInt64), shape);
  return threefry(key, count == 1 ? position : position * count + which);
}

Tensor low_word(const Tensor& block) { return cast(block, kWord); }

int digits(DType dtype) { return dtype == DType::kFloat64 ? 53 : 24; }

// The leading bits of `bits`, as many as `dtype` holds, as a whole number.
Tensor leading(const Tensor& bits, DType dtype) {
  const DType whole = bits.dtype() == kWord ? DType::kInt32 : DType::kInt64;
  return cast(cast(shift_right(bits, bits.dtype().bits() - digits(dtype)), whole), dtype);
}

// The greatest value of a packed dtype that is below `high`, by bisection from `low`.
Scalar greatest_below(double high, double low, DType dtype) {
  constexpr int kSteps = 64;
  double end = std::min(high, Scalar::highest(dtype).as<double>());
  for (int step = 0; step < kSteps; ++step) {
    const double middle = low / 2 + end / 2;
    (Scalar(middle).cast(dtype).as<double>() < high ? low : end) = middle;
  }
  return Scalar(low).cast(dtype);
}

Tensor uniform_numbers(const Application& in) {
  const DType dtype = in.result.dtype;
  const DType wide = dtype.arithmetic();
  const auto low = in.get<double>("low");
  const auto high = in.get<double>("high");
  const double half = high / 2 - low / 2;  // The whole span may overflow.
  if (half == 0) return full(in.result.shape, low, dtype);
  const Tensor block = blocks(in[0], in.result.shape);
  const Tensor whole = leading(wide == DType::kFloat64 ? block : low_word(block), wide);
  // The only product that is added to is exact, so a device that fuses the two rounds alike.
  const Tensor halves = whole * std::ldexp(1.0, 1 - digits(wide)) + low / half;
  if (dtype.is_packed())
    return cast(clip(halves * half, low, greatest_below(high, low, dtype)), dtype);
  const Tensor numbers = cast(halves * half, dtype);
  const Tensor least = Operand(low).to_tensor(dtype);
  return clip(numbers, least, nextafter(Operand(high).to_tensor(dtype), least));
}

// By the Box-Muller transform.
Tensor normal_numbers(const Application& in) {
  const DType wide = in.result.dtype.arithmetic();
  const Shape& shape = in.result.shape;
  Tensor first, second;
  if (wide == DType::kFloat64) {
    first = blocks(in[0], shape, 2, 0);
    second = blocks(in[0], shape, 2, 1);
  } else {
    const Tensor block = blocks(in[0], shape);
    first = low_word(block);
    second = low_word(shift_right(block, 32));
  }
  const double unit = std::ldexp(1.0, -digits(wide));
  const Tensor radius = sqrt(log((leading(first, wide) + 1) * unit) * -2);
  const Tensor angle = leading(second, wide) * (2 * std::numbers::pi * unit);
  return cast(radius * cos(angle) * in.get<double>("std") + in.get<double>("mean"),
              in.result.dtype);
}

OpDef distribution(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .operand("key", DTypes::kIntegers)
      .attribute("shape", AttributeKind::kShape)
      .attribute("dtype", DType::kFloat32);
}

// The two parameters must be finite in the dtype.
TensorType infer_distribution(const Call& call, const char* first, const char* second) {
  const auto dtype = call.get<DType>("dtype");
  call.check(call.rank(0) == 0, "the key must have rank 0");
  if (!dtype.is_float()) call.fail(ErrorKind::kType, cat("dtype must be a float, but is ", dtype));
  for (const char* name : {first, second}) {
    const Scalar value = call.get<double>(name);
    call.check(std::isfinite(value.cast(dtype).as<double>()),
               cat(name, " must be finite in ", dtype, ", but is ", value));
  }
  return {dtype, call.get<Shape>("shape")};
}

const OpDef& threefry_op = define(
    OpDef("Threefry",
          "The `uint64` block that Threefry-2x32-20 gives for `key` and `counter`, whose low "
          "halves are their first words. It uses no hidden counter.")
        .operand("key", DTypes::kIntegers)
        .operand("counter", DTypes::kIntegers)
        .elementwise()
        .without_twin()
        .infer([](Call& call) { return TensorType{kBlock, call.broadcast_operands()}; })
        .element(threefry_element, Cost::kExpensive));

const OpDef& uniform_op =
    define(distribution("RandomUniform", "Random floats, from `low` up to but without `high`.")
               .attribute("low", 0.0)
               .attribute("high", 1.0)
               .infer([](Call& call) {
                 TensorType type = infer_distribution(call, "low", "high");
                 const auto low = call.get<double>("low");
                 const auto high = call.get<double>("high");
                 call.check(low <= high, cat("low is ", low, ", which is above high, ", high));
                 return type;
               })
               .takes_packed()
               .decompose(uniform_numbers));

const OpDef& normal_op =
    define(distribution("RandomNormal", "Random floats from a normal distribution.")
               .attribute("mean", 0.0)
               .attribute("std", 1.0)
               .infer([](Call& call) {
                 TensorType type = infer_distribution(call, "mean", "std");
                 const auto deviation = call.get<double>("std");
                 call.check(deviation >= 0, cat("std cannot be negative, but is ", deviation));
                 return type;
               })
               .decompose(normal_numbers));

const OpDef& dropout_op = define(
    OpDef("Dropout", "Zeroes each element with probability `p`, and divides the rest by `1 - p`.")
        .operand("x", DTypes::kFloats)
        .operand("key", DTypes::kIntegers)
        .attribute("shape", AttributeKind::kShape)
        .attribute("p", AttributeKind::kFloat)
        .infer([](Call& call) {
          const auto p = call.get<double>("p");
          call.check(call.rank(1) == 0, "the key must have rank 0");
          call.check(p >= 0 && p <= 1, cat("the probability must be from 0 to 1, but is ", p));
          call.require_broadcasts_to(call.get<Shape>("shape"), call.shape(0));
          return call.type(0);
        })
        .decompose(widened([](const Application& in) {
          const auto p = in.get<double>("p");
          if (p == 1) return zeros_like(in[0]);
          const Tensor kept =
              low_word(blocks(in[1], in.get<Shape>("shape"))) >= static_cast<uint32_t>(p * 0x1p32);
          return where(broadcast_to(kept, in.result.shape), in[0] * (1 / (1 - p)), 0);
        })));

Parameter seed_parameter() { return Parameter("seed").also("seed_tensor"); }

}  // namespace

Operand seed_block(std::string_view function, const Operand& seed) {
  if (seed.shape() == Shape{1}) return seed_block(function, reshape(seed, {}));
  const bool pair = seed.shape() == Shape{2};
  if (!seed.dtype().is_integer() || (!pair && seed.rank() != 0)) {
    fail(seed.dtype().is_integer() ? ErrorKind::kValue : ErrorKind::kType,
         with_origin(OriginScope::provenance().origin,
                     cat(function, ": a seed must be one integer or two, but is ",
                         TensorType{seed.dtype(), seed.shape()})));
  }
  if (!pair) return as_block(seed);
  const Tensor words = cast(seed.to_tensor(kWord), kBlock);
  return select(words, {0}) | shift_left(select(words, {1}), 32);
}

Tensor threefry(const Operand& key, const Operand& counter) {
  return apply_op(threefry_op, {as_block(key), as_block(counter)});
}

Tensor random_uniform(const Operand& seed, const Shape& shape, double low, double high,
                      DType dtype) {
  return draw(uniform_op, {}, seed,
              {{"shape", shape}, {"dtype", dtype}, {"low", low}, {"high", high}});
}

Tensor random_normal(const Operand& seed, const Shape& shape, double mean, double deviation,
                     DType dtype) {
  return draw(normal_op, {}, seed,
              {{"shape", shape}, {"dtype", dtype}, {"mean", mean}, {"std", deviation}});
}

Tensor shaped_dropout(const Operand& x, const Operand& seed, const Shape& shape, double ratio) {
  return draw(dropout_op, {x}, seed, {{"shape", shape}, {"p", ratio}});
}

Tensor dropout(const Operand& x, const Operand& seed, double p) {
  return shaped_dropout(x, seed, x.shape(), p);
}

Tensor dropout_(const Operand& x, const Operand& seed, double p) {
  return copy_(x, dropout(x, seed, p));
}

Tensor create_random_seed(const Operand& seed, const Operand& modifier) {
  const CallSite site(seed);
  if (modifier.rank() != 0) {
    fail(ErrorKind::kValue, "create_random_seed: modifier must have rank 0, but has shape ",
         modifier.shape());
  }
  const Tensor block = threefry(seed_block("create_random_seed", seed), modifier);
  return low_word(shift_right(block, arange(0, 64, kBlock, 32)));
}

std::vector<Tensor> split_random_seed(const Operand& seed, int64_t n) {
  constexpr int64_t kMostSeeds = 1 << 16;
  if (n < 0 || n > kMostSeeds)
    fail(ErrorKind::kValue, "split_random_seed: n must be from 0 to ", kMostSeeds, ", but is ", n);
  const CallSite site(seed);
  const Operand block = seed_block("split_random_seed", seed);
  std::vector<Tensor> seeds;
  for (int64_t i = 0; i < n; ++i) seeds.push_back(create_random_seed(block, i));
  return seeds;
}

static const Function& threefry_function =
    expose("threefry", threefry, threefry_op.doc(), {"key", "counter"});
static const Function& uniform_function =
    expose("random_uniform", random_uniform, uniform_op.doc(),
           {seed_parameter(), "shape", {"low", 0.0}, {"high", 1.0}, {"dtype", DType::kFloat32}});
static const Function& normal_function =
    expose("random_normal", random_normal, normal_op.doc(),
           {seed_parameter(), "shape", {"mean", 0.0}, {"std", 1.0}, {"dtype", DType::kFloat32}});
static const Function& dropout_function = expose("dropout", dropout, dropout_, Effect::kWrite,
                                                 dropout_op.doc(), {"x", seed_parameter(), "p"});
static const Function& shaped_dropout_function =
    expose("shaped_dropout", shaped_dropout,
           "`dropout` with probability `ratio` and a mask of `shape`, which broadcasts to `x`.",
           {"x", seed_parameter(), "shape", {"ratio", 0.5}});
static const Function& create_seed_function =
    expose("create_random_seed", create_random_seed,
           "Another seed, `uint32[2]`, for each integer `modifier`. It is the same in every run.",
           {"seed", "modifier"});
static const Function& split_seed_function = expose(
    "split_random_seed", split_random_seed,
    "`create_random_seed` with the modifiers from 0 to `n - 1`.", {"seed", {"n", int64_t{2}}});

}  // namespace plait::ops
