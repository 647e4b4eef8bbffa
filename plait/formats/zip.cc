#include "plait/formats/zip.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace plait::zip {
namespace {

constexpr std::string_view kLocalSignature = "PK\x03\x04";
constexpr std::string_view kCentralSignature = "PK\x01\x02";
constexpr std::string_view kEndSignature = "PK\x05\x06";
constexpr std::string_view kEnd64Signature = "PK\x06\x06";
constexpr std::string_view kLocatorSignature = "PK\x06\x07";

constexpr uint16_t kStored = 0, kDeflated = 8;
constexpr uint16_t kEncryptedFlag = 1, kUtf8Flag = 1 << 11;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kPlainVersion = 20, kZip64Version = 45;
constexpr uint16_t kMadeOnUnix = 3 << 8;
constexpr uint32_t kRegularFileMode = 0100644u << 16;
constexpr uint16_t kFirstOf1980 = 1 << 5 | 1;
// Deflate's best: a match of 258 bytes in two bits.
constexpr uint64_t kMaxExpansion = 1032;
constexpr uint64_t kChunkBytes = uint64_t{256} << 10;

// The format's records, as they lie in the file. A field of all ones defers to its zip64 twin.
static_assert(std::endian::native == std::endian::little);
#pragma pack(push, 1)
struct Description {
  uint16_t version_needed, flags, method, time, date;
  uint32_t crc, stored_size, size;
  uint16_t name_bytes, extra_bytes;
};
struct LocalHeader {
  char signature[4];
  Description member;
};
struct CentralHeader {
  char signature[4];
  uint16_t made_by;
  Description member;
  uint16_t comment_bytes, disk, internal_attributes;
  uint32_t external_attributes, offset;
};
struct ExtraField {
  uint16_t id, bytes;
};
struct End {
  char signature[4];
  uint16_t disk, directory_disk, count_on_disk, count;
  uint32_t directory_bytes, directory_offset;
  uint16_t comment_bytes;
};
struct End64 {
  char signature[4];
  uint64_t rest_bytes;
  uint16_t made_by, version_needed;
  uint32_t disk, directory_disk;
  uint64_t count_on_disk, count, directory_bytes, directory_offset;
};
struct Locator {
  char signature[4];
  uint32_t disk;
  uint64_t offset;
  uint32_t disks;
};
#pragma pack(pop)

template <typename Record>
bool is_signed(const Record& record, std::string_view signature) {
  return std::string_view(record.signature, sizeof record.signature) == signature;
}

template <typename Record>
std::string bytes_of(const Record& record, std::string_view signature = "") {
  return std::string(reinterpret_cast<const char*>(&record), sizeof record)
      .replace(0, signature.size(), signature);
}

template <typename Record>
Record read_record(const InputFile& file, uint64_t offset) {
  Record record;
  file.read(offset, sizeof record, &record);
  return record;
}

[[noreturn]] void fail_directory(const InputFile& file, std::string_view problem) {
  file.fail(ErrorKind::kValue, "the archive is damaged: its directory ", problem);
}

// Takes bytes from the front of a part of the directory.
struct Cursor {
  std::string_view take(size_t bytes) {
    if (bytes > rest.size()) fail_directory(file, "ends within an entry");
    return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
  }
  template <typename Record>
  Record take() {
    Record record;
    std::memcpy(&record, take(sizeof record).data(), sizeof record);
    return record;
  }

