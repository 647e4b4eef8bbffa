#include "plait/formats/tensor_files.h"

#include <cctype>
#include <optional>
#include <utility>

#include "plait/formats/content.h"
#include "plait/formats/io.h"
#include "plait/formats/onnx_tensor.h"
#include "plait/formats/safetensors.h"
#include "plait/formats/unpacked.h"
#include "plait/graph/text_literals.h"

namespace plait {
namespace {

TensorFile read_onnx_tensor(const InputFile& file, const ExpectedDTypes& expected) {
  auto [name, tensor] = load_onnx_tensor(file);
  const std::optional<DType> wanted = expected ? expected(name) : std::nullopt;
  return {false, {{name, pack_if_expected(tensor, wanted, file.path() + ": the tensor")}}};
}

// The first list at each depth fixes that extent, and the first number or empty list the rank.
class NestedLists {
 public:
  NestedLists(text::Lexer& lexer, DType dtype) : lexer_(lexer), dtype_(dtype) {}

  Tensor read() {
    read_at(0);
    if (lexer_.peek().kind != text::Token::Kind::kEnd)
      lexer_.fail_expected("nothing more (a list needs brackets, as in [1, 2])");
    const Tensor codes = Tensor::empty({dtype_.code(), Shape(extents_)});
    for (size_t i = 0; i < numbers_.size(); ++i)
      numbers_[i].store(dtype_, codes.raw_data() + i * dtype_.bytes());
    return tensor_from_codes(codes, dtype_);
  }

 private:
  void read_at(size_t depth) {
    const text::Token first = lexer_.peek();
    const bool is_list = first.is("[");
    if (rank_ && is_list != (depth < *rank_)) {
      lexer_.fail(first, ErrorKind::kValue, "the lists are ragged: expected ",
                  is_list ? "a number, got a list" : "a list, got a number");
    }
    if (!is_list) {
      rank_ = depth;
      return numbers_.push_back(text::read_number(lexer_, dtype_));
    }
    if (depth == kMaxRank)
      lexer_.fail(first, ErrorKind::kValue, "expected at most ", kMaxRank, " axes");
    if (depth == extents_.size()) extents_.push_back(-1);
    int64_t count = 0;
    lexer_.list("[", "]", "a list", [&] {
      read_at(depth + 1);
      ++count;
    });
    if (!rank_) rank_ = depth + 1;
    if (extents_[depth] < 0) extents_[depth] = count;
    if (count != extents_[depth]) {
      lexer_.fail(first, ErrorKind::kValue, "the lists are ragged: expected a length of ",
                  extents_[depth], ", got ", count);
    }
  }

  text::Lexer& lexer_;
  DType dtype_;
  std::optional<size_t> rank_;
  std::vector<int64_t> extents_;
  std::vector<Scalar> numbers_;
};

}  // namespace

TensorFile load_tensors(const std::string& path, const ExpectedDTypes& expected) {
  const InputFile file(path);
  const Content content = content_of(file);
  if (content == Content::kSafetensors) return {true, load_safetensors(file, expected)};
  if (content == Content::kOnnxTensor) return read_onnx_tensor(file, expected);
  if (content != Content::kNpy && content != Content::kZip)
    fail_content(file, "a .npy, .npz or safetensors file, or an ONNX tensor");
  auto arrays = load_numpy(file, expected);
  if (auto* archive = std::get_if<NamedTensors>(&arrays)) return {true, std::move(*archive)};
  return {false, {{"", std::get<Tensor>(arrays)}}};
}

Tensor parse_tensor(std::string_view text, DType dtype, std::string_view source) {
  // Python writes True, JSON writers NaN, and people .5.
  std::string spelt;
  for (const unsigned char c : text) {
    if (c == '.' && (spelt.empty() || spelt.find_last_of("[,+- \t\n") == spelt.size() - 1))
      spelt += '0';
    spelt += static_cast<char>(std::tolower(c));
  }
  text::Lexer lexer(spelt, source);
  return NestedLists(lexer, dtype).read();
}

}  // namespace plait
