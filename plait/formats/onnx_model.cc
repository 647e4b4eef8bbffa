#include "plait/formats/onnx_model.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "plait/core/error.h"
#include "plait/formats/onnx.h"
#include "plait/formats/onnx_messages.pb.h"
#include "plait/formats/onnx_wire.h"
#include "plait/graph/inference.h"

namespace plait {
namespace onnx {
namespace {

namespace wire = plait_onnx;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

constexpr int64_t kNewestIrVersion = 14;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
  int packed_bits = 0;  // Of an integer, whose dtype is no constant.
};

// Indexed by ONNX's code.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"undefined", {}},
    {"float32", DType::kFloat32},
    {"uint8", DType::kUInt8},
    {"int8", DType::kInt8},
    {"uint16", DType::kUInt16},
    {"int16", DType::kInt16},
    {"int32", DType::kInt32},
    {"int64", DType::kInt64},
    {"string", {}},
    {"bool", DType::kBool},
    {"float16", DType::kFloat16},
    {"float64", DType::kFloat64},
    {"uint32", DType::kUInt32},
    {"uint64", DType::kUInt64},
    {"complex64", {}},
    {"complex128", {}},
    {"bfloat16", DType::kBFloat16},
    {"float8e4m3fn", DType::kFloat8E4M3Fn},
    {"float8e4m3fnuz", DType::kFloat8E4M3Fnuz},
    {"float8e5m2", DType::kFloat8E5M2},
    {"float8e5m2fnuz", DType::kFloat8E5M2Fnuz},
    {"uint4", {}, 4},
    {"int4", {}, 4},
    {"float4e2m1", DType::kFloat4E2M1Fn},
    {"float8e8m0", DType::kFloat8E8M0Fnu},
    {"uint2", {}, 2},
    {"int2", {}, 2},
    {"float6e2m3", {}},
    {"float6e3m2", {}},
});

// The parser says only that it failed. The outermost fields tell whether the file was cut short.
[[noreturn]] void fail_parse(std::string_view bytes, std::string_view what = "model") {
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::optional<uint64_t> tag = take_varint(rest), value = take_varint(rest);
    if (!tag || !value) {
      if (rest.empty()) fail(ErrorKind::kValue, "the ONNX ", what, " is truncated within a field");
      break;
    }
    if ((*tag & kFieldKindMask) == kVarintField) continue;
    if ((*tag & kFieldKindMask) != kSizedField || *value > INT_MAX) break;
    if (*value > rest.size()) {
      fail(ErrorKind::kValue, "the ONNX ", what, " is truncated: expected at least ",
           bytes.size() - rest.size() + *value, " bytes, got ", bytes.size());
    }
    rest.remove_prefix(*value);
  }
  fail(ErrorKind::kValue, "the ONNX ", what,
       " is damaged: it is not a valid Protocol Buffers message");
}

// A tensor on a buffer that is taken out of the message, so that weights are not copied again.
template <typename Buffer>
Tensor adopt(Buffer buffer, const TensorType& type) {
  const auto owner = std::make_shared<Buffer>(std::move(buffer));
  const void* data = owner->data();
  const auto bytes = static_cast<size_t>(type.nbytes().value());
  if (bytes == 0) return Tensor::empty(type);
  return Tensor::from_storage(Storage::borrow(const_cast<void*>(data), bytes, owner), type)
      .contiguous();
}

// A field holds narrower dtypes one element to an entry, and 16-bit floats as their bits.
template <typename T>
Tensor read_field(google::protobuf::RepeatedField<T>& field, const TensorType& type,
                  std::string_view what) {
  const int64_t count = type.shape.numel();
  if (field.size() != count) {
    fail(ErrorKind::kValue, what, " is ", type, ": expected ", count, " elements of data, got ",
         field.size());
  }
  const int width = type.dtype.bytes();
  if (width == sizeof(T)) return adopt(std::move(field), type);
  Tensor result = Tensor::empty(type);
  std::byte* element = result.raw_data();
  for (const T value : field) {
    const T stored = type.dtype.is_bool() ? static_cast<T>(value != 0) : value;
    std::memcpy(element, &stored, width);
    element += width;
  }
  return result;
}

