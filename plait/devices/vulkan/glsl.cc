#include "plait/devices/vulkan/glsl.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "plait/codegen/gpu/dialect.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"

namespace plait::vulkan {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::held_as;
using codegen::gpu::Place;
using codegen::gpu::Shader;
using loops::Instruction;
using loops::Matrix;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;
using Role = loops::Buffer::Role;

// By their numbers in SPIR-V.
struct FloatMode {
  int number, capability;
};
constexpr FloatMode kDenormPreserve{4459, 4464}, kSignedZeroInfNanPreserve{4461, 4466},
    kRoundingModeRte{4462, 4467};
constexpr int kAliased = 20;

// "add" gives "Add".
std::string capitalized(ScalarOp op) {
  std::string name(name_of(op));
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return name;
}

class Glsl final : public codegen::gpu::Dialect {
 public:
  Glsl(const loops::Kernel& kernel, const GlslOptions& options, Shader& shader)
      : kernel_(kernel), options_(options), shader_(shader) {
    loops::walk(kernel, [&](const Instruction& instruction) {
      if (instruction.buffer >= 0 && instruction.result.matrix != Matrix::kNone)
        of_matrices_.insert(instruction.buffer);
      const bool orders = instruction.opcode == Opcode::kBarrier || is_exchange(instruction);
      is_coherent_ = is_coherent_ || (orders && !instruction.relaxed);
    });
  }

  std::string source(const std::string& statements) {
    std::ostringstream declarations, start;
    for (const auto& [buffer, lanes] : views_) declare(buffer, lanes, declarations, start);
    std::ostringstream out;
    out << "#version 450\n";
    std::string modes;
    const auto ask = [&](bool wanted, const FloatMode& mode, int bits) {
      if (!wanted) return;
      modes += cat("spirv_execution_mode(capabilities = [", mode.capability, "], ", mode.number,
                   ", ", bits, ");\n");
    };
    ask(options_.preserves32, kSignedZeroInfNanPreserve, 32);
    ask(options_.preserves64 && has_float64_, kSignedZeroInfNanPreserve, 64);
    ask(options_.keeps_subnormals, kDenormPreserve, 32);
    ask(options_.rounds_to_even, kRoundingModeRte, 32);
    if (!modes.empty()) extensions_.insert("GL_EXT_spirv_intrinsics");
    for (const std::string& extension : extensions_)
      out << "#extension " << extension << " : require\n";
    out << modes << "layout(local_size_x = " << kernel_.workgroup.value().threads << ") in;\n"
        << "layout(std140, binding = 0) uniform Words { int64_t ";
    for (size_t i = 0; i < shader_.word_count(); ++i) out << (i > 0 ? ", " : "") << word(i);
    out << "; };\n" << declarations.str();
    if (has_high_product_) {
      out << "uint high_product(uint a, uint b) {\n"
             "  uint high, low;\n  umulExtended(a, b, high, low);\n  return high;\n}\n";
    }
    out << "void main() {\n" << start.str() << statements << "}\n";
    return std::move(out).str();
  }

  std::string type(DType dtype, int lanes = 1) override {
    if (dtype.is_bool()) return "bool";
    has_float64_ = has_float64_ || dtype == DType::kFloat64;
    const bool wide = dtype.bits() == 64;
    if (lanes > 1) {
      const char* kind = dtype.is_float() ? (wide ? "d" : "") : dtype.is_signed() ? "i" : "u";
      return cat(kind, wide && dtype.is_integer() ? "64" : "", "vec", lanes);
    }
    if (dtype.is_float()) return wide ? "double" : "float";
    return cat(dtype.is_signed() ? "int" : "uint", wide ? "64_t" : "");
  }

