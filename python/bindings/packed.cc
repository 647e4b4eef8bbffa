#include "python/bindings/packed.h"

#include <algorithm>
#include <cmath>

#include "plait/formats/unpacked.h"
#include "plait/graph/builder.h"
#include "plait/ops/ops.h"
#include "python/bindings/arrays.h"

namespace plait::python {
namespace {

constinit Imported numpy_array("numpy", "ndarray");
constinit Imported check_stand_in("plait._arrays", "check_stand_in");
constinit Imported refuse_overlap("plait._arrays", "refuse_overlap");

// The same memory as another dtype of the same width.
Tensor reinterpret(const Tensor& tensor, DType dtype) {
  const Tensor whole = tensor.contiguous();
  return Tensor::from_storage(whole.storage(), {dtype, whole.shape()},
                              whole.address() - whole.storage()->data());
}

}  // namespace

bool numpy_shares(DType dtype) {
  return !dtype.is_packed() ||
         (!dtype.shares_words() && std::ranges::count(DType::narrow_floats(), dtype) > 0);
}

std::optional<DType> ml_dtype_named(std::string_view name) {
  if (name == "bfloat16") return DType::kBFloat16;
  for (const DType dtype : DType::narrow_floats()) {
    if (name == dtype.name()) return dtype;
  }
  const bool is_signed = !name.starts_with('u');
  for (const int bits : {1, 2, 4}) {
    if (name.substr(is_signed ? 0 : 1) == cat("int", bits)) return qint(bits, is_signed);
  }
  return std::nullopt;
}

Tensor pack_codes(const Tensor& codes, DType dtype) {
  return reinterpret(convert(codes, qint(dtype.bits(), /*is_signed=*/false)), dtype);
}

Tensor unpack(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype != DType::kFloat4E2M1Fn) return convert(tensor, dtype.arithmetic());
  return convert(reinterpret(tensor, qint(dtype.bits(), /*is_signed=*/false)), dtype.code());
}

Tensor pack_array(const Tensor& given, DType dtype, std::string_view what) {
  if (given.numel() < kWorthAKernel) return pack_checked(given, dtype, what);
  Scalar least, greatest;
  {
    const ReleasedGil released;
    const GraphScope eager(nullptr);
    const OnDevice unpinned(nullptr);
    least = ops::min(given).item();
    greatest = ops::max(given).item();
  }
  check_fits(least, dtype, what);
  check_fits(greatest, dtype, what);
  // A NaN hides the ends of the range.
  if (std::isnan(least.as<double>())) return pack_checked(given, dtype, what);
  return convert(given, dtype);
}

bool StandIns::is_needed(nb::handle object, DType dtype) {
  return !numpy_shares(dtype) && numpy_array.holds(object);
}

Tensor StandIns::add_input(nb::handle array, DType dtype, const std::string& what) {
  (*check_stand_in)(array, to_python(dtype), to_python(what));
  const Tensor given = if_array(array, Access::kRead, what).value();
  Tensor packed = given.dtype() == dtype ? given.copy() : pack_array(given, dtype, what);
  entries_.push_back({nb::borrow(array), packed, what, /*is_input=*/true});
  return packed;
}

Tensor StandIns::add_output(nb::handle array, DType dtype, const std::string& what) {
  (*check_stand_in)(array, to_python(dtype), to_python(what));
  Tensor packed = Tensor::empty({dtype, to_shape(array.attr("shape"), what)});
  entries_.push_back({nb::borrow(array), packed, what, /*is_input=*/false});
  return packed;
}

void StandIns::refuse_overlaps(nb::handle inputs, nb::handle outputs) const {
  for (const Entry& entry : entries_) {
    nb::list others(outputs);
    if (entry.is_input) others.extend(inputs);
    (*refuse_overlap)(entry.array, others, to_python(entry.what));
  }
}

void StandIns::write_back() const {
  for (const Entry& entry : entries_) {
    const nb::object values = to_numpy(entry.packed);
    entry.array.attr("__setitem__")(nb::ellipsis(), values);
  }
}

}  // namespace plait::python
