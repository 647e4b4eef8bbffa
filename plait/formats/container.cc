#include "plait/formats/container.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstddef>
#include <utility>

#include "plait/core/thread_pool.h"
#include "plait/formats/spill.h"

namespace plait::container {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they lie");

constexpr uint64_t kVersion = 1;
constexpr uint64_t kBoundary = 64;
static_assert(kBoundary % kAlignment == 0, "mapped blobs must be aligned as allocations are");
// Small enough that a chunk is still in the cache when it is hashed.
constexpr uint64_t kChunkBytes = uint64_t{256} << 10;
// What one task reads. Whole huge pages, so that two threads seldom fault on the same one.
constexpr uint64_t kTaskBytes = 16 * kChunkBytes;
constexpr uint64_t kBytesPerThread = uint64_t{16} << 20;
// Protocol Buffers' limit. It does not bind the weights.
constexpr uint64_t kMaxGraphBytes = INT_MAX;

// Every version starts with this, so that any release can tell a newer file from a damaged one.
struct Header {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t graph_bytes;
  uint64_t data_bytes;
  uint64_t graph_checksum;
  uint64_t checksum;
};
static_assert(sizeof(Header) == 48);

uint64_t checksum(const void* data, size_t bytes) { return XXH64(data, bytes, /*seed=*/0); }
uint64_t checksum(std::string_view bytes) { return checksum(bytes.data(), bytes.size()); }
uint64_t checksum(const Header& header) { return checksum(&header, offsetof(Header, checksum)); }

uint64_t padded(uint64_t bytes) { return (bytes + kBoundary - 1) / kBoundary * kBoundary; }
uint64_t count_chunks(uint64_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }

std::vector<uint64_t> chunk_checksums(std::string_view bytes) {
  std::vector<uint64_t> checksums;
  for (; bytes.size() >= kChunkBytes; bytes.remove_prefix(kChunkBytes)) {
    checksums.push_back(checksum(bytes.data(), kChunkBytes));
  }
  if (!bytes.empty()) {
    std::string last(bytes);
    last.resize(padded(last.size()));
    checksums.push_back(checksum(last));
  }
  return checksums;
}

Header read_header(const InputFile& file) {
  Header header;
  if (file.size() < sizeof header) {
    file.fail(ErrorKind::kValue, "the file is truncated: expected a header of ", sizeof header,
              " bytes, got ", file.size());
  }
  file.read(0, sizeof header, &header);
  if (const std::string_view magic(header.magic.data(), header.magic.size()); magic != kMagic) {
    file.fail(ErrorKind::kValue, "the file is damaged, as by a transfer in text mode: expected it ",
              "to start with ", quote(kMagic), ", got ", quote(magic));
  }
  const bool intact = header.checksum == checksum(header);
  if (header.version > kVersion) {
    file.fail(intact ? ErrorKind::kUnsupported : ErrorKind::kValue, "the file has format version ",
              header.version, ", and this release reads up to version ", kVersion,
              intact ? ": use a newer release of Plait"
                     : ": it is newer or, since its header fails its checksum, damaged");
  }
  if (!intact) file.fail(ErrorKind::kValue, "the file is damaged: its header fails its checksum");
  // With these bounds no sum of sizes overflows.
  if (header.version == 0 || header.graph_bytes > kMaxGraphBytes || header.data_bytes > INT64_MAX ||
      header.data_bytes % kBoundary != 0) {
    file.fail(ErrorKind::kValue, "the file is malformed: its header gives version ", header.version,
              ", a graph of ", header.graph_bytes, " bytes and data of ", header.data_bytes);
  }
  return header;
}

}  // namespace

size_t Writer::add(std::string_view bytes, bool shareable) {
  Blob blob{data_bytes_, bytes.size(), chunk_checksums(bytes)};
  if (shareable) {
    const uint64_t digest =
        blob.size ^ checksum(blob.checksums.data(), blob.checksums.size() * sizeof(uint64_t));
    const auto [entry, added] = shareable_.try_emplace(digest, blobs_.size());
    if (!added && contents_[entry->second] == bytes) return entry->second;
  }
  data_bytes_ += padded(blob.size);
  blobs_.push_back(std::move(blob));
  contents_.push_back(bytes);
  return blobs_.size() - 1;
}

