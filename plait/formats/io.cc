#include "plait/formats/io.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <new>
#include <random>
#include <system_error>
#include <utility>

namespace plait {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 18;
// As many as Linux follows.
constexpr int kMaxLinks = 40;

std::string last_error() { return std::generic_category().message(errno); }

// The system would stop reading the name at a NUL, and so use another file.
void check_path(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    fail(ErrorKind::kValue, "expected the path of a file, got ", quote(path));
  }
}

// Unlike `canonical`, also follows a link to a file that does not exist yet.
std::string follow_links(std::filesystem::path path) {
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

std::string folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Not derived from the target's name, which may already be as long as a name can be.
std::string temporary_beside(const std::string& target) {
  std::random_device random;
  return cat(folder_of(target), "/.plait-", std::hex, random(), random(), ".tmp");
}

}  // namespace

void Descriptor::reset(int number) {
  if (is_open()) close(number_);
  number_ = number;
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  check_path(path_);
  descriptor_.reset(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  struct stat status;
  if (!descriptor_.is_open() || fstat(descriptor_.get(), &status) != 0) {
    fail(ErrorKind::kFile, "cannot open: ", last_error());
  }
  if (S_ISREG(status.st_mode)) {
    size_ = status.st_size;
  } else if (S_ISFIFO(status.st_mode)) {
    drain();
  } else {
    fail(ErrorKind::kFile, "expected a file, got a ",
         S_ISDIR(status.st_mode) ? "folder" : "device");
  }
}

void InputFile::drain() {
  piped_ = std::make_shared<std::string>();
  std::string buffer(kBufferBytes, '\0');
  while (const ssize_t got =
             TEMP_FAILURE_RETRY(::read(descriptor_.get(), buffer.data(), buffer.size()))) {
    if (got < 0) fail(ErrorKind::kFile, "cannot read: ", last_error());
    try {
      piped_->append(buffer, 0, got);
    } catch (const std::bad_alloc&) {
      fail(ErrorKind::kMemory, "out of memory after reading ", format_bytes(piped_->size()));
    }
  }
  size_ = piped_->size();
}

void InputFile::check_holds(uint64_t offset, uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) {
    fail(ErrorKind::kValue, "the file is truncated: expected ", bytes, " bytes at offset ", offset,
         ", but it ends at ", size_);
  }
}

void InputFile::read(uint64_t offset, uint64_t bytes, void* destination) const {
  check_holds(offset, bytes);
  char* next = static_cast<char*>(destination);
  if (piped_ != nullptr) {
    piped_->copy(next, bytes, offset);
    return;
  }
  while (bytes > 0) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(descriptor_.get(), next, bytes, offset));
    if (got < 0) fail(ErrorKind::kFile, "cannot read: ", last_error());
    if (got == 0) fail(ErrorKind::kValue, "the file was truncated while it was being read");
    next += got;
    offset += got;
    bytes -= got;
  }
}

std::string InputFile::read(uint64_t offset, uint64_t bytes) const {
  check_holds(offset, bytes);
  std::string result;
  try {
    result.resize(bytes);
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::kMemory, "out of memory for ", format_bytes(bytes), " of the file");
  }
  read(offset, bytes, result.data());
  return result;
}

std::string InputFile::head(uint64_t bytes) const { return read(0, std::min(bytes, size_)); }

std::shared_ptr<Storage> InputFile::allocate(uint64_t bytes) const {
  try {
    return Storage::allocate(bytes);
  } catch (const Error& error) {
    fail(error.kind(), error.what());
  }
}

std::shared_ptr<Storage> InputFile::map() const {
  if (piped_ != nullptr || size_ == 0) {
    std::shared_ptr<Storage> copy = allocate(size_);
    read(0, size_, copy->data());
    return copy;
  }
  std::shared_ptr<Storage> mapping = Storage::map(descriptor_.get(), 0, size_);
  if (mapping == nullptr) fail(ErrorKind::kFile, "cannot map: ", last_error());
  return mapping;
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  check_path(path_);
  struct stat old;
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_writing();
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_.reset(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!descriptor_.is_open()) fail_writing();
    return;
  }
  // A rename asks only the folder's permission, and would replace a write-protected file.
  if (exists && faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) fail_writing();
  target_ = follow_links(path_);
  open_temporary();
  // File systems without permissions refuse this, and lose nothing by it.
  if (exists) fchmod(descriptor_.get(), old.st_mode & ACCESSPERMS);
}

// A file with no name vanishes even if the process is killed, but not every file system has them,
// and it takes /proc to give one a name.
void OutputFile::open_temporary() {
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_.reset(open(folder_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    if (descriptor_.is_open()) return;
  }
  temporary_ = temporary_beside(target_);
  descriptor_.reset(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  if (!descriptor_.is_open()) fail_writing();
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(const void* data, size_t bytes) {
  if (bytes == 0) return;
  if (buffer_.size() + bytes > kBufferBytes) flush();
  if (bytes > kBufferBytes) {
    write_through(static_cast<const char*>(data), bytes);
  } else {
    buffer_.append(static_cast<const char*>(data), bytes);
  }
  size_ += bytes;
}

void OutputFile::flush() {
  write_through(buffer_.data(), buffer_.size());
  buffer_.clear();
}

void OutputFile::write_through(const char* data, size_t bytes) {
  while (bytes > 0) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_.get(), data, bytes));
    if (written < 0) fail_writing();
    data += written;
    bytes -= written;
  }
}

void OutputFile::commit() {
  flush();
  if (!target_.empty()) {
    if (fsync(descriptor_.get()) != 0 && errno != EINVAL) fail_writing();
    if (temporary_.empty()) {
      const std::string nameless = cat("/proc/self/fd/", std::to_string(descriptor_.get()));
      const std::string name = temporary_beside(target_);
      if (linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
        fail_writing();
      }
      temporary_ = name;
    }
    if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_writing();
    temporary_.clear();
    // Makes the new name outlast a power cut, where the folder allows. The file is whole anyway.
    descriptor_.reset(open(folder_of(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (descriptor_.is_open()) fsync(descriptor_.get());
  }
  descriptor_.reset();
}

void OutputFile::fail_writing() const {
  fail(ErrorKind::kFile, path_, ": cannot write: ", last_error());
}

std::string read_file(const std::string& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace plait
