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
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <vector>

#include "plait/core/error.h"
#include "plait/core/strings.h"

namespace plait {
namespace {

constexpr uint64_t kMostEntryBytes = uint64_t{512} << 20;
// An entry's time tells when it was last used, to within this, so that most hits write nothing.
constexpr time_t kStaleSeconds = time_t{24} * 60 * 60;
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

bool is_digest(std::string_view text) {
  return text.size() == kDigestLength && text.find_first_not_of(kHexDigits) == text.npos;
}

// Whether `suffix` is ".PROCESS.NUMBER", as a draft's name ends.
bool marks_draft(std::string_view suffix) {
  return suffix.starts_with('.') && std::ranges::count(suffix, '.') == 2 &&
         suffix.find_first_not_of(".0123456789") == suffix.npos;
}

// Most entries are smaller than a block, so their lengths would say far too little.
uint64_t on_disk(uint64_t bytes) {
  constexpr uint64_t kBlock = 4096;
  return (bytes + kBlock - 1) / kBlock * kBlock;
}

struct Entry {
  friend auto operator<=>(const Entry&, const Entry&) = default;

  time_t seconds;
  int64_t nanoseconds;
  std::string name;
  uint64_t bytes;
};

// Entries and abandoned drafts. The folder may be one in which people keep files, some of them
// named by digests, so a file must also have an entry's permissions and start as one does.
std::vector<Entry> list_entries(const Descriptor& folder) {
  if (!folder.status_if_private()) return {};
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      fdopendir(openat(folder.number(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), closedir);
  if (!listing) return {};
  std::vector<Entry> entries;
  while (const dirent* found = readdir(listing.get())) {
    const std::string_view name = found->d_name;
    if (!is_digest(name.substr(0, kDigestLength))) continue;
    const bool is_draft = marks_draft(name.substr(kDigestLength));
    if (name.size() > kDigestLength && !is_draft) continue;
    const Descriptor file(
        openat(folder.number(), found->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    const std::optional<struct stat> status = file.status_if_private();
    if (!status || !S_ISREG(status->st_mode) || (status->st_mode & (S_IRWXG | S_IRWXO))) continue;
    std::string head(kDigestLength, '\0');
    if ((is_draft && status->st_size == 0) || (transfer_all(read, file, head) && is_digest(head))) {
      entries.push_back({status->st_mtim.tv_sec, status->st_mtim.tv_nsec, std::string(name),
                         on_disk(status->st_size)});
    }
  }
  return entries;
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
  if (size < kDigestLength || size > kMostEntryBytes) return std::nullopt;

  std::string stored(kDigestLength, '\0'), bytes(size - kDigestLength, '\0');
  if (!transfer_all(read, file, stored) || !transfer_all(read, file, bytes)) return std::nullopt;
  if (stored != checksum(key, bytes)) return std::nullopt;
  if (status->st_mtime + kStaleSeconds < time(nullptr)) futimens(file.number(), nullptr);
  return bytes;
}

void cache_put(std::string_view key, std::string_view bytes) {
  const std::string path = cache_directory();
  const uint64_t limit = cache_limit().value_or(kDefaultCacheLimit);
  const uint64_t size = on_disk(kDigestLength + bytes.size());
  if (path.empty() || size > limit) return;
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
  // Processes share no counter, so the name draws a lot. A scan then comes about once for each 32nd
  // of the limit that is written, and makes room for four times that.
  if (std::stoull(name.substr(0, 16), nullptr, 16) % (limit / 32 + 1) <= size)
    cache_trim(limit - limit / 8);
}

std::optional<uint64_t> cache_limit() {
  const char* given = secure_getenv("PLAIT_CACHE_LIMIT");
  if (given == nullptr || *given == '\0') return kDefaultCacheLimit;
  const char* const end = given + std::strlen(given);
  double number = 0;
  const auto [after, error] = std::from_chars(given, end, number);
  std::string unit;
  for (const unsigned char letter : std::string_view(after, end)) {
    if (letter != ' ') unit += static_cast<char>(std::toupper(letter));
  }
  if (unit.size() == 3 && unit.ends_with("IB")) unit.resize(1);
  if (unit.size() == 2 && unit.ends_with('B')) unit.resize(1);
  const size_t power = unit.empty() ? 0 : std::string_view("BKMGT").find(unit);
  if (error != std::errc() || !(number >= 0) || unit.size() > 1 || power == std::string::npos)
    return std::nullopt;
  return static_cast<uint64_t>(std::min(std::ldexp(number, 10 * static_cast<int>(power)), 0x1p62));
}

CacheUsage cache_usage() {
  CacheUsage usage;
  for (const Entry& entry : list_entries(open_folder(cache_directory())))
    usage = {usage.entries + 1, usage.bytes + entry.bytes};
  return usage;
}

bool cache_is_refused() {
  const std::string path = cache_directory();
  return access(path.c_str(), F_OK) == 0 && !open_folder(path).status_if_private();
}

CacheUsage cache_trim(uint64_t bytes) {
  const Descriptor folder = open_folder(cache_directory());
  std::vector<Entry> entries = list_entries(folder);
  std::ranges::sort(entries, std::greater());
  CacheUsage removed;
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if ((total > bytes || bytes == 0) && unlinkat(folder.number(), entry.name.c_str(), 0) == 0)
      removed = {removed.entries + 1, removed.bytes + entry.bytes};
  }
  return removed;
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
