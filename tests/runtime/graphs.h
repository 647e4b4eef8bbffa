// What the runtime's tests share.
#pragma once

#include <string>
#include <vector>

#include "plait/plait.h"
#include "tests/support/built.h"
#include "tests/support/errors.h"

namespace plait {

inline std::vector<float> floats(const Tensor& tensor) { return tensor.to_vector<float>(); }
inline Tensor int64(int64_t value) { return scalar_tensor(value, DType::kInt64); }
inline Tensor counting(const Shape& shape) {
  return ops::reshape(ops::arange(0, shape.numel(), DType::kFloat32), shape);
}

struct Mode {
  std::string name, device;
  SessionOptions options{};
};

inline void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }

// For a behaviour that no device or option may change.
class InEachMode : public testing::TestWithParam<Mode> {
 protected:
  static Session session_of(const Ir& ir) {
    return Session(ir, GetParam().device, GetParam().options);
  }
};

}  // namespace plait
