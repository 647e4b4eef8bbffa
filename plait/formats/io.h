// Files that are read with every offset checked, and written whole or not at all. What the
// operating system refuses throws `kFile`, and every message starts with the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "plait/core/error.h"
#include "plait/core/storage.h"

namespace plait {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  void reset(int number = -1);

 private:
  int number_ = -1;
};

// A file, or a pipe, which is read to its end on opening. Any thread may read.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Each throws `kValue`, before it allocates, if the file ends before `offset + bytes`.
  void check_holds(uint64_t offset, uint64_t bytes) const;
  void read(uint64_t offset, uint64_t bytes, void* destination) const;
  std::string read(uint64_t offset, uint64_t bytes) const;

  // The first `bytes` bytes, or as many as there are.
  std::string head(uint64_t bytes) const;
  // `Storage::allocate`, with the path in its error.
  std::shared_ptr<Storage> allocate(uint64_t bytes) const;
  // The whole file, mapped read-only. It changes, or faults, if the file is overwritten.
  std::shared_ptr<Storage> map() const;

  template <typename... Parts>
  [[noreturn]] void fail(ErrorKind kind, const Parts&... parts) const {
    plait::fail(kind, path_, ": ", parts...);
  }

 private:
  void drain();

  std::string path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
  std::shared_ptr<std::string> piped_;
};

// Writes a temporary file that `commit` syncs and renames over `path`. Until then, and after any
// failure, `path` is as it was and nothing else is left. A symbolic link is followed, and the old
// file's permissions are kept. A pipe or a device, which cannot be replaced, is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();

  void write(const void* data, size_t bytes);
  void write(std::string_view bytes) { write(bytes.data(), bytes.size()); }
  // How many bytes have been written.
  uint64_t size() const { return size_; }
  void commit();

 private:
  void open_temporary();
  void flush();
  void write_through(const char* data, size_t bytes);
  [[noreturn]] void fail_writing() const;

  std::string path_;
  std::string target_;     // What the rename replaces. Empty when writing directly.
  std::string temporary_;  // Empty while the temporary file has no name.
  Descriptor descriptor_;
  std::string buffer_;
  uint64_t size_ = 0;
};

std::string read_file(const std::string& path);
// Atomically.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace plait
