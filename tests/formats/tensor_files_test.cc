// Damaged files. tests/tools/test_input_files.py reads sound ones that the formats' makers wrote.
#include "plait/formats/tensor_files.h"

#include "plait/formats/onnx_tensor.h"
#include "plait/formats/safetensors.h"
#include "tests/formats/file_fixture.h"

namespace plait {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class TensorFiles : public FileFixture {
 protected:
  // Both hold x = [1, 258], as `int16`.
  const std::string header_ = R"({"x":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}})";
  const std::string safetensors_ =
      static_cast<char>(header_.size()) + std::string(7, '\0') + header_ + "\x01\0\x02\x01"s;
  const std::string onnx_ = "\x08\x02\x10\x05\x42\x01x\x4a\x04\x01\0\x02\x01"s;
};

TEST_F(TensorFiles, EachReaderTakesItsOwnFormatAlone) {
  const auto [name, tensor] = load_safetensors(put(safetensors_)).at(0);
  EXPECT_EQ(name, "x");
  EXPECT_THAT(tensor.to_vector<int>(), ElementsAre(1, 258));
  EXPECT_THAT(refusal([&] { load_onnx_tensor(path()); }), HasSubstr("got a safetensors file"));

  const OnnxTensor lone = load_onnx_tensor(put(onnx_));
  EXPECT_EQ(lone.name, "x");
  EXPECT_THAT(lone.tensor.to_vector<int>(), ElementsAre(1, 258));
  EXPECT_THAT(refusal([&] { load_safetensors(path()); }), HasSubstr("got an ONNX tensor"));
}

// Neither format has a checksum, so a changed bit may give another sound file.
TEST_F(TensorFiles, EveryCutIsRefusedAndEveryRefusalNamesTheFile) {
  const auto refusal_of = [&](std::string_view bytes) {
    return refusal([&] { load_tensors(put(bytes)); });
  };
  for (const std::string& good : {safetensors_, onnx_}) {
    for (size_t position = 0; position < good.size(); ++position) {
      ASSERT_THAT(refusal_of(good.substr(0, position)), StartsWith("file: ")) << position;
      for (int bit = 0; bit < 8; ++bit) {
        const std::string message = refusal_of(flipped(good, position, bit));
        ASSERT_TRUE(message.empty() || message.starts_with("file: ")) << message;
      }
    }
  }
}

}  // namespace
}  // namespace plait