Tensor read_elements(wire::Tensor& message, const TensorType& type, const std::string& path,
                     std::string_view what) {
  if (message.has_segment()) fail(ErrorKind::kUnsupported, what, " is stored in segments");
  if (message.data_location() != 0) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : message.external_data()) entries[entry.key()] = entry.value();
    return read_external(entries, type, path, what);
  }
  if (message.has_raw_data()) {
    if (type.nbytes() != message.raw_data().size()) {
      fail(ErrorKind::kValue, what, " is ", type, ": expected ", type.nbytes(),
           " bytes of data, got ", message.raw_data().size());
    }
    return adopt(std::move(*message.mutable_raw_data()), type);
  }
  const DType dtype = type.dtype;
  if (dtype == DType::kFloat32) return read_field(*message.mutable_float_data(), type, what);
  if (dtype == DType::kFloat64) return read_field(*message.mutable_double_data(), type, what);
  if (dtype == DType::kInt64) return read_field(*message.mutable_int64_data(), type, what);
  if (dtype == DType::kUInt32 || dtype == DType::kUInt64) {
    return read_field(*message.mutable_uint64_data(), type, what);
  }
  return read_field(*message.mutable_int32_data(), type, what);
}

Tensor read_tensor(wire::Tensor& message, const std::string& path, std::string_view what) {
  const TensorType type{dtype_of(message.data_type(), what),
                        Shape(message.dims().begin(), message.dims().end())};
  check_type(type, what);
  if (!type.dtype.shares_words()) return read_elements(message, type, path, what);
  // ONNX fills bytes from the low end too, but its last byte need not end a word.
  const int per_byte = 8 / type.dtype.bits();
  const int64_t count = (type.shape.numel().value() + per_byte - 1) / per_byte;
  const Tensor bytes =
      read_elements(message, {DType::kUInt8, {count}}, path, cat(what, " (", type, ") in bytes"));
  if (count == type.nbytes() && reinterpret_cast<uintptr_t>(bytes.raw_data()) % 4 == 0)
    return Tensor::from_storage(bytes.storage(), type, bytes.raw_data() - bytes.storage()->data());
  Tensor result = Tensor::empty(type);
  std::copy_n(bytes.raw_data(), count, result.raw_data());
  return result;
}

TensorReader reader_of(wire::Tensor& message, const std::string& path, std::string what) {
  return [message = std::make_shared<wire::Tensor>(std::move(message)), path,
          what = std::move(what)] { return read_tensor(*message, path, what); };
}

AttributeValue read_attribute(wire::Attribute& message, const std::string& path) {
  enum : uint8_t { kFloat = 1, kInt = 2, kString = 3, kTensor = 4, kFloats = 6, kInts = 7 };
  switch (message.type()) {
    case kFloat:
      return double{message.f()};
    case kInt:
      return int64_t{message.i()};
    case kString:
      return message.s();
    case kTensor:
      return reader_of(*message.mutable_t(), path, cat("attribute ", quote(message.name())));
    case kFloats:
      return std::vector<float>(message.floats().begin(), message.floats().end());
    case kInts:
      return Ints(std::vector<int64_t>(message.ints().begin(), message.ints().end()));
    default:
      return {};
  }
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

Operation read_operation(wire::Node& message, size_t position, const std::string& path) {
  Operation operation{
      .type = message.op_type(),
      .domain = is_default_domain(message.domain()) ? "" : message.domain(),
      .label = message.name().empty() ? cat("#", position) : quote(message.name()),
      .inputs = {message.input().begin(), message.input().end()},
      .outputs = {message.output().begin(), message.output().end()},
  };
  for (wire::Attribute& attribute : *message.mutable_attribute()) {
    if (!operation.attributes.emplace(attribute.name(), read_attribute(attribute, path)).second) {
      fail(ErrorKind::kValue, "node ", operation.label, " has attribute ", quote(attribute.name()),
           " twice");
    }
  }
  return operation;
}

std::optional<Dim> read_extent(const wire::ValueInfo::Dimension& message) {
  // Exporters also write -1, "?" and "None" for an extent that they do not know.
  if (message.has_dim_value() && message.dim_value() >= 0) return Dim(message.dim_value());
  const std::string& name = message.dim_param();
  if (name.empty() || name == "?" || name == "None") return std::nullopt;
  return Dim(name);
}

Declaration read_declaration(const wire::ValueInfo& message) {
  const wire::ValueInfo::TensorType& type = message.type().tensor_type();
  Declaration declaration{.name = message.name(), .element_type = type.elem_type()};
  if (type.has_shape()) {
    auto& shape = declaration.shape.emplace();
    for (const auto& dimension : type.shape().dim()) shape.push_back(read_extent(dimension));
  }
  return declaration;
}

// `head` is the start of a model of `size` bytes.
void check_outside(std::string_view head, uint64_t size) {
  if (!looks_like_onnx(head)) {
    fail(ErrorKind::kValue, "expected an ONNX model, got ",
         head.empty() ? "no data" : cat("data that starts with ", quote(head.substr(0, 16))));
  }
  if (size > INT_MAX) {
    fail(ErrorKind::kValue,
         "an ONNX model holds at most 2 GiB, beside its external data, but this ", "has ",
         format_bytes(static_cast<int64_t>(size)));
  }
}

class FileStream : public google::protobuf::io::CopyingInputStream {
 public:
  explicit FileStream(const InputFile& file) : file_(file) {}

  // No exception may pass through the parser. Reading the file again tells what was wrong.
  int Read(void* buffer, int size) override {  // NOLINT(readability-identifier-naming)
    const uint64_t bytes = std::min<uint64_t>(size, file_.size() - offset_);
    try {
      file_.read(offset_, bytes, buffer);
    } catch (const Error&) {
      return -1;
    }
    offset_ += bytes;
    return static_cast<int>(bytes);
  }

 private:
  const InputFile& file_;
  uint64_t offset_ = 0;
};

Model read_message(wire::Model& message, const std::string& path) {
  if (message.ir_version() > kNewestIrVersion) {
    fail(ErrorKind::kUnsupported, "the model has ONNX IR version ", message.ir_version(),
         ", but the newest that Plait reads is ", kNewestIrVersion);
  }
  if (!message.has_graph() || message.opset_import().empty()) {
    fail(ErrorKind::kValue, "the ONNX model has no ", message.has_graph() ? "opset" : "graph",
         "; it may be truncated");
  }
  wire::Graph& graph = *message.mutable_graph();
  if (!graph.sparse_initializer().empty()) {
    fail(ErrorKind::kUnsupported, "sparse initializers are not supported");
  }
  Model model;
  for (const auto& opset : message.opset_import()) {
    if (is_default_domain(opset.domain())) model.opset = opset.version();
  }
  for (wire::Node& node : *graph.mutable_node()) {
    model.operations.push_back(read_operation(node, model.operations.size(), path));
  }
  for (const auto& input : graph.input()) model.inputs.push_back(read_declaration(input));
  for (const auto& output : graph.output()) model.outputs.push_back(read_declaration(output));
  for (wire::Tensor& tensor : *graph.mutable_initializer()) {
    const std::string name = tensor.name();
    const std::string what = cat("initializer ", quote(name));
    if (!model.initializers.emplace(name, reader_of(tensor, path, what)).second) {
      fail(ErrorKind::kValue, what, " is defined twice");
    }
  }
  return model;
}

}  // namespace

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

