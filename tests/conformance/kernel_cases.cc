// Users' kernels, in each form that a device may be given: fused like an op, and as loops of their
// own. tests/lang tries the language itself.
#include "plait/lang/code_builder.h"
#include "plait/lang/nodes.h"
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using lang::CodeBuilder;
using lang::ScalarOp;

int add_vector(CodeBuilder& code, DType dtype) {
  return code.add_array({.name = "vector", .dtype = dtype, .extents = {lang::kAnyExtent}});
}

int begin_loop_over(CodeBuilder& code, int array) {
  return code.begin_for({code.constant(0, DType::kInt32), code.extent(array, 0)}, true).front();
}

// for i: if take[i]: to[i] = from[i]
lang::CodePtr copy_where(DType dtype) {
  CodeBuilder code("copy_where");
  const int to = add_vector(code, dtype), from = add_vector(code, dtype);
  const int take = add_vector(code, DType::kBool);
  const int i = begin_loop_over(code, to);
  code.begin_if(code.load(take, {i}));
  code.store(to, {i}, code.load(from, {i}));
  code.end();
  code.end();
  return code.finish();
}

// for i: to[i] = from[last - i], and it returns how many are not 0.
lang::CodePtr reverse_and_count(DType dtype) {
  CodeBuilder code("reverse_and_count");
  const int to = add_vector(code, dtype), from = add_vector(code, dtype);
  const int count = code.add_array({.kind = lang::Array::Kind::kResult, .dtype = DType::kInt32});
  const int last =
      code.apply(ScalarOp::kSub, {code.extent(from, 0), code.constant(1, DType::kInt32)});
  const int i = begin_loop_over(code, to);
  const int element = code.load(from, {code.apply(ScalarOp::kSub, {last, i})});
  code.store(to, {i}, element);
  code.atomic(ScalarOp::kAdd, count, {},
              code.cast(code.cast(element, DType::kBool), DType::kInt32));
  code.end();
  return code.finish();
}

}  // namespace

Cases kernel_cases() {
  Cases cases;
  for_dtypes(cases, "kernel that fuses", DTypes::kAny, 1, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({37, 0, 1, 300});
    const Tensor to = ops::flip(b.input({n}, dtype, special()));
    lang::call(copy_where(dtype), {to, b.input({n}, dtype, special()), b.input({n}, DType::kBool)});
    b.check(ops::roll(to, {1}, 0));
  });
  for_dtypes(cases, "large kernel on two columns", DTypes::kAny, 4, [](Builder& b, DType dtype) {
    const Tensor x = ops::clone(b.input({b.dimension({37, 0, 1, 20000}), 2}, dtype));
    const auto column = [&](int64_t which) {
      return ops::flatten_(ops::slice_(x, which, which + 1, 1, 1));
    };
    b.check(lang::call(reverse_and_count(dtype), {column(0), column(1)}).front());
    b.check(x);
  });
  return cases;
}

}  // namespace plait::conformance
