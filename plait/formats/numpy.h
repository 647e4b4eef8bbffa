// NumPy's files: one array in a `.npy`, and named arrays in a `.npz`. docs/numpy-files.md says
// which are read. Loaded tensors are contiguous and own their memory; files are written atomically.
#pragma once

#include <string>
#include <variant>

#include "plait/graph/ir.h"

namespace plait {

Tensor load_npy(const std::string& path);
// In the archive's order, and named as `numpy.load` names them.
NamedTensors load_npz(const std::string& path);
// Reads either, told apart by content.
std::variant<Tensor, NamedTensors> load_numpy(const std::string& path);

void save_npy(const Tensor& tensor, const std::string& path);
// Uncompressed, as `numpy.savez` writes.
void save_npz(const NamedTensors& tensors, const std::string& path);

}  // namespace plait