  const InputFile& file;
  std::string_view rest;
};

// Only a comment follows the end record, and it may itself hold the signature.
uint64_t find_end(const InputFile& file) {
  const uint64_t start = file.size() - std::min<uint64_t>(file.size(), sizeof(End) + UINT16_MAX);
  const std::string tail = file.read(start, file.size() - start);
  for (size_t left = sizeof(End); left <= tail.size(); ++left) {
    const End end = Cursor{file, std::string_view(tail).substr(tail.size() - left)}.take<End>();
    if (is_signed(end, kEndSignature) && sizeof end + end.comment_bytes == left) {
      return file.size() - left;
    }
  }
  file.fail(ErrorKind::kValue,
            "the file is truncated or damaged: expected a zip directory at its end, got none");
}

End64 read_end(const InputFile& file) {
  const uint64_t offset = find_end(file);
  if (offset >= sizeof(Locator)) {
    const auto locator = read_record<Locator>(file, offset - sizeof(Locator));
    if (is_signed(locator, kLocatorSignature)) {
      const auto end = read_record<End64>(file, locator.offset);
      if (!is_signed(end, kEnd64Signature)) fail_directory(file, "has no zip64 end record");
      return end;
    }
  }
  const auto end = read_record<End>(file, offset);
  return {.disk = end.disk,
          .count = end.count,
          .directory_bytes = end.directory_bytes,
          .directory_offset = end.directory_offset};
}

Member take_member(Cursor& directory) {
  const auto header = directory.take<CentralHeader>();
  if (!is_signed(header, kCentralSignature)) fail_directory(directory.file, "has a bad entry");
  Member member{.name = std::string(directory.take(header.member.name_bytes)),
                .flags = header.member.flags,
                .method = header.member.method,
                .crc = header.member.crc,
                .stored_size = header.member.stored_size,
                .size = header.member.size,
                .offset = header.offset};
  Cursor extra{directory.file, directory.take(header.member.extra_bytes)};
  while (extra.rest.size() >= sizeof(ExtraField)) {
    const auto field = extra.take<ExtraField>();
    Cursor values{directory.file, extra.take(field.bytes)};
    if (field.id != kZip64Field) continue;
    for (uint64_t* value : {&member.size, &member.stored_size, &member.offset}) {
      if (*value == UINT32_MAX) *value = values.take<uint64_t>();
    }
  }
  directory.take(header.comment_bytes);
  return member;
}

uint32_t extend_crc(uint32_t crc, const void* data, size_t bytes) {
  // Given a null pointer, zlib starts again.
  return bytes == 0 ? crc : crc32_z(crc, static_cast<const Bytef*>(data), bytes);
}

}  // namespace

std::vector<Member> list_members(const InputFile& file) {
  const End64 end = read_end(file);
  if (end.disk != 0) file.fail(ErrorKind::kUnsupported, "expected a whole archive, got one part");
  const std::string bytes = file.read(end.directory_offset, end.directory_bytes);
  std::vector<Member> members;
  uint64_t unclaimed = file.size();
  for (Cursor directory{file, bytes}; !directory.rest.empty();) {
    members.push_back(take_member(directory));
    // Members that share their bytes could take memory without bound.
    if (members.back().stored_size > unclaimed) fail_directory(file, "lists more than there is");
    unclaimed -= members.back().stored_size;
  }
  if (const uint64_t count = end.count; members.size() != count) {
    fail_directory(file, cat("should list ", count, " members, but lists ", members.size()));
  }
  return members;
}

struct MemberReader::Inflater {
  Inflater() {
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail(ErrorKind::kMemory, "cannot start zlib");
  }
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
  std::string input;
};

MemberReader::MemberReader(const InputFile& file, const Member& member)
    : file_(file), member_(member) {
  if ((member.flags & kEncryptedFlag) != 0) {
    file.fail(ErrorKind::kUnsupported, "the member ", quote(member.name), " is encrypted");
  }
  if (member.method != kStored && member.method != kDeflated) {
    file.fail(ErrorKind::kUnsupported, "expected the member ", quote(member.name),
              " to be stored or deflated, got compression method ", member.method);
  }
  const auto header = read_record<LocalHeader>(file, member.offset);
  position_ = member.offset + sizeof header;
  if (!is_signed(header, kLocalSignature) ||
      file.read(position_, header.member.name_bytes) != member.name) {
    fail_damaged("is not where the directory says");
  }
  position_ += header.member.name_bytes + header.member.extra_bytes;
  file.check_holds(position_, member.stored_size);
  end_ = position_ + member.stored_size;
  if (member.method == kStored ? member.size != member.stored_size
                               : member.size / kMaxExpansion > member.stored_size) {
    fail_damaged(cat("cannot hold ", member.size, " bytes in ", member.stored_size));
  }
  if (member.method == kDeflated) inflater_ = std::make_unique<Inflater>();
}

MemberReader::~MemberReader() = default;

void MemberReader::read(void* destination, uint64_t bytes) {
  PLAIT_CHECK(bytes <= member_.size - delivered_);
  delivered_ += bytes;
  for (uint64_t done = 0; done < bytes; done += kChunkBytes) {
    unsigned char* chunk = static_cast<unsigned char*>(destination) + done;
    const uint64_t count = std::min(kChunkBytes, bytes - done);
    if (inflater_ != nullptr) {
      inflate(chunk, count);
    } else {
      file_.read(std::exchange(position_, position_ + count), count, chunk);
    }
    crc_ = extend_crc(crc_, chunk, count);
  }
}

