#include "plait/devices/cuda/library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>

#include "plait/core/error.h"
#include "plait/devices/device.h"

namespace plait::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// The empty one stands for the system's own search.
std::vector<fs::path> folders_for(const Library::Wanted& wanted) {
  if (wanted.wheel_folders.empty()) return {""};
  std::vector<fs::path> folders;
  for (const std::string& packages : package_folders()) {
    for (const std::string& wheel : wanted.wheel_folders)
      folders.push_back(fs::path(packages) / "nvidia" / wheel / "lib");
  }
  folders.emplace_back();
  for (const std::string& root : {environment("CUDA_HOME"), environment("CUDA_PATH"),
                                  environment("CONDA_PREFIX"), std::string("/usr/local/cuda")}) {
    if (root.starts_with('/')) folders.insert(folders.end(), {root + "/lib64", root + "/lib"});
  }
  return folders;
}

void* search(const Library::Wanted& wanted) {
  for (const std::string& file : wanted.files) {
    if (void* handle = dlopen(file.c_str(), kFlags | RTLD_NOLOAD)) return handle;
  }
  std::string trouble;  // With the first file that is there, and does not load.
  for (const fs::path& folder : folders_for(wanted)) {
    for (const std::string& file : wanted.files) {
      const fs::path path = folder / file;
      if (void* handle = dlopen(path.c_str(), kFlags)) return handle;
      std::error_code ignored;
      if (trouble.empty() && !folder.empty() && fs::exists(path, ignored)) trouble = dlerror();
    }
  }
  if (!trouble.empty()) fail(ErrorKind::kDevice, wanted.title, " cannot be loaded: ", trouble);
  fail(ErrorKind::kDevice, wanted.title, " is not installed (there is no ",
       join(wanted.files, " or "), ")");
}

}  // namespace

Library::Library(const Wanted& wanted) : title_(wanted.title) {
  const std::string chosen = environment(wanted.variable);
  handle_ = chosen.empty() ? search(wanted) : dlopen(chosen.c_str(), kFlags);
  if (handle_ == nullptr)
    fail(ErrorKind::kDevice, wanted.variable, " cannot be loaded: ", dlerror());
  const link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) path_ = map->l_name;
}

void* Library::require(const char* name) const {
  void* function = dlsym(handle_, name);
  if (function == nullptr) fail(ErrorKind::kDevice, title_, " at ", quote(path_), " lacks ", name);
  return function;
}

}  // namespace plait::cuda
