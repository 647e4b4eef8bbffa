// Small scheduled kernels, run on the cpu device with no pass in between. They reach what graphs
// seldom do: every mask, every pair of dtypes at the edges of rounding, and every sign in an index.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <numeric>
#include <random>

#include "plait/core/error.h"
#include "plait/devices/device.h"
#include "plait/devices/disk_cache.h"
#include "plait/graph/loops/emitter.h"
#include "plait/graph/region.h"
#include "tests/devices/scoped_environment.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;
using Role = loops::Buffer::Role;

class Writer : public loops::Emitter {
 public:
  explicit Writer(const Dim& tasks = 1, int size_count = 0) : Emitter(kernel_) {
    kernel_.size_count = size_count;
    kernel_.tasks = tasks;
    kernel_.task = Dim::index("task", tasks);
  }

  Register emit(loops::Instruction instruction) override {
    return kernel_.body.emplace_back(std::move(instruction)).result;
  }
  const Dim& task() const { return kernel_.task; }
  int buffer(Role role, DType dtype, const Dim& elements) {
    kernel_.buffers.push_back({role, dtype, elements});
    return static_cast<int>(kernel_.buffers.size()) - 1;
  }
  Register load_lanes(int from, const Dim& index, int lanes, Register mask = {}) {
    const Register result = new_register(kernel_.buffers[from].dtype, lanes);
    return emit(
        {.opcode = Opcode::kLoad, .result = result, .buffer = from, .index = index, .mask = mask});
  }

  std::unique_ptr<CompiledKernel> compile(const std::string& device) const {
    loops::verify(kernel_);
    const Graph region;
    const KernelSource source{&region, &kernel_};
    return std::move(open_device(device).compile({&source, 1}, 1)[0]);
  }

 private:
  loops::Kernel kernel_;
};

loops::FaultRecord launch(const CompiledKernel& kernel, const std::vector<void*>& buffers,
                          const Ints& sizes = {}, int threads = 1) {
  const auto prepared = kernel.prepare(sizes, threads);
  const auto workspace = Storage::allocate(prepared->workspace_bytes());
  std::vector<PlaitBufferView> views;
  for (void* buffer : buffers) views.push_back({static_cast<char*>(buffer) - 24, 24});
  loops::FaultRecord fault;
  prepared->launch({.struct_size = sizeof(PlaitLaunch),
                    .buffers = views.data(),
                    .buffer_count = views.size(),
                    .sizes = sizes.data(),
                    .size_count = sizes.size(),
                    .workspace = {workspace->data()},
                    .fault = &fault.raised});
  return fault;
}

struct Array {
  Array(DType dtype, size_t count) : dtype(dtype), bytes(count * dtype.bytes()) {}
  Scalar get(size_t i) const { return Scalar::load(dtype, &bytes[i * dtype.bytes()]); }
  void set(size_t i, const Scalar& value) { value.store(dtype, &bytes[i * dtype.bytes()]); }

  DType dtype;
  std::vector<uint8_t> bytes;
};

// Any two NaNs count as the same, and the two zeros do not.
bool same(const Scalar& a, const Scalar& b) {
  if (!a.is_float()) return a.as<uint64_t>() == b.as<uint64_t>();
  const double x = a.as<double>(), y = b.as<double>();
  return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
}

// Values on, just under and just over powers of two and the halfway points of the narrow floats.
Array edge_values(DType dtype, size_t count) {
  std::mt19937_64 random(7);
  Array values(dtype, count);
  for (size_t i = 0; i < count; ++i) {
    const int precision = Ints{1, 8, 9, 11, 12, 25}[random() % 6];
    const uint64_t leading = (random() | uint64_t{1} << 63) >> (64 - precision) << (64 - precision);
    const int nudge = static_cast<int>(random() % 3) - 1;
    uint64_t bits = (leading >> random() % 64) + nudge;
    if (random() % 2 != 0) bits = -bits;
    if (dtype.is_float()) {
      const double specials[] = {0.0,   -0.0,       INFINITY, -INFINITY, NAN,
                                 65520, 0x1.ffp127, 1e300,    0x1p-134};
      const double value =
          std::ldexp(static_cast<double>(leading), static_cast<int>(random() % 96) - 92);
      values.set(i, i < 90 ? specials[i % 9] : random() % 2 != 0 ? value : -value);
      std::memcpy(&bits, &values.bytes[i * dtype.bytes()], dtype.bytes());
      bits += nudge;
    }
    std::memcpy(&values.bytes[i * dtype.bytes()], &bits, dtype.bytes());
  }
  return values;
}