  std::string literal(const Scalar& value, DType dtype) override {
    if (dtype.is_bool()) return value.to_string();
    uint64_t bits = 0;
    value.store(dtype, &bits);
    if (dtype.is_unsigned()) return cat(bits, dtype.bits() == 64 ? "ul" : "u");
    if (dtype.is_float() && bits == 0 && options_.hides_zeros)
      return reinterpret(cat(type(dtype.code()), '(', hidden_zero(), ')'), dtype.code(), dtype);
    const auto number = value.cast(dtype).as<double>();
    // The parser negates a number after it has read it, and flushes the smallest.
    const bool is_plain = dtype.is_float()
                              ? number == 0 || (std::abs(number) > 1e-30 && std::abs(number) < 1e30)
                              : bits != uint64_t{1} << (dtype.bits() - 1);
    if (!is_plain || (number == 0 && bits != 0))
      return reinterpret(literal(bits, dtype.code()), dtype.code(), dtype);
    has_float64_ = has_float64_ || dtype == DType::kFloat64;
    const char* suffix = dtype.bits() < 64 ? "" : dtype.is_float() ? "lf" : "l";
    const std::string digits = value.cast(dtype).to_string() + suffix;
    return number < 0 ? cat('(', digits, ')') : digits;
  }

  std::string declaration(Register value) override {
    if (value.matrix != Matrix::kNone) return matrix_type(value);
    const DType dtype = held_as(value.dtype);
    return (dtype.is_float() ? "precise " : "") + type(dtype, value.lanes);
  }

  std::string convert(const std::string& value, DType from, DType to) override {
    if (from == DType::kFloat16) return cat("unpackHalf2x16(", value, ").x");
    const std::string name = type(to);
    if (from != DType::kFloat32 || to != DType::kFloat64) return cat(name, '(', value, ')');
    // `precise` does not keep a driver from dropping the rounding that gave the value.
    return cat(name, "(uintBitsToFloat(floatBitsToUint(", value, ") | ", hidden_zero(), "))");
  }

  std::string reinterpret(const std::string& value, DType from, DType to) override {
    if (from.is_float() == to.is_float()) return convert(value, from, to);
    const auto name = [&](DType dtype) {
      const std::string spelt = type(dtype);
      return spelt.substr(0, spelt.find('_'));
    };
    std::string target = name(to);
    target[0] = static_cast<char>(target[0] - 'a' + 'A');
    return cat(name(from), "BitsTo", target, '(', value, ')');
  }

  std::string function(ScalarOp op, DType /*dtype*/) override {
    if (op == ScalarOp::kRound) return "roundEven";
    return op == ScalarOp::kMulAdd ? "fma" : std::string(name_of(op));
  }

  std::string high_product(const std::string& a, const std::string& b) override {
    has_high_product_ = true;
    return cat("high_product(", a, ", ", b, ')');
  }

  std::string vector(DType dtype, const std::vector<std::string>& lanes) override {
    return cat(type(dtype, static_cast<int>(lanes.size())), '(', join(lanes), ')');
  }

  std::string given(Given which) override {
    constexpr std::array kNames = {"gl_WorkGroupID.x", "gl_LocalInvocationID.x", "gl_SubgroupID",
                                   "gl_NumSubgroups", "gl_SubgroupInvocationID"};
    if (which >= Given::kSubgroup) extensions_.insert("GL_KHR_shader_subgroup_basic");
    return cat("int(", kNames[static_cast<size_t>(which)], ')');
  }

  std::string lead(int buffer) override { return cat("(int(", place_word(buffer), ") & 3)"); }

  std::string reduce_subgroup(ScalarOp op, DType /*dtype*/, const std::string& value) override {
    extensions_.insert("GL_KHR_shader_subgroup_arithmetic");
    return cat("subgroup", capitalized(op), '(', value, ')');
  }

  std::string load(const Place& place) override {
    const DType dtype = kernel_.buffers[place.buffer].dtype;
    if (is_half_array(place.buffer))
      return cat("packHalf2x16(vec2(float(", element(place), "), 0.0))");
    if (!is_narrow(place.buffer)) return element(place);
    if (dtype.is_bool()) return cat("uint(", element(place), ") != 0u");
    return cat(type(held_as(dtype)), '(', element(place), ')');
  }

