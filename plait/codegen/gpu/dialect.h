// One writer turns legal loop IR into the statements of a C-like language. A dialect spells what
// those languages do not have in common.
//
// A register of under 32 bits is held in 32, extended by its sign or with zeros. For a 16-bit float
// those are its bits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/codegen/gpu/source.h"

namespace plait::codegen::gpu {

// The dtype of the variable that holds a value.
inline DType held_as(DType dtype) {
  return dtype.is_bool() || dtype.bytes() >= 4 ? dtype : DType::integer(4, dtype.is_signed());
}

inline bool is_half(DType dtype) { return dtype.is_float() && dtype.bits() == 16; }

// As C spells it, with spaces if it is binary. Null for an op that is a function.
const char* operator_for(loops::ScalarOp op, bool of_bools);

// An element of a buffer, or the first of several.
struct Place {
  int buffer;
  std::string index;  // In units of all the lanes.
  bool wide;          // The index is an `int64`, and not an `int32`.
  int lanes = 1;
};

// Each function gives an expression unless it says otherwise. Operands are names or literals.
class Dialect {
 public:
  enum class Given : uint8_t { kGroup, kThread, kSubgroup, kSubgroups, kLane };
  enum class Scope : uint8_t { kDevice, kHost };  // Who sees the order that a fence makes.

  virtual ~Dialect() = default;

  // Of a dtype that variables are held as.
  virtual std::string type(DType dtype, int lanes = 1) = 0;
  virtual std::string literal(const Scalar& value, DType dtype) = 0;
  // What comes before a variable's name. Arithmetic that gives a float must be done as written.
  virtual std::string declaration(loops::Register value) = 0;
  // Between two such dtypes, or from `float16` to `float32`. With `Features::half_casts`, also from
  // `float32` to a 16-bit float.
  virtual std::string convert(const std::string& value, DType from, DType to) = 0;
  virtual std::string reinterpret(const std::string& value, DType from, DType to) = 0;
  // The ops that C has no operator for: a float's roundings, root, size and multiply-add, an
  // integer's extremes, and those of `Features::usual_maths`.
  virtual std::string function(loops::ScalarOp op, DType dtype) = 0;
  // The high half of the product of two `uint32`s.
  virtual std::string high_product(const std::string& a, const std::string& b) = 0;
  virtual std::string vector(DType dtype, const std::vector<std::string>& lanes) = 0;
  static std::string lane(const std::string& vector, int lane) {
    return vector + '.' + "xyzw"[lane];
  }

  // The name of one of the shader's words, which the dialect declares as an `int64`.
  static std::string word(size_t position) { return 'w' + std::to_string(position); }
  virtual std::string given(Given which) = 0;  // As an `int32`.
  virtual std::string lead(int buffer) = 0;    // Likewise.
  virtual std::string reduce_subgroup(loops::ScalarOp op, DType dtype,
                                      const std::string& value) = 0;

  virtual std::string load(const Place& place) = 0;
  // The rest give statements. `result` has been declared.
  virtual std::string store(const Place& place, const std::string& value) = 0;
  virtual std::string atomic(const std::string& result, loops::ScalarOp op, const Place& place,
                             const std::vector<std::string>& operands) = 0;
  // These order the accesses to inputs and outputs: one for a workgroup, and one for all threads.
  virtual std::string barrier(bool relaxed) = 0;
  virtual std::string fence(Scope scope) = 0;

  virtual std::string matrix_of(loops::Register type, const std::string& element) = 0;
  virtual std::string multiply_matrices(DType factors,
                                        const std::vector<std::string>& operands) = 0;
  virtual std::string move_matrix(loops::Register type, bool stores, const std::string& matrix,
                                  const Place& place, int64_t stride) = 0;
};

// The bindings of a legal kernel: those of its buffers that it touches.
std::vector<Binding> bindings_of(const loops::Kernel& legal);

// The statements of a legal kernel. `shader` has its bindings, and gains its parameters.
std::string write_statements(const loops::Kernel& legal, const ShaderOptions& options,
                             Dialect& dialect, Shader& shader);

}  // namespace plait::codegen::gpu
