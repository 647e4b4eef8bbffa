// Damaged and unusual files. test_numpy_files.py compares sound ones with NumPy.
#include "plait/formats/numpy.h"

#include <cstring>

#include "plait/formats/io.h"
#include "tests/formats/file_fixture.h"

namespace plait {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class NumpyFile : public FileFixture {
 protected:
  std::string refusal_of(std::string_view bytes) const {
    return refusal([&] { load_numpy(put(bytes)); });
  }

  static std::string npy(std::string_view header, std::string_view data = "") {
    return cat("\x93NUMPY\x01", '\0', static_cast<char>(header.size()), '\0', header, data);
  }

  static std::string describe(const NamedTensors& tensors) {
    return join(tensors, "; ", [](const auto& named) {
      return cat(named.first, ": ", named.second.type(), " ", quote(bytes_of(named.second)));
    });
  }

  // Any bit that matters is checked; the rest, such as dates, change nothing.
  void expect_no_damage_goes_unnoticed(const std::string& good) const {
    const std::string expected = describe(load_npz(put(good)));
    for (size_t position = 0; position < good.size(); ++position) {
      ASSERT_NE(refusal_of(good.substr(0, position)), "") << position;
      for (int bit = 0; bit < 8; ++bit) {
        if (refusal_of(flipped(good, position, bit)).empty()) {
          ASSERT_EQ(describe(load_npz(path())), expected) << position;
        }
      }
    }
  }
};

TEST_F(NumpyFile, TellsTheTwoApartByContent) {
  const Tensor x = tensor<int16_t>({1, 2, 3});
  save_npy(x, path("one.npz"));
  save_npz({{"x", x}}, path("many.npy"));
  EXPECT_THAT(std::get<Tensor>(load_numpy(path("one.npz"))).to_vector<int>(), ElementsAre(1, 2, 3));
  EXPECT_EQ(describe(std::get<NamedTensors>(load_numpy(path("many.npy")))), describe({{"x", x}}));
  EXPECT_THAT(refusal([&] { load_npz(path("one.npz")); }), HasSubstr(".npz file, got a .npy file"));
  EXPECT_THAT(refusal([&] { load_npy(path("many.npy")); }), HasSubstr(".npy file, got a zip"));
  EXPECT_EQ(refusal_of(""), "file: expected a .npy or .npz file, got an empty file");
}

TEST_F(NumpyFile, SavesAViewByItsElements) {
  const Tensor x = tensor<int32_t>({0, 1, 2, 3, 4, 5});
  save_npy(Tensor::from_storage(x.storage(), {DType::kInt32, {3, 2}}, 0, Ints{1, 3}), path());
  EXPECT_THAT(load_npy(path()).to_vector<int>(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST_F(NumpyFile, PacksAnArrayWhereThatIsExpected) {
  save_npy(tensor<int32_t>({2, -1, -8}).convert(qint(4)), path());
  EXPECT_EQ(load_npy(path()).dtype(), DType::kInt8);
  const Tensor packed = load_npy(path(), qint(4));
  EXPECT_THAT(packed.to_vector<int>(), ElementsAre(2, -1, -8));
  EXPECT_THAT(packed.codes().to_vector<int>(), ElementsAre(2, 15, 8));
  EXPECT_THAT(refusal([&] { load_npy(path(), qint(3)); }), HasSubstr("holds -8"));
}

TEST_F(NumpyFile, ReadsHeadersThatOtherWritersSpell) {
  for (const char* header : {R"({"shape":(1,2),"fortran_order":False,"descr":"u1"})",
                             "{'descr': '<u1', 'fortran_order': True, 'shape': (1L, 2L, ), }\n"}) {
    const Tensor x = load_npy(put(npy(header, "\x05\x06")));
    EXPECT_EQ(x.type(), (TensorType{DType::kUInt8, {1, 2}}));
    EXPECT_THAT(x.to_vector<int>(), ElementsAre(5, 6));
  }
}

TEST_F(NumpyFile, RefusesMalformedHeaders) {
  const auto with_shape = [](std::string_view shape) {
    return npy(cat("{'descr': '<f4', 'fortran_order': False, 'shape': ", shape, "}"));
  };
  const std::pair<std::string, const char*> cases[] = {
      {with_shape("(1000000000000,)"), "4000000000000 bytes of data for f32[1000000000000], got 0"},
      {with_shape("(4294967296, 4294967296)"), "the array"},
      {with_shape("(-1,)"), "the array"},
      {with_shape("(99999999999999999999,)"), "expected a size"},
      {with_shape("3"), "expected '('"},
      {with_shape("(), 'shape': ()"), "once each, got \"shape\""},
      {npy("{'descr': '<f4', 'shape': ()}"), "it lacks fortran_order"},
      {npy("{'descr': '<f4"), "expected a string"},
      {"\x93NUMPY\x04" + std::string(9, '\0'), "of the .npy format, got 4.0"},
      {cat("\x93NUMPY\x02", '\0', "\xFF\xFF\xFF\xFF"), "a header of at most 1 MiB"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT(refusal_of(bytes), HasSubstr(message));
}

TEST_F(NumpyFile, EveryTruncationOfAnArrayIsRefused) {
  save_npy(tensor<double>({1, 2, 3}), path());
  const std::string good = get();
  for (size_t length = 1; length < good.size(); ++length) {
    ASSERT_THAT(refusal_of(good.substr(0, length)), HasSubstr("truncated")) << length;
  }
}

TEST_F(NumpyFile, NoDamageToAStoredArchiveGoesUnnoticed) {
  save_npz({{"a", tensor<double>({1, 2, 3})}, {"b", tensor<int8_t>({}, {0, 2})}}, path());
  expect_no_damage_goes_unnoticed(get());
}

// numpy.savez_compressed(path, a=numpy.arange(100, dtype="i2"), b=True)
TEST_F(NumpyFile, NoDamageToADeflatedArchiveGoesUnnoticed) {
  expect_no_damage_goes_unnoticed(read_file("tests/formats/data/deflated.npz"));
}

TEST_F(NumpyFile, RefusesNamesThatAnArchiveCannotHold) {
  const Tensor x = tensor<float>({1});
  EXPECT_EQ(refusal([&] { save_npz({{"a", x}, {"a", x}}, path()); }),
            "file: two arrays are named \"a\"");
  for (const std::string& name :
       {std::string("\xFF"), std::string(1, '\0'), std::string(70'000, 'a')}) {
    EXPECT_THAT(refusal([&] { save_npz({{name, x}}, path()); }), HasSubstr("expected a name"));
  }
  EXPECT_THAT(listing(), ElementsAre());
}

// Both need zip64: the second only in a full run, where it passes 4 GiB.
TEST_F(NumpyFile, HoldsManyArrays) {
  NamedTensors tensors;
  for (int i = 0; i < 66'000; ++i) tensors.emplace_back(std::to_string(i), tensor<int32_t>({i}));
  save_npz(tensors, path());
  const NamedTensors loaded = load_npz(path());
  ASSERT_EQ(loaded.size(), 66'000);
  EXPECT_EQ(loaded.back().second.item<int>(), 65'999);
}

TEST_F(NumpyFile, HoldsLargeArrays) {
  const int64_t count = (is_full_run() ? int64_t{1} << 32 : 1 << 20) + 3;
  {
    const Tensor large = Tensor::empty({DType::kUInt8, {count}});
    std::memset(large.raw_data(), 1, count);
    large.data<uint8_t>()[count - 1] = 2;
    save_npz({{"large", large}, {"after", tensor<int32_t>({42})}}, path());
  }
  const NamedTensors loaded = load_npz(path());
  EXPECT_EQ(bytes_of(loaded[0].second).find_first_not_of('\1'), count - 1);
  EXPECT_EQ(loaded[1].second.item<int>(), 42);
}

}  // namespace
}  // namespace plait
