// The layout of a `.plait` file: a header, the graph's bytes, and the blobs that hold its tensors.
// Every byte lies under a checksum. Nothing here knows what a graph is.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "plait/core/storage.h"
#include "plait/formats/io.h"

namespace plait::container {

inline constexpr std::string_view kMagic = "\x89PLAIT\r\n";

struct Blob {
  uint64_t offset = 0;  // Within the data section.
  uint64_t size = 0;
  std::vector<uint64_t> checksums;
};

class Writer {
 public:
  // Gives the number of a blob that holds `bytes`, which must stay as they are until `write`.
  // Equal shareable blobs are stored once.
  size_t add(std::string_view bytes, bool shareable);
  const std::vector<Blob>& blobs() const { return blobs_; }

  void write(OutputFile& file, std::string_view graph) const;

 private:
  std::vector<Blob> blobs_;
  std::vector<std::string_view> contents_;
  std::unordered_map<uint64_t, size_t> shareable_;  // By a digest of the contents.
  uint64_t data_bytes_ = 0;
};

class Reader {
 public:
  // Reads and checks the header and the graph's bytes.
  explicit Reader(const InputFile& file);

  std::string_view graph() const { return graph_; }
  // Gives each blob's bytes, checked: in memory of their own, or in a mapping of the file.
  std::vector<std::shared_ptr<Storage>> read(const std::vector<Blob>& blobs, bool map) const;

 private:
  void check_layout(const std::vector<Blob>& blobs) const;

  const InputFile& file_;
  std::string graph_;
  uint64_t data_start_ = 0, data_bytes_ = 0;
};

}  // namespace plait::container