  std::string store(const Place& place, const std::string& value) override {
    std::string stored = value;
    if (is_half_array(place.buffer)) {
      stored = cat("float16_t(", convert(value, DType::kFloat16, DType::kFloat32), ')');
    } else if (is_narrow(place.buffer)) {
      const bool is_bool = kernel_.buffers[place.buffer].dtype.is_bool();
      stored =
          cat(element_type(place.buffer, 1), '(', is_bool ? cat("uint(", value, ')') : value, ')');
    }
    return cat(element(place), " = ", stored, ';');
  }

  std::string atomic(const std::string& result, ScalarOp op, const Place& place,
                     const std::vector<std::string>& operands) override {
    const DType dtype = kernel_.buffers[place.buffer].dtype;
    if (dtype.bits() == 64) extensions_.insert("GL_EXT_shader_atomic_int64");
    if (dtype.is_float()) extensions_.insert("GL_EXT_shader_atomic_float");
    const std::string start = result.empty() ? "" : result + " = ";
    if (op != ScalarOp::kEqual)
      return cat(start, "atomic", capitalized(op), '(', element(place), ", ", operands[0], ");");
    return cat(start, "atomicCompSwap(", element(place), ", ", operands[1], ", ", operands[0],
               ");");
  }

  std::string barrier(bool relaxed) override {
    return relaxed ? "barrier();" : "groupMemoryBarrier(); barrier();";
  }
  std::string fence(Scope /*scope*/) override { return "memoryBarrierBuffer();"; }

  std::string matrix_of(Register type, const std::string& element) override {
    return cat(matrix_type(type), '(', element, ')');
  }
  std::string multiply_matrices(DType /*factors*/,
                                const std::vector<std::string>& operands) override {
    return cat("coopMatMulAdd(", join(operands), ')');
  }
  std::string move_matrix(Register /*type*/, bool stores, const std::string& matrix,
                          const Place& place, int64_t stride) override {
    const auto [array, index] = array_and_index(place);
    return cat(stores ? "coopMatStore(" : "coopMatLoad(", matrix, ", ", array, ", ", index, ", ",
               stride, ", gl_CooperativeMatrixLayoutRowMajor);");
  }

 private:
  // A `uint` that no compiler can know to be 0.
  std::string hidden_zero() { return cat("uint(", word(Shader::kFirstGroup), " >> 63)"); }

  int root_of(int buffer) const { return codegen::gpu::whole_of(kernel_, buffer); }
  bool is_own(int buffer) const {
    const Role role = kernel_.buffers[buffer].role;
    return role == Role::kPrivate || role == Role::kGroup;
  }
  bool is_narrow(int buffer) const {
    return !is_own(buffer) && kernel_.buffers[buffer].dtype.bytes() < 4;
  }
  bool is_half_array(int buffer) const {
    return of_matrices_.contains(buffer) && kernel_.buffers[buffer].dtype == DType::kFloat16;
  }
  size_t binding_of(int buffer) const {
    return std::ranges::find(shader_.bindings, root_of(buffer), &Binding::buffer) -
           shader_.bindings.begin();
  }
  std::string place_word(int buffer) { return word(Shader::kFirstPlace + binding_of(buffer)); }

  std::string matrix_type(Register value) {
    shader_.has_matrices = true;
    extensions_.insert({"GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics",
                        "GL_EXT_shader_explicit_arithmetic_types_float16"});
    const auto [rows, columns, terms] = options_.matrix;
    const bool is_left = value.matrix == Matrix::kLeft, is_right = value.matrix == Matrix::kRight;
    return cat("coopmat<", value.dtype == DType::kFloat16 ? "float16_t" : "float",
               ", gl_ScopeSubgroup, ", is_right ? terms : rows, ", ", is_left ? terms : columns,
               ", gl_MatrixUse",
               is_left    ? "A"
               : is_right ? "B"
                          : "Accumulator",
               '>');
  }

  std::string element_type(int buffer, int lanes) {
    const DType dtype = kernel_.buffers[buffer].dtype;
    if (is_narrow(buffer)) extensions_.insert(cat("GL_EXT_shader_", dtype.bits(), "bit_storage"));
    if (is_half_array(buffer)) return "float16_t";
    if (!is_narrow(buffer)) return type(held_as(dtype), lanes);
    return cat(dtype.is_signed() ? "int" : "uint", dtype.bits(), "_t");
  }

