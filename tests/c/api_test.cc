#include "plait/c/api.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <thread>
#include <vector>

#include "plait/plait.h"

namespace plait {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Some floats, and the array that shows them.
struct Floats {
  explicit Floats(std::vector<float> given) : values(std::move(given)), count(std::ssize(values)) {}
  const PlaitArray* array() {
    return &(shown = {values.data(), values.size() * sizeof(float), "float32", &count, 1});
  }

  std::vector<float> values;
  int64_t count;
  PlaitArray shown{};
};

void expect_error(PlaitStatus status, PlaitStatus expected, const char* message) {
  EXPECT_EQ(status, expected) << plait_last_error();
  EXPECT_THAT(plait_last_error(), HasSubstr(message));
}

class CApi : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    Ir ir;
    {
      const GraphScope scope(ir.main_graph());
      const Tensor x = input({"n"}, DType::kFloat32, "x"),
                   marks = input({2}, DType::kFloat32, "marks"),
                   total = variable(tensor<float>({100}), "total");
      ops::add_(marks, 1);
      ops::add_(total, ops::sum(x));
      output(ops::concat({x, x * 2}), "y");
    }
    save(ir, path);
    const char* device = GetParam();
    const PlaitOptions options{sizeof(options), &device, 1, "full", 2};
    ASSERT_EQ(plait_load(path.c_str(), &options, &session), PLAIT_OK) << plait_last_error();
    ASSERT_EQ(plait_binding_create(session, &binding), PLAIT_OK);
    ASSERT_EQ(plait_bind_input(binding, "marks", marks.array()), PLAIT_OK);
  }
  void TearDown() override {
    plait_binding_free(binding);
    plait_session_free(session);
    std::filesystem::remove(path);
  }

  static std::vector<float> result(const PlaitBinding* of) {
    PlaitArray y{};
    EXPECT_EQ(plait_get_output(of, "y", &y), PLAIT_OK) << plait_last_error();
    EXPECT_STREQ(y.dtype, "float32");
    EXPECT_THAT(std::span(y.shape, y.rank), ElementsAre(y.bytes / sizeof(float)));
    const auto* first = static_cast<const float*>(y.data);
    return {first, first + y.bytes / sizeof(float)};
  }

  std::string path = cat(testing::TempDir(), "c-api-", getpid(), ".plait");
  PlaitSession* session = nullptr;
  PlaitBinding* binding = nullptr;
  Floats marks{{10, 20}};
};

INSTANTIATE_TEST_SUITE_P(On, CApi, testing::Values("cpu", "reference", "vulkan", "cuda"));

TEST_P(CApi, RunsOnTheCallersMemoryAtAnySize) {
  Floats x({1, 2}), none({});
  ASSERT_EQ(plait_bind_input(binding, "x", x.array()), PLAIT_OK);
  x.values[1] = 5;
  ASSERT_EQ(plait_run(binding), PLAIT_OK) << plait_last_error();
  EXPECT_THAT(result(binding), ElementsAre(1, 5, 2, 10));
  ASSERT_EQ(plait_bind_input(binding, "x", none.array()), PLAIT_OK);
  ASSERT_EQ(plait_run(binding), PLAIT_OK) << plait_last_error();
  EXPECT_THAT(result(binding), ElementsAre());
  EXPECT_THAT(marks.values, ElementsAre(12, 22));
}

TEST_P(CApi, FillsABoundOutputAndFeedsAResultBack) {
  Floats x({3}), y({0, 0, 0, 0});
  ASSERT_EQ(plait_bind_input(binding, "x", x.array()), PLAIT_OK);
  ASSERT_EQ(plait_run(binding), PLAIT_OK);
  PlaitArray first{};
  ASSERT_EQ(plait_get_output(binding, "y", &first), PLAIT_OK);
  ASSERT_EQ(plait_bind_input(binding, "x", &first), PLAIT_OK);
  ASSERT_EQ(plait_bind_output(binding, "y", y.array()), PLAIT_OK);
  ASSERT_EQ(plait_run(binding), PLAIT_OK) << plait_last_error();
  EXPECT_THAT(y.values, ElementsAre(3, 6, 6, 12));

  ASSERT_EQ(plait_bind_input(binding, "x", x.array()), PLAIT_OK);
  expect_error(plait_run(binding), PLAIT_ERROR_VALUE, "\"y\"");
  expect_error(plait_get_output(binding, "y", &first), PLAIT_ERROR_VALUE, "until a run has");
  ASSERT_EQ(plait_bind_output(binding, "y", nullptr), PLAIT_OK);
  ASSERT_EQ(plait_run(binding), PLAIT_OK);
  EXPECT_THAT(result(binding), ElementsAre(3, 6));
}

TEST_P(CApi, AResultThatIsBoundOutlivesLaterRunsAndFailures) {
  Floats x({3}), wrong({0});
  ASSERT_EQ(plait_bind_input(binding, "x", x.array()), PLAIT_OK);
  ASSERT_EQ(plait_run(binding), PLAIT_OK);
  PlaitArray first{};
  ASSERT_EQ(plait_get_output(binding, "y", &first), PLAIT_OK);
  ASSERT_EQ(plait_bind_input(binding, "x", &first), PLAIT_OK);
  for (Floats* given : {&wrong, &marks, &marks}) {
    ASSERT_EQ(plait_bind_input(binding, "marks", given->array()), PLAIT_OK);
    const Tensor others[] = {tensor<float>({77, 77}), tensor<float>({88, 88})};
    EXPECT_EQ(plait_run(binding), given == &wrong ? PLAIT_ERROR_VALUE : PLAIT_OK);
  }
  EXPECT_THAT(result(binding), ElementsAre(3, 6, 6, 12));
}