class CpuGenerated : public ::testing::TestWithParam<std::tuple<const char*, int>> {
 protected:
  const std::string device_ = std::get<0>(GetParam());
  const int lanes_ = std::get<1>(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Lanes, CpuGenerated,
                         ::testing::Combine(::testing::Values("cpu", "cpu:sse2"),
                                            ::testing::Values(1, 4, 16)));

TEST_P(CpuGenerated, CastsAsTheHostDoes) {
  constexpr size_t kCount = 4096;
  for (const DType from : DType::all()) {
    Writer out(kCount / lanes_);
    Array input = edge_values(from, kCount);
    const Register x =
        out.load_lanes(out.buffer(Role::kInput, from, kCount), out.task() * lanes_, lanes_);
    std::vector<Array> results;
    std::vector<void*> buffers = {input.bytes.data()};
    for (const DType to : DType::all()) {
      out.store(out.buffer(Role::kOutput, to, kCount), out.task() * lanes_, out.cast(x, to));
      buffers.push_back(results.emplace_back(to, kCount).bytes.data());
    }
    launch(*out.compile(device_), buffers);
    for (const Array& result : results) {
      for (size_t i = 0; i < kCount; ++i) {
        const Scalar expected = input.get(i).cast(result.dtype);
        ASSERT_TRUE(same(result.get(i), expected))
            << from << " " << input.get(i) << " to " << result.dtype << " gave " << result.get(i)
            << ", not " << expected;
      }
    }
  }
}

// One page between two that must not be touched.
class FencedPage {
 public:
  FencedPage() { mprotect(begin(), size_, PROT_READ | PROT_WRITE); }
  ~FencedPage() { munmap(mapping_, 3 * size_); }
  uint8_t* begin() const { return static_cast<uint8_t*>(mapping_) + size_; }
  size_t size() const { return size_; }

