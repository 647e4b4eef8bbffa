// Runs the suite on each device. PLAIT_TEST_FULL=1 runs every case rather than a sample, and
// PLAIT_TEST_CASE=TEXT those whose names contain the text.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <set>

#include "plait/passes/plan.h"
#include "plait/plait.h"
#include "tests/conformance/runner.h"

namespace plait::conformance {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Every shader takes the driver tens of milliseconds, so in a quick run each Vulkan device, at each
// width, has its own share of the sample, unless PLAIT_TEST_WHOLE_SAMPLE=1.
constexpr uint64_t kVulkanShares = 5;

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

uint64_t share_of(const std::string& device) {
  if (device == "vulkan:minimal") return 0;
  return 1 + (device == "vulkan" ? 0 : 1) + (is_set("PLAIT_TEST_SECOND_WIDTH") ? 2 : 0);
}

Cases chosen(Cases cases, const std::string& device) {
  if (const char* text = std::getenv("PLAIT_TEST_CASE")) {
    std::erase_if(cases, [&](const Case& one) { return one.name.find(text) == std::string::npos; });
    return cases;
  }
  if (is_set("PLAIT_TEST_FULL")) return cases;
  cases = sample(cases);
  if (!device.starts_with("vulkan") || is_set("PLAIT_TEST_WHOLE_SAMPLE")) return cases;
  uint64_t position = 0;
  std::erase_if(cases, [&](const Case&) { return position++ % kVulkanShares != share_of(device); });
  return cases;
}

void expect_conforms(const Cases& cases, const std::string& device) {
  for (const Failure& failure : run_cases(chosen(cases, device), device)) {
    ADD_FAILURE() << device << ": " << failure.name << ": " << failure.report;
  }
}

TEST(Suite, HasEveryOpAtEveryDTypeEvenWhenSampled) {
  Cases cases;
  for (const auto family :
       {elementwise_cases, structure_cases, write_cases, ordering_cases, segment_cases,
        sparse_cases, control_cases, kernel_cases, reduction_cases, network_cases, library_cases}) {
    std::ranges::move(sample(family()), std::back_inserter(cases));
  }
  EXPECT_THAT(missing_from(cases), testing::IsEmpty());
  std::erase_if(cases, [](const Case& one) { return one.name.starts_with("Atanh float16"); });
  EXPECT_THAT(missing_from(cases), testing::ElementsAre("Atanh float16"));
}

// No user's graph may hold an internal op, so these are looked for in what the passes make.
TEST(Suite, LeadsToEveryInternalOpEvenWhenSampled) {
  Program program;
  for (const auto family :
       {write_cases, ordering_cases, segment_cases, sparse_cases, kernel_cases, tile_cases}) {
    for (const Case& one : sample(family())) {
      if (one.name.ends_with("int32") || one.name.starts_with("large")) build(one, program);
    }
  }
  const std::vector<passes::Target> targets = {{"cpu", &open_device("cpu")}};
  // The first three get no kernel from this device. Only what runs at once leads to the others,
  // which tests/runtime covers.
  std::set<std::string> reached = {"Blank",          "BoundKernel",    "FirstPositions", "Strided",
                                   "StridedInplace", "KernelOnMemory", "CastAndReduce"};
  for (const passes::Step& step : passes::compile(program.ir.main_graph(), targets).steps) {
    if (step.region == nullptr) continue;
    for (const Node& node : step.region->nodes()) reached.insert(node.op->name());
  }
  for (const OpDef* op : all_ops())
    EXPECT_TRUE(!op->is_internal() || reached.contains(op->name())) << op->name();
}

TEST(Suite, NoticesWhatIsOutOfBounds) {
  const auto claims = [](const char* name, double actual, double expected, Bound bound) -> Case {
    return {name, [=](Builder& b) {
              b.expect(b.input({3}, DType::kFloat32, repeated({1, 1, actual})),
                       repeated({1, 1, expected}), bound);
            }};
  };
  const double step = epsilon(DType::kFloat32);
  const Cases cases = {claims("near", 1 + 2 * step, 1, {2}),
                       claims("far", 1 + 3 * step, 1, {2}),
                       claims("either zero", -0.0, 0, {.signed_zeros = false}),
                       claims("the other zero", -0.0, 0, {2}),
                       claims("not a number", std::nan(""), 1, {2}),
                       claims("finite", 1, HUGE_VAL, {2})};
  std::vector<std::string> failed;
  for (const Failure& failure : run_cases(cases, "reference")) {
    failed.push_back(failure.name);
    EXPECT_THAT(failure.report, AllOf(HasSubstr(" at 2, not "), HasSubstr("graph main(")));
  }
  EXPECT_THAT(failed, testing::ElementsAre("far", "the other zero", "not a number", "finite"));
}

TEST(Suite, ResumesWithTheCasesOfTheBatchThatEndedIt) {
  std::vector<int> built;
  Cases cases;
  for (int i = 0; i < 70; ++i) {
    cases.push_back({cat(i), [&, i](Builder& b) {
                       built.push_back(i);
                       b.expect(b.input({1}, DType::kFloat32, repeated({1})), repeated({1}), {});
                     }});
  }
  // The second batch has the number 33, and so this follows its case 61.
  setenv("PLAIT_TEST_FIRST", "64", 1);
  testing::internal::CaptureStdout();
  EXPECT_THAT(run_cases(cases, "reference"), testing::IsEmpty());
  unsetenv("PLAIT_TEST_FIRST");
  EXPECT_EQ(
      testing::internal::GetCapturedStdout(),
      "-- starting 64 62\n-- starting 65 63\n-- starting 66 64 and those after it, together\n");
  EXPECT_THAT(built, testing::ElementsAre(62, 63, 64, 65, 66, 67, 68, 69));
}

class Conformance : public testing::TestWithParam<std::string> {};

TEST_P(Conformance, Elementwise) { expect_conforms(elementwise_cases(), GetParam()); }
TEST_P(Conformance, Structure) { expect_conforms(structure_cases(), GetParam()); }
TEST_P(Conformance, Writes) { expect_conforms(write_cases(), GetParam()); }
TEST_P(Conformance, Ordering) { expect_conforms(ordering_cases(), GetParam()); }
TEST_P(Conformance, Sparse) { expect_conforms(sparse_cases(), GetParam()); }
TEST_P(Conformance, Segments) { expect_conforms(segment_cases(), GetParam()); }
TEST_P(Conformance, Control) { expect_conforms(control_cases(), GetParam()); }
TEST_P(Conformance, Kernels) { expect_conforms(kernel_cases(), GetParam()); }
TEST_P(Conformance, Reductions) { expect_conforms(reduction_cases(), GetParam()); }
TEST_P(Conformance, Networks) { expect_conforms(network_cases(), GetParam()); }
TEST_P(Conformance, Packed) { expect_conforms(packed_cases(), GetParam()); }
TEST_P(Conformance, Library) { expect_conforms(library_cases(), GetParam()); }
TEST_P(Conformance, RandomGraphs) { expect_conforms(random_graphs(), GetParam()); }

// These are too large to interpret, and their tiles differ with the width of a vector.
class Tiles : public Conformance {};

TEST_P(Tiles, AreJoinedWithoutSeams) { expect_conforms(tile_cases(), GetParam()); }

// These need no oracle, so the reference takes them too.
class KnownAnswers : public Conformance {};

TEST_P(KnownAnswers, AreGiven) { expect_conforms(known_answers(), GetParam()); }

TEST_P(KnownAnswers, AnIndexOutOfRangeRaisesAndTheSessionCarriesOn) {
  const std::vector<std::pair<DType, Scalar>> strays = {
      {DType::kInt64, 50},         {DType::kInt64, -51},
      {DType::kInt64, INT64_MIN},  {DType::kInt64, (int64_t{1} << 32) + 1},
      {DType::kInt8, -128},        {DType::kUInt8, 255},
      {DType::kUInt64, UINT64_MAX}};
  for (const auto& [dtype, stray] : strays) {
    using Gather = Tensor (*)(const Operand&, const Operand&, int64_t);
    for (const Gather gather : {Gather(ops::index_select), ops::take_along_axis}) {
      Ir ir;
      {
        const GraphScope scope(ir.main_graph());
        const Tensor x = input({50}, DType::kFloat32, "x");
        output(gather(x, input({"n"}, dtype, "indices"), 0) + 1, "y");
      }
      Session session(ir, GetParam(), {.threads = 3, .guard_buffers = true});
      for (const int64_t count : {1, 37, 100'003}) {
        const Tensor indices = ops::zeros({count}, dtype);
        const TensorMap inputs = {{"x", ops::ones({50})}, {"indices", indices}};
        std::byte* middle = indices.raw_data() + count / 2 * dtype.bytes();
        stray.store(dtype, middle);
        // An error holds its index as an `int64`.
        const std::string shown = stray.fits(DType::kInt64) ? cat(stray) : "";
        EXPECT_THAT([&] { session.run(inputs); },
                    testing::Throws<Error>(AllOf(
                        testing::Property(&Error::kind, ErrorKind::kIndex),
                        testing::Property(&Error::what, AllOf(HasSubstr(shown), HasSubstr("50"))))))
            << dtype << " " << stray << " among " << count;
        Scalar(49).store(dtype, middle);
        EXPECT_EQ(session.run(inputs).at("y").at(count / 2).as<float>(), 2);
      }
    }
  }
}

TEST_P(KnownAnswers, AnyIndexIntoAnEmptyAxisRaises) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    output(ops::index_select(input({"n"}, DType::kFloat32, "x"), input({20}, DType::kInt32, "i")));
  }
  Session session(ir, GetParam(), {.guard_buffers = true});
  const TensorMap inputs = {{"x", ops::zeros({0})}, {"i", ops::zeros({20}, DType::kInt32)}};
  EXPECT_THAT([&] { session.run(inputs); },
              testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::kIndex)));
}

