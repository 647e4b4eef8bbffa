// A folder for each test, and the errors that reading its files gives.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/tensor.h"

namespace plait {

class FileFixture : public ::testing::Test {
 protected:
  FileFixture() { PLAIT_CHECK(mkdtemp(folder_.data()) != nullptr); }
  ~FileFixture() override { std::filesystem::remove_all(folder_); }

  std::string path(std::string_view name = "file") const { return cat(folder_, "/", name); }

  // Overwrites in place and does not sync, unlike the code under test. Gives the path.
  std::string put(std::string_view bytes, std::string_view name = "file") const {
    const std::string file = path(name);
    std::ofstream(file, std::ios::binary | std::ios::app).flush();
    std::fstream(file, std::ios::binary | std::ios::in | std::ios::out) << bytes;
    std::filesystem::resize_file(file, bytes.size());
    return file;
  }

  std::string get(std::string_view name = "file") const {
    return cat(std::ifstream(path(name), std::ios::binary).rdbuf());
  }

  std::vector<std::string> listing() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  // The message with which `action` refuses a file, less the folder; or "" if it does not.
  template <typename Action>
  std::string refusal(Action action) const {
    try {
      action();
    } catch (const Error& error) {
      EXPECT_NE(error.kind(), ErrorKind::kInternal) << error.what();
      EXPECT_THAT(error.what(), ::testing::StartsWith(folder_));
      return std::string(error.what()).erase(0, folder_.size() + 1);
    }
    return "";
  }

  static std::string flipped(std::string bytes, size_t position, int bit) {
    bytes[position] ^= 1 << bit;
    return bytes;
  }

  static std::string_view bytes_of(const Tensor& tensor) {
    return {reinterpret_cast<const char*>(tensor.raw_data()),
            static_cast<size_t>(tensor.nbytes().value())};
  }

  static bool is_full_run() { return std::getenv("PLAIT_TEST_FULL") != nullptr; }

 private:
  std::string folder_ = ::testing::TempDir() + "plait-XXXXXX";
};

}  // namespace plait
