// As much of the zip format as `.npz` files use: stored and deflated members, and zip64.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plait/formats/io.h"

namespace plait::zip {

struct Member {
  std::string name;
  uint16_t flags = 0, method = 0;
  uint32_t crc = 0;
  uint64_t stored_size = 0, size = 0;
  uint64_t offset = 0;  // Of its local header.
};

// From the central directory, in its order.
std::vector<Member> list_members(const InputFile& file);

// Reads one member from its start, inflating straight into the caller's memory.
class MemberReader {
 public:
  // Afterwards `member.size` is known to be one that the stored bytes could give.
  MemberReader(const InputFile& file, const Member& member);
  ~MemberReader();

  void read(void* destination, uint64_t bytes);
  // Reads whatever is left, and checks the member's CRC.
  void finish();

 private:
  struct Inflater;

  void inflate(unsigned char* destination, uint64_t bytes);
  [[noreturn]] void fail_damaged(std::string_view problem) const;

  const InputFile& file_;
  const Member& member_;
  uint64_t position_ = 0, end_ = 0;  // Of the stored bytes that have not been read.
  uint64_t delivered_ = 0;
  uint32_t crc_ = 0;
  std::unique_ptr<Inflater> inflater_;
};

// Stores members uncompressed and undated, so that equal contents give equal files.
class Writer {
 public:
  explicit Writer(OutputFile& file) : file_(file) {}

  // The member holds `parts`, one after another. `name` is UTF-8, and at most 65,535 bytes.
  void add(std::string_view name, std::initializer_list<std::string_view> parts);
  void finish();

 private:
  OutputFile& file_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace plait::zip
