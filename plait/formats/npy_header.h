// The header of a `.npy` file: a Python dictionary that gives the dtype, the order and the shape.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "plait/core/shape.h"

namespace plait {

struct NpyHeader {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// The type has passed `check_type`. Errors do not name the file. NumPy saves the narrow types of
// `ml_dtypes` as opaque bytes, a code in each, which are taken only if one of those is `expected`.
NpyHeader parse_npy_header(std::string_view dictionary,
                           std::optional<DType> expected = std::nullopt);
// The dictionary of a little-endian, row-major array of a plain dtype, spelled as NumPy spells it.
std::string print_npy_header(const TensorType& type);

}  // namespace plait