TEST_P(KnownAnswers, AGatherReachesPastTwoBillionElements) {
  // Pages that are never touched take no memory.
  constexpr int64_t kCount = (int64_t{1} << 32) + 100;
  void* pages = mmap(nullptr, kCount, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  const std::shared_ptr<void> owner(pages, [](void* done) { munmap(done, kCount); });
  auto* bytes = static_cast<uint8_t*>(pages);
  std::vector<int64_t> indices;
  std::vector<uint8_t> expected;
  for (uint8_t i = 1; i <= 70; ++i) {
    indices.push_back((int64_t{1} << (31 + i % 2)) + i);
    expected.push_back(bytes[indices.back()] = i);
  }
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    const Tensor x = input({"n"}, DType::kUInt8, "x");
    output(ops::index_select(x, input({70}, DType::kInt64, "indices")), "y");
  }
  const TensorMap inputs = {{"x", borrow(bytes, {kCount})}, {"indices", tensor(indices)}};
  const auto gather = [&] { return Session(ir, GetParam()).run(inputs).at("y"); };
  if (open_device(GetParam()).info().most_allocation_bytes < kCount) {
    EXPECT_THAT(gather,
                testing::Throws<Error>(testing::Property(&Error::kind, ErrorKind::kMemory)));
  } else {
    EXPECT_EQ(gather().to_vector<uint8_t>(), expected);
  }
}

