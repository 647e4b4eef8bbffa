// An entry is a file that holds a checksum and then the bytes. It is written under another name and
// renamed, so a reader sees all of it or none; what a crash leaves half on disk fails the checksum.
#include "plait/devices/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "plait/core/error.h"
#include "plait/core/strings.h"

namespace plait {
namespace {

constexpr uint64_t kCapacity = uint64_t{512} << 20;
constexpr size_t kDigestLength = 32;
constexpr std::string_view kHexDigits = "0123456789abcdef";

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

  // The file's status, if it is open and no other user can change it.
  std::optional<struct stat> status_if_private() const {
    struct stat status;
    if (number_ < 0 || fstat(number_, &status) != 0) return std::nullopt;
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH))) return std::nullopt;
    return status;
  }

 private:
  int number_;
};

std::string to_hex(std::span<const unsigned char> bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return text;
}

std::string digest(std::string_view bytes, uint64_t seed) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed));
  return to_hex(canonical.digest);
}

// It covers the key too, so an entry under the wrong name is a damaged one.
std::string checksum(std::string_view key, std::string_view bytes) {
  return digest(bytes, XXH3_64bits(key.data(), key.size()));
}

// Entries are reached through this, so the folder that is checked is the folder that is used.
Descriptor open_folder(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void create_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

// Calls `read` or `write` until all of `bytes` is done.
template <typename Transfer, typename Bytes>
bool transfer_all(Transfer transfer, const Descriptor& file, Bytes& bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = transfer(file.number(), bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

std::string find_build_id(const dl_phdr_info& library, const ElfW(Phdr) & segment) {
  const auto padded = [&](size_t size) {
    const size_t alignment = std::max<size_t>(segment.p_align, 4);
    return (size + alignment - 1) / alignment * alignment;
  };
  const auto* notes = reinterpret_cast<const unsigned char*>(library.dlpi_addr + segment.p_vaddr);
  for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + offset);
    const size_t contents = padded(offset + sizeof(*note) + note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && !memcmp(note + 1, "GNU", 4)) {
      return to_hex({notes + contents, note->n_descsz});
    }
    offset = padded(contents + note->n_descsz);
  }
  return "";
}

}  // namespace

std::string cache_directory() {
  if (const char* chosen = secure_getenv("PLAIT_CACHE_DIR")) {
    return *chosen == '\0' ? "" : cat(chosen, "/kernels");
  }
  const char* base = secure_getenv("XDG_CACHE_HOME");
  if (base != nullptr && *base == '/') return cat(base, "/plait/kernels");
  const char* home = secure_getenv("HOME");
  return home != nullptr && *home == '/' ? cat(home, "/.cache/plait/kernels") : "";
}

std::string cache_entry_name(std::string_view key) { return digest(key, 0); }

std::optional<std::string> cache_get(std::string_view key) {
  const Descriptor folder = open_folder(cache_directory());
  if (!folder.status_if_private()) return std::nullopt;
  const Descriptor file(openat(folder.number(), cache_entry_name(key).c_str(),
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  const std::optional<struct stat> status = file.status_if_private();
  if (!status || !S_ISREG(status->st_mode)) return std::nullopt;
  const uint64_t size = status->st_size;
  if (size < kDigestLength || size > kCapacity) return std::nullopt;

  std::string stored(kDigestLength, '\0'), bytes(size - kDigestLength, '\0');
  if (!transfer_all(read, file, stored) || !transfer_all(read, file, bytes)) return std::nullopt;
  if (stored != checksum(key, bytes)) return std::nullopt;
  return bytes;
}

void cache_put(std::string_view key, std::string_view bytes) {
  const std::string path = cache_directory();
  if (path.empty()) return;
  if (access(path.c_str(), F_OK) != 0) create_folders(path);
  const Descriptor folder = open_folder(path);
  if (!folder.status_if_private()) return;

  static std::atomic<uint64_t> writes = 0;
  const std::string name = cache_entry_name(key);
  const std::string draft = cat(name, ".", getpid(), ".", writes++);
  const Descriptor file(openat(folder.number(), draft.c_str(),
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file.number() < 0) return;
  const std::string contents = checksum(key, bytes).append(bytes);
  if (!transfer_all(write, file, contents) ||
      renameat(folder.number(), draft.c_str(), folder.number(), name.c_str()) != 0) {
    unlinkat(folder.number(), draft.c_str(), 0);
  }
  // One name in 4,096, which spreads the cost of the scan over processes that share no counter.
  if (name.starts_with("000")) cache_trim(kCapacity);
}

void cache_trim(uint64_t bytes) {
  const std::string path = cache_directory();
  const Descriptor folder = open_folder(path);
  if (!folder.status_if_private()) return;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(path.c_str()), closedir);
  if (!listing) return;

  std::vector<std::tuple<time_t, std::string, uint64_t>> entries;
  uint64_t total = 0;
  while (const dirent* entry = readdir(listing.get())) {
    // Entries and abandoned drafts, but nothing that someone else has put here.
    const std::string name = entry->d_name;
    if (std::min(name.find_first_not_of(kHexDigits), name.size()) != kDigestLength) continue;
    struct stat status;
    if (fstatat(folder.number(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    entries.emplace_back(status.st_mtime, name, status.st_size);
    total += status.st_size;
  }
  std::ranges::sort(entries);
  for (const auto& [time, name, size] : entries) {
    if (total <= bytes) break;
    unlinkat(folder.number(), name.c_str(), 0);
    total -= size;
  }
}

std::string build_id(const void* address) {
  struct Search {
    uintptr_t address;
    std::string id;
  } search{reinterpret_cast<uintptr_t>(address), ""};
  const auto visit = [](dl_phdr_info* library, size_t, void* context) {
    auto& [wanted, id] = *static_cast<Search*>(context);
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const bool holds = std::ranges::any_of(segments, [&](const ElfW(Phdr) & segment) {
      return segment.p_type == PT_LOAD &&
             wanted - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
    });
    if (!holds) return 0;
    for (const ElfW(Phdr) & segment : segments) {
      if (segment.p_type == PT_NOTE && id.empty()) id = find_build_id(*library, segment);
    }
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.id;
}

std::string plugin_build(const void* address) {
  const std::string plugin = build_id(address);
  const std::string library = build_id(reinterpret_cast<const void*>(&build_id));
  return plugin.empty() || library.empty() ? "" : cat(plugin, " ", library);
}

bool dumps_kernels() {
  const char* folder = secure_getenv("PLAIT_DUMP_KERNELS");
  return folder != nullptr && *folder != '\0';
}

void dump_kernel(std::string_view key, std::string_view suffix, std::string_view text) {
  const char* folder = secure_getenv("PLAIT_DUMP_KERNELS");
  if (folder == nullptr) return;
  std::error_code reported_by_write;
  std::filesystem::create_directories(folder, reported_by_write);
  const std::string path = std::filesystem::path(folder) / cat(cache_entry_name(key), suffix);
  if (!(std::ofstream(path) << text << std::flush)) {
    fail(ErrorKind::kFile, "PLAIT_DUMP_KERNELS: cannot write ", quote(path));
  }
}

}  // namespace plait