TEST_P(CApi, ThreadsShareASessionAndItsVariables) {
  Floats total({7});
  ASSERT_EQ(plait_write_variable(session, "total", total.array()), PLAIT_OK);
  const auto work = [&](float value) {
    Floats x({value}), own({0, 0});
    PlaitBinding* mine = nullptr;
    ASSERT_EQ(plait_binding_create(session, &mine), PLAIT_OK);
    plait_bind_input(mine, "x", x.array());
    plait_bind_input(mine, "marks", own.array());
    for (int turn = 0; turn < 10; ++turn) EXPECT_EQ(plait_run(mine), PLAIT_OK);
    EXPECT_THAT(result(mine), ElementsAre(value, 2 * value));
    EXPECT_STREQ(plait_last_error(), "");
    plait_binding_free(mine);
  };
  expect_error(plait_run(binding), PLAIT_ERROR_VALUE, "\"x\"");
  {
    const std::jthread one(work, 1), other(work, 100);
  }
  ASSERT_EQ(plait_read_variable(session, "total", total.array()), PLAIT_OK);
  EXPECT_THAT(total.values, ElementsAre(1017));
}

TEST_P(CApi, ABindingOutlivesItsSessionsHandle) {
  Floats x({4});
  plait_session_free(std::exchange(session, nullptr));
  ASSERT_EQ(plait_bind_input(binding, "x", x.array()), PLAIT_OK);
  ASSERT_EQ(plait_run(binding), PLAIT_OK);
  EXPECT_THAT(result(binding), ElementsAre(4, 8));
}

TEST_P(CApi, DescribesItsPorts) {
  std::vector<std::string> described;
  for (const int32_t kind : {PLAIT_INPUTS, PLAIT_OUTPUTS, PLAIT_VARIABLES}) {
    const PlaitPort* ports = nullptr;
    size_t count = 0;
    ASSERT_EQ(plait_ports(session, kind, &ports, &count), PLAIT_OK);
    for (const PlaitPort& port : std::span(ports, count)) {
      described.push_back(cat(port.name, ' ', port.dtype, ' ', port.rank, ' ', port.shape[0], ' ',
                              port.dimensions[0], port.written != 0 ? " written" : ""));
    }
  }
  EXPECT_THAT(described, ElementsAre("x float32 1 -1 n", "marks float32 1 2 2 written",
                                     "y float32 1 -1 2*n", "total float32 1 1 1 written"));
}

TEST_P(CApi, RefusesWhatIsWrongAndCarriesOn) {
  Floats x({1, 2});
  const auto bind = [&](const auto& change) {
    PlaitArray array = *x.array();
    change(array);
    return plait_bind_input(binding, "x", &array);
  };
  static constexpr int64_t kNegative = -2;
  expect_error(bind([](PlaitArray& a) { a.bytes = 4; }), PLAIT_ERROR_VALUE, "f32[2] takes 8");
  expect_error(bind([](PlaitArray& a) { a.dtype = "real"; }), PLAIT_ERROR_TYPE, "\"real\"");
  expect_error(bind([](PlaitArray& a) { a.shape = &kNegative; }), PLAIT_ERROR_VALUE, "negative");
  expect_error(bind([](PlaitArray& a) { a.rank = SIZE_MAX; }), PLAIT_ERROR_VALUE, "rank");
  expect_error(bind([](PlaitArray& a) { a.data = nullptr; }), PLAIT_ERROR_VALUE, "data is null");
  expect_error(plait_bind_input(binding, "mark", x.array()), PLAIT_ERROR_VALUE, "\"marks\"");
  expect_error(plait_run(nullptr), PLAIT_ERROR_VALUE, "binding is null");
  expect_error(plait_read_variable(session, "total", x.array()), PLAIT_ERROR_VALUE, "is f32[1]");
  ASSERT_EQ(bind([](PlaitArray& a) { a.dtype = "int32"; }), PLAIT_OK);
  expect_error(plait_run(binding), PLAIT_ERROR_TYPE, "\"x\"");
  EXPECT_THAT(marks.values, ElementsAre(10, 20));

  PlaitSession* other = session;
  expect_error(plait_load("/nowhere.plait", nullptr, &other), PLAIT_ERROR_FILE, "nowhere.plait");
  EXPECT_EQ(other, nullptr);
  const PlaitOptions unsized{};
  expect_error(plait_load(path.c_str(), &unsized, &other), PLAIT_ERROR_VALUE, "struct_size");
  const char* device = "cpuu";
  const PlaitOptions misspelt{sizeof(misspelt), &device, 1};
  expect_error(plait_load(path.c_str(), &misspelt, &other), PLAIT_ERROR_DEVICE, "cpuu");

  ASSERT_EQ(plait_bind_input(binding, "x", x.array()), PLAIT_OK);
  EXPECT_EQ(plait_run(binding), PLAIT_OK);
}

}  // namespace
}  // namespace plait