void MemberReader::inflate(unsigned char* destination, uint64_t bytes) {
  z_stream& stream = inflater_->stream;
  stream.next_out = destination;
  stream.avail_out = bytes;
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0) {
      inflater_->input = file_.read(position_, std::min(kChunkBytes, end_ - position_));
      position_ += inflater_->input.size();
      stream.next_in = reinterpret_cast<Bytef*>(inflater_->input.data());
      stream.avail_in = inflater_->input.size();
    }
    const int status = ::inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && (status != Z_STREAM_END || stream.avail_out > 0)) {
      fail_damaged(cat("does not inflate: ", stream.msg != nullptr ? stream.msg : "it ends early"));
    }
  }
}

void MemberReader::finish() {
  std::string rest(std::min(kChunkBytes, member_.size - delivered_), '\0');
  while (delivered_ < member_.size) {
    read(rest.data(), std::min<uint64_t>(rest.size(), member_.size - delivered_));
  }
  if (crc_ != member_.crc) fail_damaged("fails its CRC");
}

void MemberReader::fail_damaged(std::string_view problem) const {
  file_.fail(ErrorKind::kValue, "the archive is damaged: the member ", quote(member_.name), " ",
             problem);
}

void Writer::add(std::string_view name, std::initializer_list<std::string_view> parts) {
  PLAIT_CHECK(name.size() <= UINT16_MAX);
  const uint64_t offset = file_.size();
  uint64_t size = 0;
  uint32_t crc = 0;
  for (const std::string_view part : parts) {
    size += part.size();
    crc = extend_crc(crc, part.data(), part.size());
  }
  const bool wide = std::max(size, offset) >= UINT32_MAX;
  const auto narrow = [&](uint64_t value) { return wide ? UINT32_MAX : uint32_t(value); };
  const auto zip64_field = [&](const std::string& values) {
    return wide ? bytes_of(ExtraField{kZip64Field, static_cast<uint16_t>(values.size())}) + values
                : "";
  };
  const auto describe = [&](const std::string& extra) {
    return Description{.version_needed = wide ? kZip64Version : kPlainVersion,
                       .flags = kUtf8Flag,
                       .method = kStored,
                       .date = kFirstOf1980,
                       .crc = crc,
                       .stored_size = narrow(size),
                       .size = narrow(size),
                       .name_bytes = static_cast<uint16_t>(name.size()),
                       .extra_bytes = static_cast<uint16_t>(extra.size())};
  };

  const std::string local = zip64_field(bytes_of(size) + bytes_of(size));
  file_.write(cat(bytes_of(LocalHeader{.member = describe(local)}, kLocalSignature), name, local));
  for (const std::string_view part : parts) file_.write(part);

  const std::string central = zip64_field(bytes_of(size) + bytes_of(size) + bytes_of(offset));
  const CentralHeader header{.made_by = kMadeOnUnix | kZip64Version,
                             .member = describe(central),
                             .external_attributes = kRegularFileMode,
                             .offset = narrow(offset)};
  directory_ += cat(bytes_of(header, kCentralSignature), name, central);
  ++count_;
}

void Writer::finish() {
  const uint64_t offset = file_.size();
  file_.write(directory_);
  if (count_ >= UINT16_MAX || file_.size() >= UINT32_MAX) {
    const Locator locator{.offset = file_.size(), .disks = 1};
    const End64 end{.rest_bytes = sizeof(End64) - offsetof(End64, made_by),
                    .made_by = kMadeOnUnix | kZip64Version,
                    .version_needed = kZip64Version,
                    .count_on_disk = count_,
                    .count = count_,
                    .directory_bytes = directory_.size(),
                    .directory_offset = offset};
    file_.write(bytes_of(end, kEnd64Signature) + bytes_of(locator, kLocatorSignature));
  }
  const uint16_t count = std::min<uint64_t>(count_, UINT16_MAX);
  const auto narrow = [](uint64_t value) -> uint32_t {
    return std::min<uint64_t>(value, UINT32_MAX);
  };
  const End end{.count_on_disk = count,
                .count = count,
                .directory_bytes = narrow(directory_.size()),
                .directory_offset = narrow(offset)};
  file_.write(bytes_of(end, kEndSignature));
}

}  // namespace plait::zip
