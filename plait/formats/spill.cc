#include "plait/formats/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace plait {
namespace {

constexpr size_t kBytesLeftInMemory = size_t{4} << 20;  // So a small model touches no disk.
constexpr size_t kLeastBytes = size_t{64} << 10;

std::vector<const char*> candidate_folders() {
  if (const char* chosen = secure_getenv("PLAIT_SPILL_DIR")) return {chosen};
  const char* temporary = secure_getenv("TMPDIR");
  return {temporary != nullptr ? temporary : "/tmp", "/var/tmp"};
}

// Not `O_TMPFILE`, which the file systems of many containers lack.
int open_nameless(std::string_view folder) {
  if (folder.empty()) return -1;
  std::string path = cat(folder, "/.plait-weights-XXXXXX");
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(path.c_str());
  return descriptor;
}

}  // namespace

Spill::~Spill() {
  if (file_bytes_ > 0) Storage::release_unused();
}

void Spill::open_file() {
  opened_ = true;
  for (const char* folder : candidate_folders()) {
    file_.reset(open_nameless(folder));
    struct statfs system;
    // A file system that lives in memory would only hide the bytes.
    if (!file_.is_open() || fstatfs(file_.get(), &system) != 0 || system.f_type == TMPFS_MAGIC ||
        system.f_type == RAMFS_MAGIC) {
      continue;
    }
    // A write past the process's limit would end it with a signal.
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    most_bytes_ = std::min<size_t>(system.f_bavail / 2 * system.f_bsize, limit.rlim_cur);
    return;
  }
}

bool Spill::append(const Storage& weights) {
  if (file_bytes_ + weights.bytes() > most_bytes_) return false;
  for (size_t done = 0; done < weights.bytes();) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file_.get(), weights.data() + done, weights.bytes() - done,
                                  static_cast<off_t>(file_bytes_ + done)));
    if (written <= 0) {
      most_bytes_ = 0;
      return false;
    }
    done += written;
  }
  return true;
}

std::shared_ptr<Storage> Spill::keep(std::shared_ptr<Storage> weights) {
  offered_bytes_ += weights->bytes();
  if (offered_bytes_ <= kBytesLeftInMemory || weights->bytes() < kLeastBytes) return weights;
  if (!opened_) open_file();
  if (!append(*weights)) return weights;
  std::shared_ptr<Storage> mapped = Storage::map(file_.get(), file_bytes_, weights->bytes());
  const size_t page = getpagesize();
  file_bytes_ += (weights->bytes() + page - 1) / page * page;
  return mapped != nullptr ? mapped : weights;
}

}  // namespace plait
