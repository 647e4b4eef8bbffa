// Packed tensors to and from NumPy, whose arrays have at least a byte for each element.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "python/bindings/conversions.h"

namespace plait::python {

// Whether an array can show the memory of a tensor of this dtype.
bool numpy_shares(DType dtype);

// The dtype of an array of `ml_dtypes`, by NumPy's name for it.
std::optional<DType> ml_dtype_named(std::string_view name);
// Packs such an array's bytes, each of which has a code at its low end.
Tensor pack_codes(const Tensor& codes, DType dtype);
// A contiguous copy whose bytes are those of an array of `numpy_dtype_of(tensor.dtype())`.
Tensor unpack(const Tensor& tensor);

// As `pack_checked`, but with kernels where those are quicker.
Tensor pack_array(const Tensor& given, DType dtype, std::string_view what);

// The NumPy arrays that a run should write, but whose packed ports need other memory. The run
// writes packed tensors, which are then unpacked into the arrays.
class [[gnu::visibility("hidden")]] StandIns {  // As the nanobind objects in it are.
 public:
  static bool is_needed(nb::handle object, DType dtype);

  // These give what the run takes in place of `array`.
  Tensor add_input(nb::handle array, DType dtype, const std::string& what);
  Tensor add_output(nb::handle array, DType dtype, const std::string& what);

  bool empty() const { return entries_.empty(); }
  // Throws if another of the run's arrays would have to see the writes as they happen.
  void refuse_overlaps(nb::handle inputs, nb::handle outputs) const;
  void write_back() const;

 private:
  struct Entry {
    nb::object array;
    Tensor packed;
    std::string what;
    bool is_input;
  };

  std::vector<Entry> entries_;
};

}  // namespace plait::python
