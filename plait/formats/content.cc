#include "plait/formats/content.h"

#include <algorithm>
#include <string>

#include "plait/formats/container.h"
#include "plait/formats/onnx.h"
#include "plait/formats/onnx_tensor.h"

namespace plait {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kHeadBytes = uint64_t{64} << 10;

struct Signature {
  size_t offset;
  std::string_view bytes, description;
};

constexpr std::string_view kWideText = "text in UTF-16 (save it as UTF-8)";

constexpr Signature kForeignSignatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer (fetch the real file with `git lfs pull`)"},
    {0, "\xFF\xFE", kWideText},
    {0, "\xFE\xFF", kWideText},
    {0, "\x1F\x8B", "a gzip file (decompress it first)"},
    {0, "\x28\xB5\x2F\xFD", "a Zstandard file (decompress it first)"},
    {0, "\xFD\x37zXZ\0"sv, "an xz file (decompress it first)"},
    {257, "ustar", "a tar archive (unpack it first)"},
    {0, "GGUF", "a GGUF model"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "a model in ONNX Runtime's own format"},
    {0, "\x89HDF", "an HDF5 file"},
    {0, "\x80\x02", "a Python pickle"},
    {0, "\x80\x03", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "\x80\x05", "a Python pickle"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xFF\xD8\xFF", "a JPEG image"},
    {0, "<!DOCTYPE html", "a web page"},
    {0, "<!doctype html", "a web page"},
    {0, "<html", "a web page"},
};

const Signature* find_foreign(std::string_view head) {
  for (const Signature& signature : kForeignSignatures) {
    if (head.substr(std::min(signature.offset, head.size())).starts_with(signature.bytes)) {
      return &signature;
    }
  }
  return nullptr;
}

bool opens_with(std::string_view head, std::string_view signature) {
  return head.starts_with(signature) || signature.starts_with(head);
}

// Without a byte order mark, blanks and comments before it.
std::string_view first_word_on(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with('#')) return text;
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
  }
}

std::string describe(const InputFile& file) {
  switch (content_of(file)) {
    case Content::kPlait:
      return "a .plait file";
    case Content::kText:
      return "a graph in the text form";
    case Content::kOnnx:
      return "an ONNX model";
    case Content::kNpy:
      return "a .npy file, which holds one array";
    case Content::kZip:
      return "a zip archive, such as a .npz file or a PyTorch checkpoint";
    case Content::kSafetensors:
      return "a safetensors file, which holds weights but no graph";
    case Content::kOnnxTensor:
      return "an ONNX tensor, which holds one array";
    case Content::kOther:
      break;
  }
  const std::string head = file.head(kHeadBytes);
  if (head.empty()) return "an empty file";
  if (const Signature* signature = find_foreign(head)) return std::string(signature->description);
  const std::string_view start = first_word_on(head);
  if (start.empty()) return "a file of nothing but blanks and comments";
  return cat("a file that starts with ", quote(start.substr(0, 24)));
}

}  // namespace

Content content_of(const InputFile& file) {
  const std::string head = file.head(kHeadBytes);
  if (head.empty()) return Content::kOther;
  // The magic's other bytes are those that a transfer in text mode changes.
  if (opens_with(head, container::kMagic) || head.substr(1, 5) == container::kMagic.substr(1, 5)) {
    return Content::kPlait;
  }
  if (opens_with(head, "\x93NUMPY")) return Content::kNpy;
  if (opens_with(head, "PK\x03\x04") || opens_with(head, "PK\x05\x06")) return Content::kZip;
  // The length of its header comes first, and may look like the start of anything else.
  constexpr uint8_t kMostInFourthByte = 100'000'000 >> 24;
  if (head.size() > 8 && static_cast<uint8_t>(head[3]) <= kMostInFourthByte &&
      head.substr(4, 5) == "\0\0\0\0{"sv) {
    return Content::kSafetensors;
  }
  const std::string_view word = first_word_on(head);
  const bool all_comments_so_far = word.size() < "subgraph"sv.size() && file.size() > head.size();
  if (word.starts_with("graph") || word.starts_with("subgraph") || word.starts_with("kernel") ||
      word.starts_with("plait") || all_comments_so_far) {
    return Content::kText;
  }
  if (find_foreign(head) != nullptr) return Content::kOther;
  if (looks_like_onnx(head)) return Content::kOnnx;
  return looks_like_onnx_tensor(head) ? Content::kOnnxTensor : Content::kOther;
}

void fail_content(const InputFile& file, std::string_view expected) {
  file.fail(ErrorKind::kValue, "expected ", expected, ", got ", describe(file));
}

}  // namespace plait
