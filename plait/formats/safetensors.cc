#include "plait/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "plait/formats/content.h"
#include "plait/formats/io.h"
#include "plait/formats/json_reader.h"
#include "plait/formats/unpacked.h"
#include "plait/graph/inference.h"

namespace plait {
namespace {

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

constexpr auto kDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", DType::kBool},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"U8", DType::kUInt8},
    {"U16", DType::kUInt16},
    {"U32", DType::kUInt32},
    {"U64", DType::kUInt64},
    {"F16", DType::kFloat16},
    {"BF16", DType::kBFloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
    {"F8_E4M3", DType::kFloat8E4M3Fn},
    {"F8_E4M3FNUZ", DType::kFloat8E4M3Fnuz},
    {"F8_E5M2", DType::kFloat8E5M2},
    {"F8_E5M2FNUZ", DType::kFloat8E5M2Fnuz},
    {"F8_E8M0", DType::kFloat8E8M0Fnu},
    {"F4", DType::kFloat4E2M1Fn},
});

struct Entry {
  std::string name;
  TensorType type;
  int64_t begin = 0, end = 0;  // From the end of the header.
};

DType dtype_named(const std::string& name, std::string_view what) {
  for (const auto& [spelling, dtype] : kDTypes) {
    if (spelling == name) return dtype;
  }
  fail(ErrorKind::kUnsupported, what, " has the unsupported dtype ", quote(name));
}

Entry read_entry(JsonReader& json, const std::string& name) {
  std::optional<std::string> dtype;
  std::optional<Ints> shape, offsets;
  json.read_object([&](const std::string& key) {
    if (key == "dtype") {
      dtype = json.read_string();
    } else if (key == "shape" || key == "data_offsets") {
      Ints& counts = (key == "shape" ? shape : offsets).emplace();
      json.read_array([&] { counts.push_back(json.read_count()); });
    } else {
      json.skip_value();
    }
  });
  const std::string what = cat("tensor ", quote(name));
  if (!dtype || !shape || !offsets || offsets->size() != 2)
    fail(ErrorKind::kValue, what, " needs a dtype, a shape and two data_offsets");
  Entry entry{name, {dtype_named(*dtype, what), Shape(*shape)}, offsets->front(), offsets->back()};
  check_type(entry.type, what);
  const int64_t bits = entry.type.shape.numel().value() * entry.type.dtype.bits();
  if (bits % 8 != 0)
    fail(ErrorKind::kValue, what, " is ", entry.type, ", which fills no whole number of bytes");
  if (entry.end - entry.begin != bits / 8) {
    fail(ErrorKind::kValue, what, " is ", entry.type, ": expected ", bits / 8,
         " bytes of data, but its offsets are ", *offsets);
  }
  return entry;
}

// In the order of their bytes, which must leave no gap and fill `data_bytes`.
std::vector<Entry> read_entries(std::string_view header, uint64_t data_bytes) {
  std::vector<Entry> entries;
  std::unordered_set<std::string> names;
  JsonReader json(header, "the safetensors header");
  json.read_object([&](const std::string& name) {
    if (name == "__metadata__") return json.skip_value();
    if (!names.insert(name).second) fail(ErrorKind::kValue, "two tensors are named ", quote(name));
    entries.push_back(read_entry(json, name));
  });
  json.expect_end();

  std::ranges::stable_sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t reached = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != reached) {
      fail(ErrorKind::kValue, "tensor ", quote(entry.name),
           entry.begin < reached ? " overlaps another" : " follows a gap",
           ": expected it at offset ", reached, ", got ", entry.begin);
    }
    reached = entry.end;
  }
  if (std::cmp_not_equal(reached, data_bytes)) {
    fail(ErrorKind::kValue,
         std::cmp_greater(reached, data_bytes) ? "the file is truncated" : "the file is too long",
         ": expected ", reached, " bytes of data, got ", data_bytes);
  }
  return entries;
}

}  // namespace

NamedTensors load_safetensors(const std::string& path, const ExpectedDTypes& expected) {
  return load_safetensors(InputFile(path), expected);
}

NamedTensors load_safetensors(const InputFile& file, const ExpectedDTypes& expected) {
  if (content_of(file) != Content::kSafetensors) fail_content(file, "a safetensors file");
  uint64_t length = 0;
  file.read(0, sizeof length, &length);
  if (length > kMaxHeaderBytes) {
    file.fail(ErrorKind::kValue, "expected a safetensors header of at most ", kMaxHeaderBytes,
              " bytes, got ", length);
  }
  const uint64_t start = sizeof length + length;
  if (start > file.size()) {
    file.fail(ErrorKind::kValue, "the file is truncated: expected ", length,
              " bytes of header, got ", file.size() - sizeof length);
  }
  const auto with_path = [&](const auto& action) {
    try {
      return action();
    } catch (const Error& error) {
      file.fail(error.kind(), error.what());
    }
  };
  const std::string header = file.read(sizeof length, length);
  NamedTensors tensors;
  for (const Entry& entry : with_path([&] { return read_entries(header, file.size() - start); })) {
    // Codes fill bytes from the low end, as they fill Plait's words, which may reach further.
    const int64_t bytes = entry.end - entry.begin, padded = entry.type.nbytes().value();
    const std::shared_ptr<Storage> storage = file.allocate(padded);
    file.read(start + entry.begin, bytes, storage->data());
    std::fill(storage->data() + bytes, storage->data() + padded, std::byte());
    const Tensor stored = Tensor::from_storage(storage, entry.type);
    const std::optional<DType> wanted = expected ? expected(entry.name) : std::nullopt;
    const auto pack = [&] {
      return pack_if_expected(stored, wanted, "tensor " + quote(entry.name));
    };
    tensors.emplace_back(entry.name, with_path(pack));
  }
  return tensors;
}

}  // namespace plait