void Writer::write(OutputFile& file, std::string_view graph) const {
  std::string section(graph);
  section.resize(padded(sizeof(Header) + graph.size()) - sizeof(Header));
  Header header{.version = kVersion,
                .graph_bytes = graph.size(),
                .data_bytes = data_bytes_,
                .graph_checksum = checksum(section)};
  kMagic.copy(header.magic.data(), header.magic.size());
  header.checksum = checksum(header);

  file.write(&header, sizeof header);
  file.write(section);
  for (const std::string_view bytes : contents_) {
    static constexpr std::array<char, kBoundary> kZeros{};
    file.write(bytes);
    file.write(kZeros.data(), padded(bytes.size()) - bytes.size());
  }
}

Reader::Reader(const InputFile& file) : file_(file) {
  const Header header = read_header(file);
  data_start_ = padded(sizeof header + header.graph_bytes);
  data_bytes_ = header.data_bytes;
  if (const uint64_t expected = data_start_ + data_bytes_; file.size() != expected) {
    file.fail(ErrorKind::kValue, "the file is ",
              file.size() < expected ? "truncated" : "damaged, with bytes past its end",
              ": expected ", expected, " bytes, got ", file.size());
  }
  graph_ = file.read(sizeof header, data_start_ - sizeof header);
  if (checksum(graph_) != header.graph_checksum) {
    file.fail(ErrorKind::kValue, "the file is damaged: its graph fails its checksum");
  }
  graph_.resize(header.graph_bytes);
}

// The blobs must tile the data section, so they ask for no more memory than the file has bytes.
void Reader::check_layout(const std::vector<Blob>& blobs) const {
  const auto malformed = [this](const auto&... parts) {
    file_.fail(ErrorKind::kValue, "the file is malformed: expected ", parts...);
  };
  uint64_t end = 0;
  for (size_t i = 0; i < blobs.size(); ++i) {
    const Blob& blob = blobs[i];
    if (blob.offset != end) malformed("blob ", i, " at offset ", end, ", got ", blob.offset);
    if (blob.size > data_bytes_ - end) {
      malformed("at most ", data_bytes_ - end, " bytes in blob ", i, ", got ", blob.size);
    }
    if (blob.checksums.size() != count_chunks(blob.size)) {
      malformed(count_chunks(blob.size), " checksums for blob ", i, ", got ",
                blob.checksums.size());
    }
    end += padded(blob.size);
  }
  if (end != data_bytes_) malformed("blobs of ", data_bytes_, " bytes in all, got ", end);
}

std::vector<std::shared_ptr<Storage>> Reader::read(const std::vector<Blob>& blobs, bool map) const {
  check_layout(blobs);
  const std::shared_ptr<Storage> mapping = map ? file_.map() : nullptr;
  // A storage for each blob, so that keeping one tensor does not keep them all.
  std::vector<std::shared_ptr<Storage>> storages;
  std::vector<std::pair<size_t, uint64_t>> tasks;  // A blob, and an offset within it.
  for (const Blob& blob : blobs) {
    for (uint64_t at = 0; at < blob.size; at += kTaskBytes) tasks.emplace_back(storages.size(), at);
    storages.push_back(map ? Storage::part_of(mapping, data_start_ + blob.offset, blob.size)
                           : file_.allocate(padded(blob.size)));
  }

  const int threads = std::clamp<uint64_t>(data_bytes_ / kBytesPerThread, 1, available_threads());
  parallel_for(threads, tasks.size(), [&](int64_t task, int /*worker*/) {
    const auto [number, begin] = tasks[task];
    const Blob& blob = blobs[number];
    const uint64_t end = std::min(begin + kTaskBytes, padded(blob.size));
    for (uint64_t at = begin; at < end; at += kChunkBytes) {
      const uint64_t bytes = std::min(kChunkBytes, end - at);
      const uint64_t offset = data_start_ + blob.offset + at;
      std::byte* chunk = storages[number]->data() + at;
      if (!map) file_.read(offset, bytes, chunk);
      if (checksum(chunk, bytes) != blob.checksums[at / kChunkBytes]) {
        file_.fail(ErrorKind::kValue, "the file is damaged: the ", bytes,
                   " bytes of weights at offset ", offset, " fail their checksum");
      }
    }
  });
  if (map) {
    mapping->release_pages();
    return storages;
  }
  Spill spill;
  for (std::shared_ptr<Storage>& storage : storages) storage = spill.keep(std::move(storage));
  return storages;
}

}  // namespace plait::container
