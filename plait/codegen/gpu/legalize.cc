#include "plait/codegen/gpu/legalize.h"

#include <unordered_map>

#include "plait/codegen/folding.h"
#include "plait/codegen/gpu/maths.h"
#include "plait/codegen/packed/packed.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

void refuse_float64(const loops::Kernel& kernel) {
  loops::walk(kernel, [](const Instruction& instruction) {
    if (instruction.result.defined() && instruction.result.dtype == DType::kFloat64)
      fail(ErrorKind::kUnsupported, "a kernel computes in float64, which the device lacks");
  });
}

}  // namespace

void contract(loops::Kernel& kernel) {
  std::vector<int> uses(kernel.register_count);
  loops::walk(kernel, [&](const Instruction& instruction) {
    for (const Register& operand : instruction.operands) ++uses[operand.id];
  });
  std::unordered_map<int, std::vector<Register>> factors;  // By product.
  loops::rewrite_instructions(
      kernel, [&](loops::BlockEmitter& out, const Instruction& step) -> std::optional<Register> {
        const bool computes = step.opcode == Opcode::kScalar;
        if (step.result.defined()) factors.erase(step.result.id);
        if (computes && step.op == ScalarOp::kMul && step.result.dtype.is_float() &&
            uses[step.result.id] == 1)
          factors[step.result.id] = step.operands;
        if ((!computes && step.opcode != Opcode::kAccumulate) || step.op != ScalarOp::kAdd)
          return std::nullopt;
        for (const size_t side : {1, 0}) {
          const auto found = factors.find(step.operands[side].id);
          if (found == factors.end()) continue;
          const Register other = step.operands[1 - side];
          const Register sum = out.apply(ScalarOp::kMulAdd, {found->second[0], found->second[1],
                                                             computes ? other : out.read(other)});
          if (computes) return sum;
          out.assign(other, sum);
          return Register();
        }
        return std::nullopt;
      });
}

loops::Kernel legalize(loops::Kernel kernel, const ShaderOptions& options) {
  const Features& features = options.features;
  contract(kernel);
  if (!features.exact_division) correct_quotients(kernel);
  if (options.aligned) join_words(kernel);
  expand_packed(kernel);
  if (options.aligned) join_vectors(kernel);
  expand_groups(kernel, features);
  expand_signals(kernel, features, Ranges(options.sizes));
  expand_all_math(kernel, features);
  expand_accesses(kernel, features, options.aligned);
  expand_arithmetic(kernel, features);
  remove_dead_code(kernel.body);
  if (!features.float64) refuse_float64(kernel);
  return kernel;
}

}  // namespace plait::codegen::gpu
