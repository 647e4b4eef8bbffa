#include "plait/formats/file.h"

#include <xxhash.h>

#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "plait/formats/graph.pb.h"
#include "plait/formats/numpy.h"
#include "plait/graph/text.h"
#include "tests/formats/file_fixture.h"

namespace plait {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

constexpr std::string_view kModel = R"(graph main(%x: f32[n, 6]) {
  constant %c: f32[3] = [1.0, 2.5, -1.0]
  variable %w: f32[] = 0.5
  %a = Reshape(%x) shape=[2*n, 3]
  %b = Add(%a, %c)
  %d = Add(%b, %w)
  output y = %d
})";

constexpr std::string_view kControlModel = R"(subgraph @bump(%x: f32[2]) {
  constant %c: f32[2] = [1.0, 2.0]
  %y = Add(%x, %c) in_sequence=1
  output y = %y in_sequence=1
}
subgraph @step(%x: f32[2]) { %y = Call(%x) body=@bump  output y = %y }
graph main(%x: f32[2], %count: i64[]) { %y = Repeat(%count, %x) body=@step  output y = %y })";

// The header's fields, at the offsets that docs/format.md gives.
enum Field : size_t { kVersion = 8, kGraphBytes = 16, kDataBytes = 24, kGraphSum = 32, kSum = 40 };
constexpr size_t kHeaderBytes = 48;

uint64_t field(const std::string& file, Field offset) {
  uint64_t value;
  std::memcpy(&value, file.data() + offset, sizeof value);
  return value;
}

// Keeps the header's checksum right.
std::string with_field(std::string file, Field offset, uint64_t value) {
  std::memcpy(file.data() + offset, &value, sizeof value);
  const uint64_t checksum = XXH64(file.data(), kSum, 0);
  std::memcpy(file.data() + kSum, &checksum, sizeof checksum);
  return file;
}

// A file whose checksums all hold, as another program's might, whatever `graph` is.
std::string with_graph(const std::string& file, std::string graph) {
  std::string header = with_field(file.substr(0, kHeaderBytes), kGraphBytes, graph.size());
  while ((kHeaderBytes + graph.size()) % 64 != 0) graph += '\0';
  header = with_field(header, kGraphSum, XXH64(graph.data(), graph.size(), 0));
  return header + graph + file.substr(file.size() - field(file, kDataBytes));
}

class PlaitFile : public FileFixture {
 protected:
  PlaitFile() { start_from(kModel); }

  void start_from(std::string_view model) {
    save(parse(model, "m"), path());
    good_ = get();
    graph_ = good_.substr(kHeaderBytes, field(good_, kGraphBytes));
  }

  // Mapping must refuse what reading does.
  std::string refusal_of(std::string_view bytes) const {
    put(bytes);
    const std::string message = refusal([&] { load(path()); });
    EXPECT_EQ(refusal([&] { load(path(), {.mmap = true}); }), message);
    return message;
  }

  using Edit = std::function<void(wire::Program&)>;
  std::string refusal_after(const Edit& edit) const {
    wire::Program program;
    EXPECT_TRUE(program.ParseFromString(graph_));
    edit(program);
    return refusal_of(with_graph(good_, program.SerializeAsString()));
  }

  static wire::Statement& at(wire::Program& program, int statement) {
    return *program.mutable_main()->mutable_statements(statement);
  }

  // Each element is its own position.
  static Ir counting(int64_t count) {
    const Tensor data = Tensor::empty({DType::kInt64, {count}});
    std::iota(data.data<int64_t>(), data.data<int64_t>() + count, 0);
    Ir ir;
    ir.main_graph().add_constant(data);
    return ir;
  }

  static bool counts(const Ir& ir, int64_t count) {
    const Tensor& data = ir.main_graph().constants()[0]->data;
    const auto* values = reinterpret_cast<const int64_t*>(data.raw_data());
    if (data.numel() != count) return false;
    int64_t i = 0;
    while (i < count && values[i] == i) ++i;
    return i == count;
  }

  std::string good_, graph_;
};