std::string test_name(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, ':', '_');
  return name;
}

// `./dev test` runs this program again with subgroups of another width, for the devices that have
// subgroups.
auto with_gpus(std::vector<std::string> devices) {
  if (is_set("PLAIT_TEST_SECOND_WIDTH")) {
    devices.clear();
  } else {
    devices.insert(devices.end(), {"cuda", "vulkan:minimal"});
    if (is_set("PLAIT_TEST_FULL") || is_set("PLAIT_TEST_WHOLE_SAMPLE"))
      devices.emplace_back("cuda:generated");
  }
  devices.insert(devices.end(), {"vulkan", "vulkan:gpu"});
  return testing::ValuesIn(devices);
}

INSTANTIATE_TEST_SUITE_P(On, Conformance,
                         with_gpus({"reference:loops", "cpu:generated", "cpu:onednn", "cpu"}),
                         test_name);
INSTANTIATE_TEST_SUITE_P(On, Tiles,
                         with_gpus({"cpu:generated", "cpu:onednn", "cpu", "cpu:sse2", "cpu:avx2",
                                    "cpu:wide"}),
                         test_name);
INSTANTIATE_TEST_SUITE_P(On, KnownAnswers,
                         with_gpus({"reference", "reference:loops", "cpu:generated", "cpu:onednn",
                                    "cpu"}),
                         test_name);

}  // namespace
}  // namespace plait::conformance
