// Changes to the environment that end with a test.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

namespace plait {

class ScopedVariable {
 public:
  // With no value, unsets the variable.
  ScopedVariable(const char* name, const std::optional<std::string>& value) : name_(name) {
    if (const char* previous = getenv(name)) previous_ = previous;
    set(value);
  }
  ~ScopedVariable() { set(previous_); }

 private:
  void set(const std::optional<std::string>& value) const {
    value ? setenv(name_, value->c_str(), 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> previous_;
};

// An empty kernel cache.
class ScopedCache {
 public:
  ~ScopedCache() { std::filesystem::remove_all(root_); }

  const std::filesystem::path& root() const { return root_; }

 private:
  std::string pattern_ = ::testing::TempDir() + "plait-cache-XXXXXX";
  std::filesystem::path root_ = mkdtemp(pattern_.data());
  ScopedVariable variable_{"PLAIT_CACHE_DIR", root_};
};

}  // namespace plait