TEST_F(PlaitFile, EveryTruncationIsRefused) {
  EXPECT_THAT(refusal_of(good_), IsEmpty());
  for (size_t length = 1; length < good_.size(); ++length) {
    ASSERT_THAT(refusal_of(good_.substr(0, length)), HasSubstr("truncated")) << length;
  }
  EXPECT_EQ(refusal_of(good_.substr(0, 100)),
            cat("file: the file is truncated: expected ", good_.size(), " bytes, got 100"));
  EXPECT_THAT(refusal_of(good_ + "\n"), HasSubstr("bytes past its end"));
}

TEST_F(PlaitFile, EveryFlippedBitIsRefused) {
  for (size_t position = 0; position < good_.size(); ++position) {
    for (int bit = 0; bit < 8; ++bit) {
      const bool in_name = position >= 1 && position <= 5;
      ASSERT_THAT(refusal_of(flipped(good_, position, bit)),
                  HasSubstr(in_name ? "expected a .plait file" : "damaged"))
          << position;
    }
  }
}

TEST_F(PlaitFile, DamageIsFoundInAnyChunk) {
  // Large enough for several threads, and no whole number of chunks.
  constexpr int64_t kCount = 4'500'001;
  save(counting(kCount), path());
  EXPECT_TRUE(counts(load(path()), kCount));
  const std::string large = get();
  for (const size_t position : {size_t{300'000}, large.size() / 2, large.size() - 1}) {
    EXPECT_THAT(refusal_of(flipped(large, position, 0)), HasSubstr("bytes of weights at offset"));
  }
}

TEST_F(PlaitFile, NewerVersionIsNamed) {
  EXPECT_EQ(refusal_of(with_field(good_, kVersion, 2)),
            "file: the file has format version 2, and this release reads up to version 1: use a "
            "newer release of Plait");
}

TEST_F(PlaitFile, ForeignFilesAreNamed) {
  save_npy(tensor<float>({1}), path("a.npy"));
  save_npz({}, path("a.npz"));
  const std::pair<std::string, const char*> cases[] = {
      {"", "got an empty file"},
      {"\n# a note\n", "got a file of nothing but blanks and comments"},
      {get("a.npy"), "got a .npy file"},
      {get("a.npz"), "got a zip archive"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "got a Git LFS pointer"},
      {"<!DOCTYPE html>\n", "got a web page"},
      {"\xFF\xFEg", "got text in UTF-16"},
      {std::string("\x40\0\0\0\0\0\0\0{\"a\":", 13), "got a safetensors file"},
      {"a,b\n1,2\n", R"(got a file that starts with "a,b\x0)"},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT(refusal_of(bytes),
                AllOf(StartsWith("file: expected a .plait"), HasSubstr(message)));
  }
  EXPECT_THAT(refusal_of(std::string(good_).erase(6, 1)), HasSubstr("transfer in text mode"));
}

TEST_F(PlaitFile, ContentDecidesNotTheName) {
  const std::string expected = to_text(parse(kModel));
  EXPECT_EQ(to_text(load(put(good_, "a.txt"))), expected);
  for (const std::string& before : {std::string(), std::string("\xEF\xBB\xBF# a\r\n plait 1 "),
                                    std::string(100'000, '#') + "\n"}) {
    EXPECT_EQ(to_text(load(put(cat(before, kModel), "a.onnx"))), expected);
  }
}

TEST_F(PlaitFile, UnknownNamesAreListed) {
  EXPECT_THAT(refusal_after([](auto& p) {
                at(p, 3).mutable_node()->set_op("Zig");
                at(p, 4).mutable_node()->set_op("Bar");
                at(p, 5).mutable_node()->set_op("Zig");
              }),
              StartsWith(R"(file: unknown ops "Bar", "Zig"; a newer release)"));
  EXPECT_THAT(
      refusal_after([](auto& p) { at(p, 3).mutable_node()->add_attributes()->set_name("z"); }),
      HasSubstr(R"(unknown attribute "z" of Reshape, which has shape; a newer release)"));
  EXPECT_THAT(
      refusal_after([](auto& p) { at(p, 0).mutable_input()->mutable_type()->set_dtype("q"); }),
      HasSubstr(R"(unknown dtype "q"; a newer release)"));
  EXPECT_THAT(refusal_after([](auto& p) { at(p, 3).Clear(); }),
              HasSubstr("statement 3: it is of an unknown kind; a newer release"));
}

TEST_F(PlaitFile, UnknownFieldsAreSkipped) {
  const std::string field_15_of_three_bytes = "\x7A\x03new";
  EXPECT_EQ(to_text(load(put(with_graph(good_, graph_ + field_15_of_three_bytes)))),
            to_text(parse(kModel)));
}

TEST_F(PlaitFile, EveryNumberIsChecked) {
  const auto first_dim = [](wire::Program& p) {
    return at(p, 1).mutable_constant()->mutable_type()->mutable_shape()->mutable_dims(0);
  };
  const auto attribute = [](wire::Program& p) {
    return at(p, 3).mutable_node()->mutable_attributes(0);
  };
  const std::pair<Edit, const char*> cases[] = {
      {[](auto& p) { p.clear_main(); }, "holds no graph"},
      {[](auto& p) { p.mutable_blobs(1)->set_offset(0); }, "blob 1 at offset 64, got 0"},
      {[](auto& p) { p.mutable_blobs(0)->set_size(UINT64_MAX); }, "at most 128 bytes in blob 0"},
      {[](auto& p) { p.mutable_blobs(0)->clear_checksums(); }, "1 checksums for blob 0, got 0"},
      {[](auto& p) { p.mutable_blobs()->RemoveLast(); }, "blobs of 128 bytes in all, got 64"},
      {[](auto& p) { at(p, 1).mutable_constant()->set_blob(2); }, "2 blobs, got blob 2"},
      {[&](auto& p) { first_dim(p)->set_number(4); }, "expected 16 bytes for f32[4], got 12"},
      {[&](auto& p) { first_dim(p)->set_number(-3); }, "statement 1: "},
      {[&](auto& p) { first_dim(p)->set_number(INT64_MAX); }, "statement 1: "},
      {[&](auto& p) { first_dim(p)->set_expression("n"); }, "expected a static shape"},
      {[&](auto& p) { first_dim(p)->set_expression("3 +"); }, "expected a dimension"},
      {[](auto& p) { at(p, 3).mutable_node()->set_operands(0, 3); }, "before it, got value 3"},
      {[](auto& p) { at(p, 3).mutable_node()->add_operands(0); }, "statement 3: m:4: reshape"},
      {[&](auto& p) { attribute(p)->set_real(1); }, "statement 3: m:4: reshape"},
      {[](auto& p) { at(p, 3).mutable_node()->clear_results(); }, "has 1, got 0 names"},
      {[](auto& p) { at(p, 6).mutable_output()->set_value(UINT64_MAX); }, "6 values defined"},
  };
  for (const auto& [edit, message] : cases) EXPECT_THAT(refusal_after(edit), HasSubstr(message));
  for (const Field size : {kGraphBytes, kDataBytes}) {
    EXPECT_THAT(refusal_of(with_field(good_, size, 1 << 30)), HasSubstr("truncated"));
    EXPECT_THAT(refusal_of(with_field(good_, size, UINT64_MAX - 63)), HasSubstr("malformed"));
  }
}

TEST_F(PlaitFile, SubgraphsAreChecked) {
  start_from(kControlModel);
  const auto inner = [](wire::Program& p, int subgraph, int statement) {
    return p.mutable_subgraphs(subgraph)->mutable_statements(statement);
  };
  const std::pair<Edit, const char*> cases[] = {
      {[&](auto& p) { inner(p, 1, 1)->mutable_node()->mutable_attributes(0)->set_subgraph(1); },
       "subgraph 1: statement 1: expected one of the 1 subgraphs defined before it, got subgraph "
       "1"},
      {[](auto& p) { p.clear_subgraphs(); }, "one of the 0 subgraphs"},
      {[&](auto& p) { inner(p, 0, 2)->mutable_node()->set_op("Zig"); }, R"(unknown op "Zig")"},
      {[&](auto& p) { inner(p, 0, 2)->mutable_node()->set_op("Put"); }, "Put is for passes alone"},
      {[&](auto& p) {
         *inner(p, 0, 1)->mutable_variable() = wire::Data(inner(p, 0, 1)->constant());
       },
       "body has the variable"},
      {[](auto& p) { p.mutable_subgraphs(0)->mutable_statements()->SwapElements(0, 1); },
       "must declare its inputs first"},
  };
  for (const auto& [edit, message] : cases) EXPECT_THAT(refusal_after(edit), HasSubstr(message));
  EXPECT_EQ(to_text(load(put(kControlModel))), to_text(parse(kControlModel)));
}

TEST_F(PlaitFile, AnyGraphSectionIsRefusedOrGivesAGraphThatSaves) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 4000; ++i) {
    if (i == 2000) start_from(kControlModel);
    std::string graph = graph_;
    for (int edit = 0; edit <= i % 2; ++edit) graph[random() % graph.size()] ^= 1 << random() % 8;
    if (!refusal_of(with_graph(good_, graph)).empty()) continue;
    const std::string text = to_text(load(path()));
    ASSERT_EQ(to_text(parse(text)), text);
    ++accepted;
  }
  EXPECT_GT(accepted, 0);
}

TEST_F(PlaitFile, LoadedWeightsOutliveTheFile) {
  save(counting(100'000), path());
  const Ir read = load(path());
  put(std::string(1000, 'x'));
  EXPECT_TRUE(counts(read, 100'000));

  save(read, path());
  const Ir mapped = load(path(), {.mmap = true});
  EXPECT_FALSE(mapped.main_graph().constants()[0]->data.is_writable());
  save(mapped, path());
  save(Ir(), path());
  EXPECT_TRUE(counts(mapped, 100'000));
}

TEST_F(PlaitFile, EqualConstantsAreStoredOnceAndAligned) {
  save(parse(R"(graph main() {
         constant %a: u8[1001] = 7  constant %b: i8[7, 143] = 7
         variable %v: u8[1001] = 7  variable %w: u8[1001] = 7 })"),
       path());
  EXPECT_EQ(field(get(), kDataBytes), 3 * 1024);
  for (const bool mmap : {false, true}) {
    const Ir ir = load(path(), {.mmap = mmap});
    for (const Value& value : ir.main_graph().values()) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(value.data.raw_data()) % kAlignment, 0);
    }
  }
}

TEST_F(PlaitFile, UpdatesAreNotSaved) {
  const Ir ir = parse("graph main(%x: f32[]) { %y = Relu(%x) update %x = %y }");
  const Ir nested = parse(R"(subgraph @f(%x: f32[]) { update %x = %x }
                             graph main(%x: f32[]) { %y = Call(%x) body=@f })");
  for (const char* name : {"file", "file.txt"}) {
    EXPECT_THAT(refusal([&] { save(ir, path(name)); }), HasSubstr("`update`"));
    EXPECT_THAT(refusal([&] { save(nested, path(name)); }), HasSubstr("`update`"));
  }
  EXPECT_EQ(get(), good_);
  EXPECT_THAT(listing(), ElementsAre("file"));
}

TEST_F(PlaitFile, WhatCouldNotBeLoadedIsNotSaved) {
  Dim nested = "n";
  for (int i = 0; i < 1002; ++i) nested = Dim("m") / nested;
  Ir ir;
  ir.main_graph().add_input({DType::kBool, {nested}}, "x");
  for (const char* name : {"file", "file.txt"}) {
    EXPECT_THAT([&] { save(ir, path(name)); },
                ::testing::ThrowsMessage<Error>(HasSubstr("the dimension is too complex")));
  }
  EXPECT_EQ(get(), good_);
  EXPECT_THAT(listing(), ElementsAre("file"));
}

// A full run passes 4 GiB in one tensor, where both signed and unsigned 32-bit sizes fail.
TEST_F(PlaitFile, HoldsLargeWeights) {
  const int64_t count = (is_full_run() ? int64_t{1} << 29 : 1 << 20) + 3;
  {
    Ir ir = counting(count);
    ir.main_graph().add_constant(tensor<int32_t>({42}));
    save(ir, path());
  }
  for (const bool mmap : {false, true}) {
    const Ir ir = load(path(), {.mmap = mmap});
    EXPECT_TRUE(counts(ir, count));
    EXPECT_EQ(ir.main_graph().constants()[1]->data.item<int>(), 42);
  }
}

}  // namespace
}  // namespace plait