OnnxTensor read_lone_tensor(std::string_view bytes, const std::string& path) {
  if (bytes.size() > INT_MAX) fail(ErrorKind::kValue, "an ONNX tensor holds at most 2 GiB");
  wire::Tensor message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    fail_parse(bytes, "tensor");
  return {message.name(), read_tensor(message, path, "the ONNX tensor")};
}

DType dtype_of(int64_t element_type, std::string_view what) {
  if (element_type <= 0 || element_type >= std::ssize(kElementTypes)) {
    fail(ErrorKind::kValue, what, " has the unknown element type ", element_type);
  }
  const ElementType& entry = kElementTypes[element_type];
  if (entry.packed_bits > 0) return qint(entry.packed_bits, !entry.name.starts_with('u'));
  if (!entry.dtype) {
    fail(ErrorKind::kUnsupported, what, " has the unsupported element type ", entry.name);
  }
  return *entry.dtype;
}

Model read_model(std::string_view bytes, const std::string& path) {
  check_outside(bytes, bytes.size());
  wire::Model message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) fail_parse(bytes);
  return read_message(message, path);
}

Model read_model(const InputFile& file) {
  constexpr int kHeadBytes = 64, kBlockBytes = 1 << 17;
  check_outside(file.head(kHeadBytes), file.size());
  FileStream source(file);
  google::protobuf::io::CopyingInputStreamAdaptor stream(&source, kBlockBytes);
  wire::Model message;
  if (!message.ParseFromBoundedZeroCopyStream(&stream, static_cast<int>(file.size())))
    fail_parse(file.read(0, file.size()));
  return read_message(message, file.path());
}

}  // namespace onnx

// Writers put fields in order, so a model opens with its small IR version and a later field's tag.
bool looks_like_onnx(std::string_view bytes) {
  constexpr uint64_t kIrVersionTag = 1 << 3, kModelVersionTag = 5 << 3, kLastField = 63;
  if (onnx::take_varint(bytes) != kIrVersionTag) return false;
  const std::optional<uint64_t> version = onnx::take_varint(bytes);
  if (!version || *version == 0 || *version > 1000) return false;
  if (bytes.empty()) return true;
  const uint64_t tag = onnx::take_varint(bytes).value_or(0);
  return tag == kModelVersionTag || ((tag & onnx::kFieldKindMask) == onnx::kSizedField &&
                                     tag >> 3 > 1 && tag >> 3 <= kLastField);
}

}  // namespace plait
