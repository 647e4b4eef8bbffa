#include "plait/formats/numpy.h"

#include <utf8_validity.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <unordered_set>
#include <utility>

#include "plait/formats/content.h"
#include "plait/formats/io.h"
#include "plait/formats/npy_header.h"
#include "plait/formats/unpacked.h"
#include "plait/formats/zip.h"

namespace plait {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
constexpr size_t kHeaderBoundary = 64;
// Far more than any array without named fields needs.
constexpr uint32_t kMaxHeaderBytes = 1 << 20;

// The bytes of one `.npy`, in order, from a file or from a member of an archive.
struct Source {
  template <typename... Parts>
  [[noreturn]] void fail(ErrorKind kind, const Parts&... parts) const {
    file.fail(kind, member.empty() ? "" : cat("the member ", quote(member), ": "), parts...);
  }

  // Comes before any allocation for the bytes.
  void claim(uint64_t bytes, std::string_view what) {
    if (bytes > left) {
      fail(ErrorKind::kValue, "the file is truncated: expected ", bytes, " bytes of ", what,
           ", got ", left);
    }
    left -= bytes;
  }

  std::string take_header(uint64_t bytes) {
    claim(bytes, "header");
    std::string result(bytes, '\0');
    read(result.data(), bytes);
    return result;
  }

  const InputFile& file;
  std::string_view member;
  uint64_t left;
  std::function<void(void* destination, uint64_t bytes)> read;
};

NpyHeader read_header(Source& source, std::optional<DType> expected) {
  if (const std::string magic = source.take_header(kMagic.size()); magic != kMagic) {
    source.fail(ErrorKind::kValue, "expected a .npy file, got one that starts with ", quote(magic));
  }
  const std::string version = source.take_header(2);
  const int major = static_cast<uint8_t>(version[0]), minor = static_cast<uint8_t>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    source.fail(ErrorKind::kUnsupported,
                "expected version 1.0, 2.0 or 3.0 of the .npy format, got ", major, ".", minor);
  }
  const std::string field = source.take_header(major == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  if (length > kMaxHeaderBytes) {
    source.fail(ErrorKind::kValue, "expected a header of at most ", format_bytes(kMaxHeaderBytes),
                ", got ", format_bytes(length));
  }
  const std::string dictionary = source.take_header(length);
  try {
    return parse_npy_header(dictionary, expected);
  } catch (const Error& error) {
    source.fail(error.kind(), error.what());
  }
}

Tensor read_elements(Source& source, const NpyHeader& header) {
  const auto& [type, big_endian, fortran_order] = header;
  const int64_t bytes = type.nbytes().value();
  source.claim(bytes, cat("data for ", type));
  const std::shared_ptr<Storage> storage = source.file.allocate(bytes);
  source.read(storage->data(), bytes);
  if (big_endian) {
    const int width = type.dtype.bytes();
    for (std::byte* at = storage->data(); at != storage->data() + bytes; at += width) {
      std::reverse(at, at + width);
    }
  }
  if (!fortran_order || bytes == 0) return Tensor::from_storage(storage, type);
  Ints strides = Shape(type.shape.rbegin(), type.shape.rend()).strides().sizes();
  std::ranges::reverse(strides);
  return Tensor::from_storage(storage, type, 0, strides).contiguous();
}

Tensor read_array(Source source, std::optional<DType> expected) {
  NpyHeader header = read_header(source, expected);
  const DType dtype = header.type.dtype;
  if (dtype.is_packed()) {
    header.type.dtype = dtype.code();
    return tensor_from_codes(read_elements(source, header), dtype);
  }
  const Tensor array = read_elements(source, header);
  try {
    return pack_if_expected(array, expected, "the array");
  } catch (const Error& error) {
    source.fail(error.kind(), error.what());
  }
}

Tensor read_npy(const InputFile& file, std::optional<DType> expected) {
  uint64_t position = 0;
  const auto read = [&](void* destination, uint64_t bytes) {
    file.read(std::exchange(position, position + bytes), bytes, destination);
  };
  return read_array({file, "", file.size(), read}, expected);
}

NamedTensors read_npz(const InputFile& file, const ExpectedDTypes& expected) {
  NamedTensors tensors;
  std::unordered_set<std::string> names;
  for (const zip::Member& member : zip::list_members(file)) {
    zip::MemberReader reader(file, member);
    // Folders, and the notes that macOS adds when it zips files.
    if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
    std::string name = member.name;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    if (!names.insert(name).second) {
      file.fail(ErrorKind::kValue, "the archive has two arrays named ", quote(name));
    }
    tensors.emplace_back(name, read_array({file, member.name, member.size,
                                           std::bind_front(&zip::MemberReader::read, &reader)},
                                          expected ? expected(name) : std::nullopt));
    reader.finish();
  }
  return tensors;
}

// A tensor as the two parts of a `.npy`.
class Image {
 public:
  explicit Image(const Tensor& tensor)
      : tensor_((tensor.device() == "cpu" ? tensor : tensor.to("cpu")).contiguous()) {
    if (tensor.dtype().is_packed()) tensor_ = tensor_.convert(tensor.dtype().arithmetic());
  }

