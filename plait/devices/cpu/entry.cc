#include "plait/devices/cpu/entry.h"

#include <cmath>
#include <cstring>

#include "plait/core/storage.h"
#include "plait/core/strings.h"

namespace plait::cpu {
namespace {

template <typename Signature>
LibraryFunction function(const char* name, Signature* address) {
  return {name, reinterpret_cast<const void*>(address)};
}

}  // namespace

Dim scratch_bytes(const loops::Buffer& buffer) {
  return ceil_div(buffer.elements * buffer.dtype.bytes(), kAlignment) * kAlignment;
}

bool Target::has(std::string_view feature) const {
  return (features + ",").find(cat("+", feature, ",")) != std::string::npos;
}

#define PLAIT_UNARY(name) function<double(double)>(#name, ::name), function(#name "f", ::name##f)
#define PLAIT_BINARY(name) \
  function<double(double, double)>(#name, ::name), function(#name "f", ::name##f)

const std::vector<LibraryFunction>& library_functions() {
  static const auto& functions = *new std::vector<LibraryFunction>{
      PLAIT_UNARY(exp), PLAIT_UNARY(expm1), PLAIT_UNARY(log), PLAIT_UNARY(log1p), PLAIT_UNARY(log2),
      PLAIT_UNARY(log10), PLAIT_UNARY(sin), PLAIT_UNARY(cos), PLAIT_UNARY(tan), PLAIT_UNARY(asin),
      PLAIT_UNARY(acos), PLAIT_UNARY(atan), PLAIT_UNARY(sinh), PLAIT_UNARY(cosh), PLAIT_UNARY(tanh),
      PLAIT_UNARY(asinh), PLAIT_UNARY(acosh), PLAIT_UNARY(atanh), PLAIT_UNARY(erf),
      PLAIT_BINARY(fmod), PLAIT_BINARY(pow), PLAIT_BINARY(atan2),
      // LLVM calls these by itself where the processor has no instruction.
      PLAIT_UNARY(floor), PLAIT_UNARY(ceil), PLAIT_UNARY(trunc), PLAIT_UNARY(roundeven),
      function("memcpy", ::memcpy), function("memset", ::memset)};
  return functions;
}

}  // namespace plait::cpu