  static std::string name_of_view(int buffer, int lanes) {
    return cat(buffer, lanes > 1 ? cat('x', lanes) : "");
  }

  std::pair<std::string, std::string> array_and_index(const Place& place) {
    views_.emplace(place.buffer, place.lanes);
    const std::string name = name_of_view(place.buffer, place.lanes);
    if (is_own(place.buffer)) return {'b' + name, cat("int(", place.index, ')')};
    if (!options_.by_address)
      return {cat('b', name, ".v"), cat('o', name, " + uint(", place.index, ')')};
    // A driver may work out an offset within an array in 32 bits.
    const int bytes = kernel_.buffers[place.buffer].dtype.bytes() * place.lanes;
    return {cat('B', name, "(o", name, " + uint64_t(", place.index, ") * ", bytes, "ul).v"), "0"};
  }

  std::string element(const Place& place) {
    const auto [array, index] = array_and_index(place);
    return cat(array, '[', index, ']');
  }

  void declare(int position, int lanes, std::ostream& out, std::ostream& start) {
    const loops::Buffer& buffer = kernel_.buffers[position];
    const std::string name = name_of_view(position, lanes), element = element_type(position, lanes);
    if (is_own(position)) {
      if (buffer.role == Role::kGroup)
        shader_.group_bytes += buffer.elements.value() *
                               (is_half_array(position) ? 2 : std::max(buffer.dtype.bytes(), 4));
      out << (buffer.role == Role::kGroup ? "shared " : "") << element << " b" << name << '['
          << std::max<int64_t>(buffer.elements.value(), 1) << "];\n";
      return;
    }
    const size_t binding = binding_of(position);
    const int root = root_of(position), bytes = buffer.dtype.bytes() * lanes;
    const bool is_alone = std::ranges::count_if(views_, [&](const auto& view) {
                            return root_of(view.first) == root;
                          }) == 1;
    const char* access = buffer.role == Role::kMailbox        ? "volatile coherent "
                         : !shader_.bindings[binding].written ? "readonly restrict "
                         : is_coherent_                       ? "coherent "
                         : is_alone && !options_.by_address   ? "restrict "
                                                              : "";
    if (options_.by_address) {
      extensions_.insert("GL_EXT_buffer_reference");
      out << "layout(std430, buffer_reference, buffer_reference_align = " << bytes << ") " << access
          << "buffer B" << name << " { " << element << " v[]; };\n";
      start << "  uint64_t o" << name << " = uint64_t(" << place_word(position) << " & -" << bytes
            << "l);\n";
    } else {
      // Without this, a driver may take two variables on one binding to be apart.
      if (!is_alone && shader_.bindings[binding].written) {
        extensions_.insert("GL_EXT_spirv_intrinsics");
        out << "spirv_decorate(" << kAliased << ") ";
      }
      out << "layout(std430, binding = " << binding + 1 << ") " << access << "buffer B" << name
          << " { " << element << " v[]; } b" << name << ";\n";
      start << "  uint o" << name << " = uint(" << place_word(position) << ") >> "
            << std::countr_zero<unsigned>(bytes) << ";\n";
    }
  }

  const loops::Kernel& kernel_;
  const GlslOptions& options_;
  Shader& shader_;
  std::set<int> of_matrices_;            // Buffers.
  std::set<std::pair<int, int>> views_;  // Each buffer, with each number of lanes it is used in.
  std::set<std::string> extensions_ = {"GL_EXT_shader_explicit_arithmetic_types_int64"};
  bool is_coherent_ = false;  // Threads may hand on values through what they write.
  bool has_float64_ = false, has_high_product_ = false;
};

}  // namespace

Shader write_glsl(const loops::Kernel& kernel, const codegen::gpu::ShaderOptions& options,
                  const GlslOptions& glsl) {
  const loops::Kernel legal = codegen::gpu::legalize(kernel, options);
  Shader shader{.bindings = codegen::gpu::bindings_of(legal)};
  Glsl dialect(legal, glsl, shader);
  shader.source = dialect.source(write_statements(legal, options, dialect, shader));
  return shader;
}

}  // namespace plait::vulkan