  std::string header() const {
    std::string result = cat(kMagic, '\1', '\0', "??", print_npy_header(tensor_.type()));
    result.append(kHeaderBoundary - 1 - result.size() % kHeaderBoundary, ' ') += '\n';
    const size_t field = kMagic.size() + 2;
    const uint16_t length = result.size() - field - sizeof length;
    std::memcpy(result.data() + field, &length, sizeof length);
    return result;
  }

  std::string_view data() const {
    return {reinterpret_cast<const char*>(tensor_.raw_data()),
            static_cast<size_t>(tensor_.nbytes().value())};
  }

 private:
  Tensor tensor_;
};

void check_member_names(const NamedTensors& tensors, const std::string& path) {
  std::unordered_set<std::string_view> names;
  for (const auto& [name, tensor] : tensors) {
    if (name.size() + kSuffix.size() > UINT16_MAX || name.find('\0') != std::string::npos ||
        !utf8_range::IsStructurallyValid(name)) {
      fail(ErrorKind::kValue, path, ": expected a name in UTF-8, with no NUL and of at most ",
           UINT16_MAX - kSuffix.size(), " bytes, got ", quote(name.substr(0, 80)));
    }
    if (!names.insert(name).second) {
      fail(ErrorKind::kValue, path, ": two arrays are named ", quote(name));
    }
  }
}

}  // namespace

Tensor load_npy(const std::string& path, std::optional<DType> expected) {
  const InputFile file(path);
  if (content_of(file) != Content::kNpy) fail_content(file, "a .npy file");
  return read_npy(file, expected);
}

NamedTensors load_npz(const std::string& path, const ExpectedDTypes& expected) {
  const InputFile file(path);
  if (content_of(file) != Content::kZip) fail_content(file, "a .npz file");
  return read_npz(file, expected);
}

std::variant<Tensor, NamedTensors> load_numpy(const std::string& path,
                                              const ExpectedDTypes& expected) {
  return load_numpy(InputFile(path), expected);
}

std::variant<Tensor, NamedTensors> load_numpy(const InputFile& file,
                                              const ExpectedDTypes& expected) {
  const Content content = content_of(file);
  if (content == Content::kNpy) return read_npy(file, expected ? expected("") : std::nullopt);
  if (content == Content::kZip) return read_npz(file, expected);
  fail_content(file, "a .npy or .npz file");
}

void save_npy(const Tensor& tensor, const std::string& path) {
  const Image image(tensor);
  OutputFile file(path);
  file.write(image.header());
  file.write(image.data());
  file.commit();
}

void save_npz(const NamedTensors& tensors, const std::string& path) {
  check_member_names(tensors, path);
  OutputFile file(path);
  zip::Writer archive(file);
  for (const auto& [name, tensor] : tensors) {
    const Image image(tensor);
    archive.add(cat(name, kSuffix), {image.header(), image.data()});
  }
  archive.finish();
  file.commit();
}

}  // namespace plait
