// From CUDA C++ to cubins, through NVRTC and the disk cache.
#pragma once

#include <string>
#include <vector>

namespace plait::cuda {

// Thread-safe.
class Compiler {
 public:
  // Throws `kDevice` if NVRTC is missing, or has no target that such a GPU runs.
  explicit Compiler(int architecture);

  std::string description() const;
  // A cubin, or PTX for a GPU that is newer than NVRTC.
  std::string compile(const std::string& source) const;

 private:
  bool gives_ptx_;
  std::vector<std::string> options_;
};

}  // namespace plait::cuda
