// What onnx_model.cc, the one file that sees Protocol Buffers, does for the reader of lone tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "plait/formats/onnx_tensor.h"

namespace plait::onnx {

// The low bits of a field's tag. Every field of a model is an integer or has a length.
inline constexpr uint64_t kVarintField = 0, kSizedField = 2, kFieldKindMask = 7;

// Takes one variable-length integer off the front of `bytes`.
std::optional<uint64_t> take_varint(std::string_view& bytes);

// External data is looked for in the folder of `path`.
OnnxTensor read_lone_tensor(std::string_view bytes, const std::string& path);

}  // namespace plait::onnx
