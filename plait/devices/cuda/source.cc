#include "plait/devices/cuda/source.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "plait/codegen/gpu/dialect.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"
#include "plait/devices/cuda/helpers.h"

namespace plait::cuda {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::held_as;
using codegen::gpu::Place;
using codegen::gpu::Shader;
using loops::Matrix;
using loops::Register;
using loops::ScalarOp;
using Role = loops::Buffer::Role;

// Of an element in memory. A narrow float is its bits.
std::string scalar_type(DType dtype) {
  if (dtype.is_float() && dtype.bytes() >= 4) return dtype.bytes() == 8 ? "double" : "float";
  return cat(dtype.is_signed() ? "int" : "uint", 8 * dtype.bytes());
}

// The shortest digits that give the same bits.
template <typename Float>
std::string digits_of(Float value) {
  std::array<char, 32> text{};
  std::string digits(text.data(), std::to_chars(text.begin(), text.end(), value).ptr);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

class Cuda final : public codegen::gpu::Dialect {
 public:
  Cuda(const loops::Kernel& kernel, bool aligned, Shader& shader)
      : kernel_(kernel),
        threads_(kernel.workgroup.value().threads),
        aligned_(aligned),
        shader_(shader) {}

  std::string source(const std::string& statements) {
    std::string declarations;
    for (const auto& [buffer, lanes] : views_) declarations += declare(buffer, lanes);
    std::vector<std::string> parameters;
    for (size_t i = 0; i < shader_.word_count(); ++i) {
      const size_t binding = i - Shader::kFirstPlace;
      // A compiler may move the accesses through a restricted pointer past a barrier, so only those
      // that are never written are.
      const char* kind = binding >= shader_.bindings.size()      ? "int64 "
                         : shader_.bindings[binding].written     ? "char* "
                         : is_mailbox(shader_.bindings[binding]) ? "const char* "
                                                                 : "const char* __restrict__ ";
      parameters.push_back(kind + word(i));
    }
    return cat(helpers::kTypes, join(helpers_, ""),
               R"(extern "C" __global__ void __launch_bounds__()", threads_, ") ", kEntryName, '(',
               join(parameters), ") {\n", declarations, statements, "}\n");
  }

  std::string type(DType dtype, int lanes = 1) override {
    if (dtype.is_bool()) return "bool";
    if (lanes == 1 || dtype.is_float()) return cat(scalar_type(dtype), lanes > 1 ? cat(lanes) : "");
    return cat(dtype.is_signed() ? "" : "u", dtype.bytes() == 8 ? "longlong" : "int", lanes);
  }

  std::string literal(const Scalar& value, DType dtype) override {
    if (dtype.is_bool()) return value.to_string();
    uint64_t bits = 0;
    value.store(dtype, &bits);
    const bool wide = dtype.bits() == 64;
    if (dtype.is_unsigned()) return cat(bits, wide ? "ull" : "u");
    const auto number = value.cast(dtype).as<double>();
    // The lowest integer has no negation to be written as.
    if (dtype.is_float() ? !std::isfinite(number) : bits == uint64_t{1} << (dtype.bits() - 1))
      return reinterpret(literal(bits, dtype.code()), dtype.code(), dtype);
    const std::string digits = !dtype.is_float()
                                   ? value.cast(dtype).to_string() + (wide ? "ll" : "")
                               : wide ? digits_of(number)
                                      : digits_of(static_cast<float>(number)) + 'f';
    return std::signbit(number) ? cat('(', digits, ')') : digits;
  }

  std::string declaration(Register value) override {
    if (value.matrix == Matrix::kNone) return type(held_as(value.dtype), value.lanes);
    need(helpers::kMatrices);
    return value.matrix == Matrix::kSum ? "Sum" : "Factor";
  }

  std::string convert(const std::string& value, DType from, DType to) override {
    if (from == DType::kFloat16) return call(helpers::kFromFloat16, "from_float16", value);
    if (to == DType::kFloat16) return call(helpers::kToFloat16, "to_float16", value);
    if (to == DType::kBFloat16) return call(helpers::kToBFloat16, "to_bfloat16", value);
    return cat(type(to), '(', value, ')');
  }

  std::string reinterpret(const std::string& value, DType from, DType to) override {
    if (from.is_float() == to.is_float()) return convert(value, from, to);
    const bool wide = to.bytes() == 8;
    if (to.is_float()) return cat(wide ? "__longlong_as_double(" : "__uint_as_float(", value, ')');
    return cat(type(to), wide ? "(__double_as_longlong(" : "(__float_as_uint(", value, "))");
  }

  std::string function(ScalarOp op, DType dtype) override {
    if (!dtype.is_float()) return std::string(name_of(op));
    const std::string_view name = op == ScalarOp::kRound    ? "rint"
                                  : op == ScalarOp::kMulAdd ? "fma"
                                  : op == ScalarOp::kAbs    ? "fabs"
                                                            : name_of(op);
    return cat(name, dtype.bytes() == 8 ? "" : "f");
  }

  std::string high_product(const std::string& a, const std::string& b) override {
    return cat("__umulhi(", a, ", ", b, ')');
  }

  std::string vector(DType dtype, const std::vector<std::string>& lanes) override {
    return cat(type(dtype, static_cast<int>(lanes.size())), '{', join(lanes), '}');
  }

  std::string given(Given which) override {
    if (which == Given::kSubgroups) return cat((threads_ + kWarpThreads - 1) / kWarpThreads);
    if (which == Given::kGroup) return "int32(blockIdx.x)";
    return cat("int32(threadIdx.x",
               which == Given::kSubgroup ? " / 32"
               : which == Given::kLane   ? " % 32"
                                         : "",
               ')');
  }

  std::string lead(int buffer) override {
    return cat("int32(uint64(", place_word(buffer), ") & 3)");
  }

  std::string reduce_subgroup(ScalarOp op, DType dtype, const std::string& value) override {
    const bool picks = op == ScalarOp::kMax || op == ScalarOp::kMin;
    // Signed integers would not wrap.
    const std::string own = type(picks || dtype.is_float() ? dtype : dtype.code());
    const std::string combined =
        picks ? cat(dtype.is_float() ? "f" : "", function(op, dtype), "(a, b)")
              : cat('a', codegen::gpu::operator_for(op, false), 'b');
    const std::string operands =
        cat(own, '(', value, "), [](", own, " a, ", own, " b) { return ", combined, "; }");
    need(helpers::kOverWarp);
    const auto ends = [](const loops::Instruction& one) {
      return one.opcode == loops::Opcode::kReturn;
    };
    if (threads_ % kWarpThreads == 0 && !codegen::any_within(kernel_.body, ends))
      return cat("over_warp(", operands, ')');
    return call(helpers::kOverLanes, "over_lanes", cat(threads_, ", ", operands));
  }

  std::string load(const Place& place) override {
    return element(place) + (kernel_.buffers[place.buffer].dtype.is_bool() ? " != 0" : "");
  }
  std::string store(const Place& place, const std::string& value) override {
    return cat(element(place), " = ", value, ';');
  }

  std::string atomic(const std::string& result, ScalarOp op, const Place& place,
                     const std::vector<std::string>& operands) override {
    const DType dtype = kernel_.buffers[place.buffer].dtype;
    // Only the extremes exist for signed 64-bit integers, and the others are the same on bits.
    const bool as_it_is = dtype.is_float() || op == ScalarOp::kMax || op == ScalarOp::kMin;
    const std::string own = type(as_it_is ? dtype : dtype.code());
    std::string name(name_of(op)), arguments = cat(own, '(', operands[0], ')');
    name[0] = static_cast<char>(name[0] - 'a' + 'A');
    if (op == ScalarOp::kEqual) {
      name = "CAS";
      arguments = cat(own, '(', operands[1], "), ", arguments);
    }
    return cat(result, result.empty() ? "" : " = ", "atomic", name, "((", own, "*)&",
               element(place), ", ", arguments, ");");
  }

  std::string barrier(bool /*relaxed*/) override { return "__syncthreads();"; }
  std::string fence(Scope scope) override {
    return scope == Scope::kHost ? "__threadfence_system();" : "__threadfence();";
  }

  std::string matrix_of(Register /*type*/, const std::string& element) override {
    return call(helpers::kMatrices, "sum_of", element);
  }
  std::string multiply_matrices(DType factors, const std::vector<std::string>& operands) override {
    std::string multiply(helpers::kMultiply);
    const std::string_view blank = "TYPE.TYPE";
    multiply.replace(multiply.find(blank), blank.size(),
                     factors == DType::kFloat16 ? "f16.f16" : "bf16.bf16");
    return call(multiply, "multiply", join(operands));
  }
  std::string move_matrix(Register type, bool stores, const std::string& matrix, const Place& place,
                          int64_t stride) override {
    PLAIT_CHECK(stores == (type.matrix == Matrix::kSum) &&
                kernel_.buffers[place.buffer].role == Role::kGroup);
    const char* name = stores                         ? "store_sum"
                       : type.matrix == Matrix::kLeft ? "load_left"
                                                      : "load_right";
    return call(helpers::kMatrices, name, cat(matrix, ", &", element(place), ", ", stride)) + ';';
  }

 private:
  static bool is_mailbox(const Binding& binding) { return binding.kind == Binding::Kind::kMailbox; }

  void need(std::string_view helper) {
    if (std::ranges::find(helpers_, helper) == helpers_.end()) helpers_.emplace_back(helper);
  }
  std::string call(std::string_view helper, const char* name, const std::string& arguments) {
    need(helper);
    return cat(name, '(', arguments, ')');
  }

  size_t binding_of(int buffer) const {
    const int whole = codegen::gpu::whole_of(kernel_, buffer);
    return std::ranges::find(shader_.bindings, whole, &Binding::buffer) - shader_.bindings.begin();
  }
  std::string place_word(int buffer) { return word(Shader::kFirstPlace + binding_of(buffer)); }

  static std::string name_of_view(int buffer, int lanes) {
    return cat('b', buffer, lanes > 1 ? cat('x', lanes) : "");
  }
  std::string element(const Place& place) {
    views_.emplace(place.buffer, place.lanes);
    return cat(name_of_view(place.buffer, place.lanes), '[', place.index, ']');
  }

  // Views of one buffer may differ in type, since NVRTC infers nothing about aliasing from types.
  std::string declare(int position, int lanes) {
    const loops::Buffer& buffer = kernel_.buffers[position];
    const std::string name = name_of_view(position, lanes);
    const std::string element = lanes > 1 ? type(buffer.dtype, lanes) : scalar_type(buffer.dtype);
    if (buffer.role == Role::kPrivate || buffer.role == Role::kGroup) {
      const int64_t count = std::max<int64_t>(buffer.elements.value(), 1);
      if (buffer.role == Role::kGroup) shader_.group_bytes += count * buffer.dtype.bytes();
      return cat(buffer.role == Role::kGroup ? "  __shared__ __align__(16) " : "  ", element, ' ',
                 name, '[', count, "];\n");
    }
    const Binding& binding = shader_.bindings[binding_of(position)];
    const std::string pointer =
        cat(binding.written ? "" : "const ", is_mailbox(binding) ? "volatile " : "", element, '*');
    const bool leads =
        !aligned_ && kernel_.buffers[binding.buffer].dtype.bytes() < buffer.dtype.bytes();
    return cat("  ", pointer, ' ', name, " = (", pointer, ")(", place_word(position),
               leads ? " - " + lead(position) : "", ");\n");
  }

  const loops::Kernel& kernel_;
  int threads_;
  bool aligned_;
  Shader& shader_;
  std::set<std::pair<int, int>> views_;  // Each buffer, with each number of lanes it is used in.
  std::vector<std::string> helpers_;
};

}  // namespace

Shader write_cuda(const loops::Kernel& kernel, const codegen::gpu::ShaderOptions& options) {
  const loops::Kernel legal = codegen::gpu::legalize(kernel, options);
  Shader shader{.bindings = codegen::gpu::bindings_of(legal)};
  Cuda dialect(legal, options.aligned, shader);
  shader.source = dialect.source(write_statements(legal, options, dialect, shader));
  return shader;
}

}  // namespace plait::cuda
