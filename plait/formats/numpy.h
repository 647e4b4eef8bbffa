// NumPy's files: one array in a `.npy`, and named arrays in a `.npz`. docs/numpy-files.md says
// which are read. Loaded tensors are contiguous and own their memory; files are written atomically.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "plait/graph/ir.h"

namespace plait {

class InputFile;

// A file cannot name a packed dtype. If one is `expected`, an array that can stand for it is
// packed, and a number that does not fit throws. Any other array keeps its dtype.
Tensor load_npy(const std::string& path, std::optional<DType> expected = std::nullopt);
// The same by an array's name, which for a `.npy` is empty.
using ExpectedDTypes = std::function<std::optional<DType>(std::string_view name)>;
// In the archive's order, and named as `numpy.load` names them.
NamedTensors load_npz(const std::string& path, const ExpectedDTypes& expected = {});
// Reads either, told apart by content.
std::variant<Tensor, NamedTensors> load_numpy(const std::string& path,
                                              const ExpectedDTypes& expected = {});
std::variant<Tensor, NamedTensors> load_numpy(const InputFile& file,
                                              const ExpectedDTypes& expected = {});

// A packed tensor is saved as its `arithmetic()`.
void save_npy(const Tensor& tensor, const std::string& path);
// Uncompressed, as `numpy.savez` writes.
void save_npz(const NamedTensors& tensors, const std::string& path);

}  // namespace plait