 private:
  size_t size_ = getpagesize();
  void* mapping_ = mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

TEST_P(CpuGenerated, TouchesOnlyTheLanesInTheMask) {
  std::mt19937 random(3);
  for (const DType dtype : {DType::kUInt8, DType::kBFloat16, DType::kFloat32, DType::kInt64}) {
    const FencedPage source, copy, scattered;
    const int width = dtype.bytes(), count = static_cast<int>(source.size()) / width;
    // Copies from `lanes` before the page to `lanes` after it: straight, and by gather and scatter.
    const int span = count + 2 * lanes_ + lanes_ / 2;
    Writer out(span / lanes_);
    const int masks = out.buffer(Role::kInput, DType::kBool, span),
              from = out.buffer(Role::kInput, dtype, count);
    const Dim start = out.task() * lanes_ - lanes_ - lanes_ / 2;
    const Register mask = out.load_lanes(masks, out.task() * lanes_, lanes_);
    const auto lanes_of = [&](DType type) { return out.new_register(type, lanes_); };
    out.emit({.opcode = Opcode::kStore,
              .operands = {out.load_lanes(from, start, lanes_, mask)},
              .buffer = out.buffer(Role::kOutput, dtype, count),
              .index = start,
              .mask = mask});
    const Register ids = out.emit({.opcode = Opcode::kLaneIds, .result = lanes_of(DType::kInt64)});
    const Register first = out.emit({.opcode = Opcode::kSplat,
                                     .result = lanes_of(DType::kInt64),
                                     .operands = {out.index(start)}});
    const Register indices = out.apply(ScalarOp::kAdd, {first, ids});
    const Register gathered = out.emit({.opcode = Opcode::kGather,
                                        .result = lanes_of(dtype),
                                        .operands = {indices},
                                        .buffer = from,
                                        .mask = mask});
    out.emit({.opcode = Opcode::kScatter,
              .operands = {gathered, indices},
              .buffer = out.buffer(Role::kOutput, dtype, count),
              .mask = mask});

    std::vector<uint8_t> flags(span), expected(source.size());
    for (size_t i = 0; i < source.size(); ++i) source.begin()[i] = 1 + random() % 100;
    for (int i = 0; i < count; ++i) {
      // Whole vectors in the middle, and any nonzero byte for true.
      if (std::abs(i - count / 2) > 64 && random() % 3 == 0) continue;
      flags[i + lanes_ + lanes_ / 2] = 1 << random() % 8;
      std::memcpy(&expected[i * width], source.begin() + i * width, width);
    }
    launch(*out.compile(device_), {flags.data(), source.begin(), copy.begin(), scattered.begin()});
    EXPECT_TRUE(std::ranges::equal(expected, std::span(copy.begin(), copy.size()))) << dtype;
    EXPECT_TRUE(std::ranges::equal(expected, std::span(scattered.begin(), copy.size()))) << dtype;
  }
}

TEST_P(CpuGenerated, GathersAndScattersAtAnyStrideInOrderOfLane) {
  constexpr int kCount = 128, kStart = 64;
  Writer out(1, 1);
  const auto vector = [&](Opcode opcode, std::vector<Register> operands, int buffer = -1) {
    return out.emit({.opcode = opcode,
                     .result = out.new_register(DType::kInt64, lanes_),
                     .operands = std::move(operands),
                     .buffer = buffer});
  };
  const Register ids = vector(Opcode::kLaneIds, {});
  const Register steps =
      out.apply(ScalarOp::kMul, {ids, vector(Opcode::kSplat, {out.index(size_symbol(0) - 3)})});
  const Register indices = out.apply(ScalarOp::kAdd, {out.constant(kStart, ids), steps});
  const Register gathered =
      vector(Opcode::kGather, {indices}, out.buffer(Role::kInput, DType::kInt64, kCount));
  out.emit({.opcode = Opcode::kScatter,
            .operands = {out.apply(ScalarOp::kAdd, {gathered, ids}), indices},
            .buffer = out.buffer(Role::kOutput, DType::kInt64, kCount)});
  const auto kernel = out.compile(device_);
  for (const int stride : {-3, -1, 0, 2}) {
    Ints input = Ints::range(1000, 1000 + kCount), results = Ints::filled(kCount, 0),
         expected = results;
    for (int lane = 0; lane < lanes_; ++lane) {
      expected[kStart + lane * stride] = input[kStart + lane * stride] + lane;
    }
    launch(*kernel, {input.data(), results.data()}, stride + 3);
    EXPECT_EQ(results, expected) << stride;
  }
}

TEST_P(CpuGenerated, PassesNanOnFromAnyLane) {
  Writer out(lanes_ + 1);
  const int input = out.buffer(Role::kInput, DType::kFloat32, (lanes_ + 1) * lanes_);
  const Register row = out.load_lanes(input, out.task() * lanes_, lanes_);
  for (const ScalarOp op : {ScalarOp::kMax, ScalarOp::kMin}) {
    const Register result = out.emit({.opcode = Opcode::kReduceLanes,
                                      .result = out.new_register(DType::kFloat32),
                                      .operands = {row},
                                      .op = op});
    out.store(out.buffer(Role::kOutput, DType::kFloat32, lanes_ + 1), out.task(), result);
  }
  std::vector<float> rows((lanes_ + 1) * lanes_), most(lanes_ + 1), least(lanes_ + 1);
  std::iota(rows.begin(), rows.end(), 0.0f);
  for (int lane = 0; lane < lanes_; ++lane) rows[(lane + 1) * lanes_ + lane] = NAN;
  launch(*out.compile(device_), {rows.data(), most.data(), least.data()});
  EXPECT_EQ(most[0], lanes_ - 1);
  EXPECT_EQ(least[0], 0);
  for (int i = 1; i <= lanes_; ++i) EXPECT_TRUE(std::isnan(most[i]) && std::isnan(least[i])) << i;
}

TEST_P(CpuGenerated, OrdersZerosAndNanAgainstConstantsAsAgainstValues) {
  const std::vector<float> edges = {0.0f, -0.0f, 1.5f, -1.5f, NAN, INFINITY, -INFINITY};
  std::vector<float> input(16), expected;
  for (int i = 0; i < 16; ++i) input[i] = edges[i % edges.size()];
  Writer out(16 / lanes_);
  const Register x =
      out.load_lanes(out.buffer(Role::kInput, DType::kFloat32, 16), out.task() * lanes_, lanes_);
  const int output = out.buffer(Role::kOutput, DType::kFloat32, 16 * 4 * edges.size());
  for (const float edge : edges) {
    for (const ScalarOp op : {ScalarOp::kMax, ScalarOp::kMin}) {
      for (const bool first : {false, true}) {
        const Register constant = out.constant(edge, x);
        out.store(output, out.task() * lanes_ + expected.size(),
                  out.apply(op, {first ? constant : x, first ? x : constant}));
        for (const float value : input) {
          const float a = first ? edge : value, b = first ? value : edge;
          expected.push_back((op == ScalarOp::kMax ? a > b : a < b) || std::isnan(a) ? a : b);
        }
      }
    }
  }
  std::vector<float> results(expected.size());
  launch(*out.compile(device_), {input.data(), results.data()});
  for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(same(results[i], expected[i])) << i;
}

TEST(CpuKernels, EvaluateIndicesAsTheHostDoes) {
  const Dim n = size_symbol(0), m = size_symbol(1);
  const std::vector<Dim> dims = {n / m,
                                 n % m,
                                 (n - 5) / (m - 3),
                                 (n - 5) % (m - 3),
                                 (n - 5) / 4,
                                 (n - 5) / 3,
                                 (n - 5) / -2,
                                 n / 3,
                                 min(n, m) * max(n - 4, 1 - m),
                                 broadcast(n, m),
                                 3 * n * n * m - 7};
  Writer out(1, 2);
  const int output = out.buffer(Role::kOutput, DType::kInt64, dims.size());
  for (size_t i = 0; i < dims.size(); ++i) out.store(output, i, out.index(dims[i]));
  const auto kernel = out.compile("cpu");
  for (const int64_t a : {0, 1, 2, 3, 4, 5, 6, 7, 11, 1000003}) {
    for (const int64_t b : {0, 1, 2, 3, 4, 7, 1 << 20}) {
      const Ints sizes = {a, b};
      std::vector<int64_t> results(dims.size());
      launch(*kernel, {results.data()}, sizes);
      for (size_t i = 0; i < dims.size(); ++i) {
        EXPECT_EQ(results[i], dims[i].evaluate(region_sizes(sizes))) << dims[i] << " at " << sizes;
      }
    }
  }
}

TEST(CpuKernels, ShareTasksWithScratchOfTheirOwnAndReportOneFault) {
  const Dim n = size_symbol(0);
  Writer out(n, 1);
  out.kernel().work = 100000;
  const int output = out.buffer(Role::kOutput, DType::kInt64, n);
  const int bytes = out.buffer(Role::kScratch, DType::kUInt8, n),
            words = out.buffer(Role::kScratch, DType::kInt64, n);
  const Register task = out.index(out.task());
  // The load's index differs in form from the store's, so the value must pass through memory.
  out.store(words, n - 1, task);
  out.store(bytes, n - 1, out.constant(255, DType::kUInt8));
  out.store(output, out.task(), out.load(words, max(n - 1, 2 * out.task() - n)));
  const Register beyond = out.apply(ScalarOp::kLess, {out.constant(50, task), task});
  out.emit(
      {.opcode = Opcode::kFault, .operands = {beyond, task, out.index(out.task() * 2)}, .site = 9});
  const auto kernel = out.compile("cpu");
  for (const int64_t count : {1, 2, 7, 51, 100003}) {
    std::vector<int64_t> results(count, -1);
    const loops::FaultRecord fault = launch(*kernel, {results.data()}, count, 3);
    EXPECT_TRUE(results == Ints::range(0, count)) << count;
    EXPECT_EQ(fault.raised, count > 51);
    if (fault.raised != 0) {
      EXPECT_EQ(fault.site, 9);
      EXPECT_GT(fault.index, 50);
      EXPECT_EQ(fault.extent, 2 * fault.index);
    }
  }
}

std::unique_ptr<CompiledKernel> kernel_that_stores(int64_t value,
                                                   const std::string& device = "cpu") {
  Writer out;
  out.store(out.buffer(Role::kOutput, DType::kInt64, 1), 0, out.constant(value, DType::kInt64));
  return out.compile(device);
}

int64_t result_of(const std::unique_ptr<CompiledKernel>& kernel) {
  int64_t result = 0;
  launch(*kernel, {&result});
  return result;
}

TEST(CpuKernels, AreCompiledOnceAndAgainIfTheCacheIsDamaged) {
  const ScopedCache cache;
  const auto entries = [] {
    return std::vector<fs::path>(fs::directory_iterator(cache_directory()), {});
  };
  EXPECT_EQ(result_of(kernel_that_stores(41)), 41);
  ASSERT_EQ(entries().size(), 1);
  const fs::path entry = entries()[0];
  const auto size = fs::file_size(entry);
  const auto long_ago = fs::last_write_time(entry) - std::chrono::hours(1);
  fs::last_write_time(entry, long_ago);
  EXPECT_EQ(result_of(kernel_that_stores(41)), 41);
  EXPECT_TRUE(fs::last_write_time(entry) == long_ago) << "it was compiled again";

  fs::resize_file(entry, size / 2);
  const auto alive = kernel_that_stores(41);
  EXPECT_EQ(result_of(alive), 41);
  EXPECT_EQ(fs::file_size(entry), size);
  fs::remove(entry);
  EXPECT_EQ(result_of(kernel_that_stores(41)), 41);
  EXPECT_THAT(entries(), ::testing::IsEmpty()) << "the living kernel's code was not shared";

  EXPECT_EQ(result_of(kernel_that_stores(42)), 42);
  EXPECT_EQ(result_of(kernel_that_stores(42, "cpu:sse2")), 42);
  EXPECT_EQ(entries().size(), 2);
}

TEST(CpuKernels, FreeTheirCode) {
  const auto code_mappings = [] {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find(" r-xp 00000000 00:00 0 ") != std::string::npos;
    return count;
  };
  open_device("cpu");
  const int before = code_mappings();
  auto kernel = kernel_that_stores(43);
  EXPECT_EQ(code_mappings(), before + 1);
  kernel.reset();
  EXPECT_EQ(code_mappings(), before);
}

TEST(CpuKernels, AreDumpedOnRequest) {
  const ScopedCache cache;
  const ScopedVariable dump("PLAIT_DUMP_KERNELS", cache.root() / "dump");
  kernel_that_stores(987654);
  std::vector<std::string> extensions;
  for (const auto& file : fs::directory_iterator(cache.root() / "dump")) {
    const fs::path& path = file.path();
    extensions.push_back(path.extension());
    EXPECT_THAT(cat(std::ifstream(path).rdbuf()), ::testing::HasSubstr("987654"));
  }
  EXPECT_THAT(extensions, ::testing::UnorderedElementsAre(".loops", ".s"));
}

TEST(CpuDevice, NamesItsVariantsWhenGivenAnother) {
  EXPECT_THAT([] { open_device("cpu:avx"); },
              ::testing::ThrowsMessage<Error>(
                  ::testing::HasSubstr(R"(no variant "avx": its variants are "generated")")));
}

}  // namespace
}  // namespace plait
