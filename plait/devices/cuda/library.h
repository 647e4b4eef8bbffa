// Finds and opens NVIDIA's libraries, none of which Plait links.
#pragma once

#include <string>
#include <vector>

namespace plait::cuda {

// It stays loaded, since its initialisers have run.
class Library {
 public:
  struct Wanted {
    const char* title;               // For people: "cuDNN".
    const char* variable;            // If this is set, it names the only file to try.
    std::vector<std::string> files;  // The best first.
    // Where wheels have it, under `nvidia/` in a folder of packages.
    std::vector<std::string> wheel_folders{};
  };

  // Takes a copy that the process has loaded, or else a wheel's, the system's or a toolkit's.
  // Throws `kDevice`.
  explicit Library(const Wanted& wanted);

  const std::string& path() const { return path_; }
  // Throws `kDevice`.
  template <typename Function>
  void find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(require(name));
  }

 private:
  void* require(const char* name) const;

  const char* title_;
  void* handle_ = nullptr;
  std::string path_;
};

// For tables of functions. The headers define some names as those of later versions, which these
// expand before they quote.
#define PLAIT_CUDA_DECLARE(name) decltype(&::name) name = nullptr;
#define PLAIT_CUDA_QUOTE(name) #name
#define PLAIT_CUDA_FIND(name) library.find(name, PLAIT_CUDA_QUOTE(name));

}  // namespace plait::cuda
