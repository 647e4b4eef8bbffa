#include "plait/formats/onnx_tensor.h"

#include "plait/formats/content.h"
#include "plait/formats/io.h"
#include "plait/formats/onnx_wire.h"

namespace plait {

OnnxTensor load_onnx_tensor(const std::string& path) { return load_onnx_tensor(InputFile(path)); }

OnnxTensor load_onnx_tensor(const InputFile& file) {
  if (content_of(file) != Content::kOnnxTensor) fail_content(file, "an ONNX tensor");
  const std::string bytes = file.read(0, file.size());
  try {
    return onnx::read_lone_tensor(bytes, file.path());
  } catch (const Error& error) {
    file.fail(error.kind(), error.what());
  }
}

// Writers put fields in order, so a tensor opens with its extents, which some pack into one field,
// and then its small element type.
bool looks_like_onnx_tensor(std::string_view bytes) {
  constexpr uint64_t kExtentTag = 1 << 3, kPackedExtentsTag = kExtentTag | onnx::kSizedField;
  constexpr uint64_t kTypeTag = 2 << 3, kLastType = 63, kLastField = 31;
  std::optional<uint64_t> tag = onnx::take_varint(bytes);
  for (; tag == kExtentTag || tag == kPackedExtentsTag; tag = onnx::take_varint(bytes)) {
    const std::optional<uint64_t> value = onnx::take_varint(bytes);
    if (!value || (tag == kPackedExtentsTag && *value > bytes.size())) return false;
    if (tag == kPackedExtentsTag) bytes.remove_prefix(*value);
  }
  const uint64_t type = onnx::take_varint(bytes).value_or(0);
  if (tag != kTypeTag || type == 0 || type > kLastType) return false;
  if (bytes.empty()) return true;
  const uint64_t field = onnx::take_varint(bytes).value_or(0) >> 3;
  return field > 2 && field <= kLastField;
}

}  // namespace plait
