// What the files that define ops share: calling an op from its builder, and exposing the builder.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/ops/function.h"
#include "plait/ops/ops.h"

namespace plait::ops {

using Operands = std::vector<Operand>;
using loops::ScalarOp;

inline constexpr auto kOptional = OperandDef::Count::kOptional;

// Unless an origin is already set, gives the ops that are recorded the C++ caller's line.
class CallSite {
 public:
  explicit CallSite(const Operand& operand);

 private:
  std::optional<OriginScope> scope_;
};

// Records `op` on the operands as they are; a number takes its own dtype.
Tensor apply_op(const OpDef& op, const Operands& operands, Attributes attributes = {});

// The same for an op with several results.
std::vector<Tensor> apply_list_op(const OpDef& op, const Operands& operands,
                                  Attributes attributes = {});

// How operands come to one dtype.
enum class Promotion : uint8_t {
  kCommon,      // The dtype that holds them all. A number takes the tensors' dtype where it can.
  kFloat,       // The same, or `float32` if that is no float.
  kBool,        // Anything but zero is true.
  kComparison,  // As `kCommon`, but an integer that does not fit is still compared rightly.
};
DType promoted_dtype(std::string_view function, const Operands& operands, Promotion promotion);
Operands promote(std::string_view function, Operands operands, Promotion promotion);
// `operand` as a tensor of `dtype`, with its location.
Operand with_dtype(const Operand& operand, DType dtype);

// Promotes, and records the elementwise op or its twin.
Tensor apply_elementwise(const OpDef& op, Promotion promotion, Operands operands,
                         Attributes attributes = {});
Tensor apply_inplace(const OpDef& op, Promotion promotion, Operands operands,
                     Attributes attributes = {});
// Throws if a write would take a result of this dtype to an earlier kind: `bool`, integer, float.
void check_writable_result(std::string_view function, const Operand& target, DType result);

// Throws a builder's own error, worded as inference words its.
[[noreturn]] void refuse(ErrorKind kind, std::string_view function, std::string_view problem,
                         const Operand& x);
// From 0 up. `rank` is that of `x`, unless given.
int64_t normalize_axis(std::string_view function, int64_t axis, const Operand& x, int rank = -1);
Ints normalize_axes(std::string_view function, const Axes& axes, const Operand& x, int rank = -1);

// The axes below `rank` that are not among `axes`, in order.
Ints other_axes(int rank, const Ints& axes);
// A parameter with an entry for each of `count` axes, from one that may have a single entry.
Ints spread(const Ints& values, size_t count);
// The position of `given` among `choices`. Throws, listing them, if it is none of them.
size_t choose(std::string_view function, std::string_view parameter, std::string_view given,
              std::initializer_list<std::string_view> choices);

// Runs `decomposition` on 16-bit floats in `float32`, so that they round once, at the end.
OpDef::Decomposition widened(OpDef::Decomposition decomposition);
// 0, 1, 2... along `axis` of `shape`, in a tensor that broadcasts against it.
Tensor positions(const Shape& shape, int64_t axis);
// A seed, in any form that ops/random.h allows, as a `uint64` of rank 0.
Operand seed_block(std::string_view function, const Operand& seed);

namespace internal {

template <typename T>
struct Held {
  using Type = T;
};
template <typename T>
struct Held<std::optional<T>> {
  using Type = T;
};
template <>
struct Held<Axes> {
  using Type = Ints;
};

template <typename T, size_t kPosition = 0>
constexpr ArgumentKind kind_of() {
  if constexpr (std::is_same_v<std::variant_alternative_t<kPosition, Argument>,
                               typename Held<T>::Type>) {
    return static_cast<ArgumentKind>(kPosition);
  } else {
    return kind_of<T, kPosition + 1>();
  }
}

template <typename T>
T unpack(const Argument& argument) {
  if constexpr (std::is_default_constructible_v<T>) {
    if (argument.index() == 0) return T();
  }
  return T(std::get<typename Held<T>::Type>(argument));
}

inline std::vector<Tensor> pack(Tensor result) { return {std::move(result)}; }
inline std::vector<Tensor> pack(std::vector<Tensor> results) { return results; }

const Function& add_function(Function function, std::initializer_list<ArgumentKind> kinds);
std::string twin_doc(const std::string& name, Effect effect,
                     const std::vector<Parameter>& parameters);

}  // namespace internal

// The default of a parameter that accepts None.
inline constexpr std::monostate kNone;

// Adds a builder to the table of functions. A first parameter `x` may also be called `t`, and `x`
// and `y` together `lhs` and `rhs`, as in PopXL.
template <typename Result, typename... Parameters>
const Function& expose(std::string name, Result (*function)(Parameters...), std::string doc,
                       std::vector<Parameter> parameters) {
  const auto call = [function](const std::vector<Argument>& arguments) {
    return [&]<size_t... kPositions>(std::index_sequence<kPositions...>) {
      return internal::pack(
          function(internal::unpack<std::decay_t<Parameters>>(arguments.at(kPositions))...));
    }(std::index_sequence_for<Parameters...>());
  };
  return internal::add_function({std::move(name), std::move(doc), std::move(parameters),
                                 !std::is_same_v<Result, Tensor>, call},
                                {internal::kind_of<std::decay_t<Parameters>>()...});
}

// Adds a builder and its twin, which has `effect`.
template <typename Result, typename... Parameters>
const Function& expose(const std::string& name, Result (*function)(Parameters...),
                       Result (*twin)(Parameters...), Effect effect, std::string doc,
                       const std::vector<Parameter>& parameters) {
  expose(name + '_', twin, internal::twin_doc(name, effect, parameters), parameters);
  return expose(name, function, std::move(doc), parameters);
}

// Exposes the function `name`, and its twin if it has one, as `other` too. Any file may define it.
// Returns `other`.
const std::string& expose_as(std::string other, std::string name);

// An elementwise op of `x`, or of `x` and `y`, whose operands have one of `dtypes`.
OpDef unary_op(std::string name, std::string doc, DTypes dtypes);
OpDef binary_op(std::string name, std::string doc, DTypes dtypes);

}  // namespace plait::ops

// Each defines an elementwise op, the builder `function` and its twin, and exposes both.
#define PLAIT_ELEMENTWISE_OP(function, promotion, definition, parameters, operands, names) \
  static const OpDef& function##_op = define(definition);                                  \
  Tensor function parameters {                                                             \
    return apply_elementwise(function##_op, promotion, Operands operands);                 \
  }                                                                                        \
  Tensor function##_ parameters {                                                          \
    return apply_inplace(function##_op, promotion, Operands operands);                     \
  }                                                                                        \
  static const Function& function##_function =                                             \
      expose(#function, function, function##_, Effect::kWrite, function##_op.doc(),        \
             std::vector<Parameter> names)
#define PLAIT_UNARY_OP(function, promotion, ...)                                      \
  PLAIT_ELEMENTWISE_OP(function, promotion, (__VA_ARGS__), (const Operand& x), ({x}), \
                       ({Parameter("x")}))
#define PLAIT_BINARY_OP(function, promotion, ...)                                                \
  PLAIT_ELEMENTWISE_OP(function, promotion, (__VA_ARGS__), (const Operand& x, const Operand& y), \
                       ({x, y}), ({Parameter("x"), Parameter("y")}))
