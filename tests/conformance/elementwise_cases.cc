// Every elementwise op and its twin, taken from the registry, so that a new one is tested at once.
#include <algorithm>
#include <limits>
#include <map>

#include "plait/graph/op.h"
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

// An op that is not named here must be exact.
Bound bound_of(const OpDef& op) {
  // These add 1 to something near -1, which leaves an error that is not relative to the result.
  constexpr Bound kCancelling = {.relative = 8, .absolute = 8, .signed_zeros = false};
  static const std::map<std::string, Bound> kBounds = {
      {"Div", {1}},      {"TrueDivide", {1}},        {"Reciprocal", {1}},      {"Sqrt", {1}},
      {"Rsqrt", {2}},    {"LeakyRelu", {1}},

      {"Hypot", {2}},    {"Logaddexp", kCancelling}, {"Sigmoid", {4}},         {"Silu", {4, 1e-28}},
      {"Softplus", {4}}, {"Gelu", kCancelling},      {"GeluTanh", kCancelling}};
  if (const auto found = kBounds.find(op.name()); found != kBounds.end()) return found->second;
  const auto scalar = op.scalar_op();
  return {.relative = scalar && loops::is_transcendental(*scalar) ? 4.0 : 0.0};
}

// An op at one dtype.
struct Subject {
  size_t arity() const { return op->operands().size(); }
  // An operand that cannot have the dtype is a condition.
  DType dtype_at(size_t k) const {
    return accepts(op->operand_at(k).dtypes, dtype) ? dtype : DType::kBool;
  }
  // A sum of products may be fused, which is exact only for numbers with few digits.
  Samples samples(int position = 0) const {
    return op->name() == "ScaledAdd" && dtype.is_float() ? whole(-9, 9) : special(position);
  }
  std::vector<Tensor> operands(const std::function<Tensor(int, DType)>& make) const {
    std::vector<Tensor> result;
    for (size_t k = 0; k < arity(); ++k) result.push_back(make(static_cast<int>(k), dtype_at(k)));
    return result;
  }
  void check(Builder& b, const std::function<Tensor(int, DType)>& make) const {
    b.check(record(*op, operands(make), attributes).front(), bound_of(*op));
  }

  const OpDef* op;
  DType dtype;
  Attributes attributes;
  std::string name;
};

// Past the pairs of special values, and a multiple of no vector's length.
constexpr int64_t kPairs = 1301;

void add_shapes(const Subject& s, Cases& cases) {
  const auto vectors = [s](int64_t largest) {
    return [s, largest](Builder& b) {
      const Dim n = b.dimension({kPairs, 0, 1, largest});
      s.check(b, [&](int k, DType dtype) { return b.input({n}, dtype, s.samples(k)); });
    };
  };
  cases.push_back({s.name, vectors(37)});
  cases.push_back({s.name + " on threads", vectors(200'003), 48});
  cases.push_back({s.name + " of rank 0",
                   [s](Builder& b) {
                     s.check(b, [&](int, DType dtype) { return b.input({}, dtype, s.samples()); });
                   },
                   16});
  cases.push_back({s.name + " of constants",
                   [s](Builder& b) {
                     const Shape shape = {b.random().pick<int64_t>({0, 1, 19, kPairs})};
                     s.check(b, [&](int k, DType t) { return b.constant(shape, t, s.samples(k)); });
                   },
                   8});
  if (s.arity() == 1) return;
  cases.push_back({s.name + " broadcast",
                   [s](Builder& b) {
                     const std::vector<Shape> shapes = {{3, 1, 35}, {5, 1}, {35}};
                     const int64_t shift = b.random().between(0, 2);
                     const int64_t fixed = b.random().between(0, 3);
                     s.check(b, [&](int k, DType dtype) {
                       return b.operand(k == fixed, shapes[(k + shift) % 3], dtype, s.samples());
                     });
                   },
                   8});
  cases.push_back({s.name + " broadcast at run time",
                   [s](Builder& b) {
                     const Dim n = b.dimension({37, 1, 0, 20});
                     const Dim m = b.dimension({37, 19, 1, 1});
                     const std::vector<Shape> shapes = {{2, n}, {m}, {2, 1}};
                     s.check(
                         b, [&](int k, DType t) { return b.input(shapes[k % 3], t, s.samples()); });
                   },
                   16});
}

// A literal operand invites identities, such as x * 0 = 0, that hold for some dtypes alone.
void add_literals(const Subject& s, Cases& cases) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Scalar> literals = {0, 1};
  if (s.dtype.is_integer()) literals.insert(literals.end(), {-1, 2, 7, 64});
  if (s.dtype.is_float()) {
    literals.insert(literals.end(), {-0.0, -1, 2, 3, 0.5, -0.5, kInfinity, -kInfinity,
                                     std::numeric_limits<double>::quiet_NaN()});
  }
  const bool common = s.dtype == DType::kFloat32 || s.dtype == DType::kInt32;
  for (int side = 0; side < static_cast<int>(s.arity()); ++side) {
    for (const Scalar& literal : literals) {
      cases.push_back({cat(s.name, " with operand ", side, " = ", literal),
                       [s, side, literal](Builder& b) {
                         s.check(b, [&](int k, DType dtype) {
                           return k == side ? constant(scalar_tensor(literal, dtype))
                                            : b.input({kPairs}, dtype, s.samples());
                         });
                       },
                       common ? 3 : 32});
    }
  }
}

bool keeps_dtype(const Subject& s) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  const auto operands = s.operands([](int, DType dtype) { return input({}, dtype); });
  return record(*s.op, operands, s.attributes).front().dtype() == operands.front().dtype();
}

// Writes every other element of a value, from operands that lie beside them.
Case twin_case(const Subject& s) {
  return {s.name + " in place", [s](Builder& b) {
            const Tensor whole = ops::clone(b.input({2, 47}, s.dtype_at(0), s.samples()));
            const auto operands = s.operands([&](int k, DType dtype) {
              if (dtype != whole.dtype()) return b.input({22}, dtype, s.samples());
              return ops::slice_(whole, k, 43 + k, 2, 1);
            });
            record(*s.op->inplace(), operands, s.attributes);
            b.check(whole, bound_of(*s.op));
          }};
}

std::vector<Subject> subjects_of(const OpDef& op) {
  std::vector<Subject> subjects;
  for (const DType dtype : DType::all()) {
    if (!accepts(op.operands().back().dtypes, dtype)) continue;
    const std::string name = cat(op.name(), " ", dtype);
    if (op.find_attribute("dtype") == nullptr) {
      subjects.push_back({&op, dtype, {}, name});
      continue;
    }
    for (const DType to : DType::all()) {
      subjects.push_back({&op, dtype, {{"dtype", to}}, cat(name, " to ", to)});
    }
  }
  return subjects;
}

}  // namespace

Cases elementwise_cases() {
  Cases cases;
  for (const OpDef* op : all_ops()) {
    if (!op->is_elementwise() || op->effect() != Effect::kPure) continue;
    std::vector<Subject> subjects = subjects_of(*op);
    for (const Subject& subject : subjects) {
      add_shapes(subject, cases);
      if (subject.arity() > 1) add_literals(subject, cases);
    }
    if (op->inplace() == nullptr) continue;
    std::erase_if(subjects, [](const Subject& subject) { return !keeps_dtype(subject); });
    for (const Subject& subject : subjects) {
      cases.push_back(twin_case(subject));
      cases.back().rarity = &subject == &subjects.back() ? 1 : 32;
    }
  }
  return cases;
}

}  // namespace plait::conformance
