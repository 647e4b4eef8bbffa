#include "plait/devices/plugin.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>

#include "plait/devices/export_device.h"
#include "plait/devices/host.h"
#include "plait/devices/plugin_device.h"
#include "plait/graph/loops/emitter.h"
#include "plait/graph/region.h"
#include "plait/plait.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

auto fails(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(AllOf(testing::Property(&Error::kind, kind),
                                      testing::Property(&Error::what, HasSubstr(text))));
}

// Puts the plugins of tests/devices/plugins, and a folder of its own, on the search path.
class Plugins : public testing::Test {
 protected:
  void SetUp() override {
    scratch_ = testing::TempDir() + "plait-plugins-XXXXXX";
    ASSERT_NE(mkdtemp(scratch_.data()), nullptr);
    setenv("PLAIT_PLUGIN_PATH", cat(":", scratch_, "/absent:", built_, ":", scratch_).c_str(), 1);
  }
  void TearDown() override {
    unsetenv("PLAIT_PLUGIN_PATH");
    fs::remove_all(scratch_);
  }

  std::string built_ = fs::read_symlink("/proc/self/exe").parent_path() / "devices/plugins";
  std::string scratch_;
};

TEST_F(Plugins, AreListedWithTheReasonWhenUnusable) {
  std::ofstream(scratch_ + "/libplait_device_prose.so") << "This is not a library.\n";
  std::map<std::string, std::string> usable, unusable;
  for (const DeviceStatus& status : devices()) {
    (status.available ? usable : unusable)[status.name] = status.detail;
  }
  EXPECT_EQ(usable["leaky"], "a rectifier");
  EXPECT_TRUE(usable.contains("reference"));
  EXPECT_THAT(unusable["prose"], HasSubstr("libplait_device_prose.so cannot be loaded: "));
  EXPECT_THAT(unusable["stranger"], HasSubstr("does not export plait_device_plugin"));
  EXPECT_THAT(unusable["newer"], HasSubstr("version 2 of the plugin ABI, but this release has"));
  EXPECT_THAT(unusable["stalled"], HasSubstr("did not start: the driver is not installed"));
  EXPECT_THAT(unusable["truncated"], HasSubstr("its table lacks the function open"));
}

TEST_F(Plugins, AreOpenedOnceForEachVariant) {
  EXPECT_EQ(&open_device("leaky"), &open_device("leaky"));
  EXPECT_EQ(open_device("leaky:hot").info().description, "a hot rectifier");
  EXPECT_THAT([] { open_device("leaky:cold"); },
              fails(ErrorKind::kDevice, R"(device "leaky:cold": the only variant is hot)"));
  EXPECT_THAT([] { open_device("reference:x"); }, fails(ErrorKind::kDevice, "reference:loops"));
  EXPECT_THAT([] { open_device("leaky:"); }, fails(ErrorKind::kDevice, "NAME or NAME:VARIANT"));
  EXPECT_THAT([] { open_device("laeky"); }, fails(ErrorKind::kDevice, "leaky, newer, reference"));
}

TEST_F(Plugins, AreNamedNotLocated) {
  // As part of a path, this name would lead to a working plugin.
  fs::create_directory(scratch_ + "/libplait_device_sub");
  fs::copy_file(built_ + "/libplait_device_leaky.so", scratch_ + "/libplait_device_sub/plugin.so");
  for (const std::string& name :
       {std::string("sub/plugin"), std::string(), std::string("leaky\0", 6)}) {
    EXPECT_THAT([&] { open_device(name); }, fails(ErrorKind::kDevice, "there is no device"));
  }
}

Ir rectifier_between_others() {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  const Tensor x = input({"n", 2}, DType::kFloat32, "x");
  output(ops::leaky_relu(x - 4, 0.25) * 2, "y");
  return ir;
}

TEST_F(Plugins, InPlainCRunTheirPartOfAGraph) {
  Session session(rectifier_between_others(), {"leaky", "reference:loops"},
                  {.threads = 2, .guard_buffers = true});
  for (const int64_t rows : {3, 0, 5000}) {
    std::vector<float> x(2 * rows), expected(2 * rows);
    for (int64_t i = 0; i < 2 * rows; ++i) {
      x[i] = static_cast<float>(i % 9);
      expected[i] = (x[i] - 4) * (x[i] < 4 ? 0.5f : 2.0f);
    }
    EXPECT_EQ(session.run({{"x", tensor(x, {rows, 2})}}).at("y").to_vector<float>(), expected);
  }
  EXPECT_EQ(session.report().devices.at("leaky"), 1);
}

TEST_F(Plugins, ReportWhyTheyRefuseOrFail) {
  EXPECT_THAT([] { Session(rectifier_between_others(), "leaky"); },
              testing::ThrowsMessage<Error>(HasSubstr("it runs only LeakyRelu")));
  Session session(rectifier_between_others(), {"leaky:hot", "reference"});
  const TensorMap inputs = {{"x", tensor<float>({1, 2}, {1, 2})}};
  EXPECT_THAT([&] { session.run(inputs); },
              fails(ErrorKind::kDevice, R"(device "leaky:hot": the chip is too hot)"));
}

// Its buffers are the addresses of strings, so only its own `copy` reaches their bytes.
class RemoteDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  Claim claim(const Graph& region) const override {
    if (region.name() == "standard") throw std::logic_error("a standard exception");
    if (region.name() == "number") throw 7;
    if (region.name() == "greedy") throw std::bad_alloc();
    if (region.name() == "reusing") return {.kind = Claim::Kind::kLibrary, .reusable_input = 0};
    return {.kind = Claim::Kind::kGenerated,
            .channels_last = true,
            .reason = "by a whim",
            .choice = "it tossed a coin"};
  }
  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> /*sources*/,
                                                       int /*threads*/) const override {
    fail(ErrorKind::kUnsupported, "it has no compiler");
  }
  std::shared_ptr<Storage> allocate(size_t bytes) const override {
    auto memory = std::make_shared<std::string>(bytes, '.');
    last_allocation = memory;
    return Storage::borrow(memory.get(), bytes, memory);
  }
  void copy(CopyDirection direction, const PlaitBufferView& to, const PlaitBufferView& from,
            size_t bytes) const override {
    const auto address = [](const PlaitBufferView& view, bool on_host) {
      return view.offset + (on_host ? static_cast<char*>(view.buffer)
                                    : static_cast<std::string*>(view.buffer)->data());
    };
    std::memcpy(address(to, direction == CopyDirection::kToHost),
                address(from, direction == CopyDirection::kToDevice), bytes);
  }
  void synchronize() const override { fail(ErrorKind::kDevice, "the link is down"); }

  static inline std::weak_ptr<std::string> last_allocation;

 private:
  DeviceInfo info_ = {
      .description = "far away",
      .host_memory = false,
      .processor = {.vector_bytes = 16, .vector_registers = 24, .cache_bytes = int64_t{1} << 33}};
};

std::unique_ptr<Device> open_remote(const std::string& /*variant*/) {
  return std::make_unique<RemoteDevice>();
}

const PlaitPlugin& remote_table() { return *export_device<open_remote>(&host_table()); }

TEST(ExportedDevice, KeepsItsAnswersAndErrorsAcrossTheTable) {
  const auto device = open_plugin_device(remote_table(), "remote", "");
  EXPECT_EQ(device->info().processor.vector_bytes, 16);
  EXPECT_EQ(device->info().processor.vector_registers, 24);
  EXPECT_EQ(device->info().processor.cache_bytes, int64_t{1} << 33);
  const auto offer = [&](const char* name) { return device->claim(Graph(name)); };
  const Claim claim = offer("main");
  EXPECT_EQ(claim.kind, Claim::Kind::kGenerated);
  EXPECT_TRUE(claim.channels_last);
  EXPECT_EQ(claim.reason, "by a whim");
  EXPECT_EQ(claim.choice, "it tossed a coin");
  EXPECT_THAT([&] { offer("standard"); }, fails(ErrorKind::kDevice, "a standard exception"));
  EXPECT_THAT([&] { offer("number"); }, fails(ErrorKind::kDevice, "of an unknown type"));
  EXPECT_THAT([&] { offer("greedy"); }, fails(ErrorKind::kMemory, "out of memory"));
  EXPECT_THAT([&] { offer("reusing"); }, fails(ErrorKind::kDevice, "would reuse input 0"));
  EXPECT_THAT([&] { device->compile({}, 1); }, fails(ErrorKind::kUnsupported, "no compiler"));
  EXPECT_THAT([&] { device->synchronize(); }, fails(ErrorKind::kDevice, "the link is down"));
}

TEST(ExportedDevice, OwnsItsMemory) {
  const auto device = open_plugin_device(remote_table(), "remote", "");
  auto storage = device->allocate(8);
  EXPECT_EQ(storage->device(), "remote");
  std::string text = "abcdefgh";
  device->copy(CopyDirection::kToDevice, {storage->data(), 1}, {text.data(), 2}, 3);
  device->copy(CopyDirection::kWithinDevice, {storage->data(), 5}, {storage->data(), 1}, 2);
  device->copy(CopyDirection::kToHost, {text.data()}, {storage->data()}, 8);
  EXPECT_EQ(text, ".cde.cd.");
  EXPECT_FALSE(RemoteDevice::last_allocation.expired());
  storage.reset();
  EXPECT_TRUE(RemoteDevice::last_allocation.expired());
}

TEST(PluginTable, IsReadNoFurtherThanItsSize) {
  struct {
    PlaitPlugin known = remote_table();
    std::array<void*, 16> added{};
  } table;
  table.known.struct_size = sizeof(table);
  EXPECT_THROW(open_plugin_device(table.known, "longer", "")->synchronize(), Error);
  table.known.struct_size = offsetof(PlaitPlugin, synchronize);
  EXPECT_NO_THROW(open_plugin_device(table.known, "shorter", "")->synchronize());
  table.known.struct_size = offsetof(PlaitPlugin, copy);
  EXPECT_THAT([&] { open_plugin_device(table.known, "too short", ""); },
              fails(ErrorKind::kDevice, "lacks the function copy"));
}

TEST_F(Plugins, ThatDescribeNoProcessorAreGivenASmallOne) {
  const Device& device = open_device("leaky");
  const Processor& processor = device.info().processor;
  EXPECT_EQ(processor.vector_bytes, 0);
  EXPECT_EQ(processor.vector_registers, 16);
  EXPECT_EQ(processor.cache_bytes, 256 << 10);
  EXPECT_EQ(device.claim(rectifier_between_others().main_graph()).choice, "");
}

TEST_F(Plugins, GetHostMemoryByDefault) {
  const Device& device = open_device("leaky");
  const auto storage = device.allocate(4);
  std::string text = "abcd";
  device.copy(CopyDirection::kToDevice, {storage->data()}, {text.data()}, 4);
  device.copy(CopyDirection::kToHost, {text.data(), 2}, {storage->data(), 1}, 2);
  EXPECT_EQ(text, "abbc");
  EXPECT_EQ(storage->device(), "cpu");
}

void read_into(void* text, const char* bytes, size_t size) {
  static_cast<std::string*>(text)->assign(bytes, size);
}

TEST(HostTable, ShowsARegion) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  const Tensor x = input({size_symbol(0), 3}, DType::kInt16, "x");
  const Tensor weight = constant(tensor<int16_t>({4, 5, 6}));
  output(ops::cast(ops::reshape(x * weight, {3, size_symbol(0)}), DType::kBFloat16), "y");
  const PlaitHost& host = host_table();
  const PlaitRegion* region = to_handle(&ir.main_graph());
  const PlaitNode* mul = host.region_node(region, 0);
  const PlaitNode* reshape = host.region_node(region, 1);
  const PlaitNode* cast = host.region_node(region, 2);

  EXPECT_STREQ(host.node_op(reshape), "Reshape");
  EXPECT_EQ(host.node_operand(mul, 0), host.region_input(region, 0));
  EXPECT_EQ(host.node_result(cast, 0), host.region_output(region, 0));
  EXPECT_THAT((std::array<const void*, 5>{host.region_node(region, 3), host.region_input(region, 1),
                                          host.region_output(region, 1), host.node_operand(mul, 2),
                                          host.node_result(mul, 1)}),
              testing::Each(nullptr));

  const PlaitValue* given = host.node_operand(mul, 0);
  const PlaitValue* fixed = host.node_operand(mul, 1);
  EXPECT_STREQ(host.value_dtype(given), "int16");
  EXPECT_FALSE(host.value_is_static(given) || host.value_is_constant(given));
  EXPECT_TRUE(host.value_is_static(fixed) && host.value_is_constant(fixed));
  EXPECT_EQ(static_cast<const int16_t*>(host.value_data(fixed))[2], 6);

  const int64_t size = 7;
  std::array<int64_t, 2> values{};
  size_t count = 0;
  EXPECT_EQ(host.value_extents(given, &size, 1, values.data()), PLAIT_OK);
  EXPECT_THAT(values, ElementsAre(7, 3));
  EXPECT_EQ(host.node_integers(reshape, "shape", &size, 1, values.data(), 1, &count), PLAIT_OK);
  EXPECT_EQ(count, 2);
  EXPECT_THAT(values, ElementsAre(3, 3));
  EXPECT_NE(host.value_extents(given, nullptr, 0, values.data()), PLAIT_OK);

  std::string text;
  double number = 0;
  EXPECT_EQ(host.node_string(cast, "dtype", read_into, &text), PLAIT_OK);
  EXPECT_EQ(text, "bfloat16");
  EXPECT_EQ(host.node_float(cast, "dtype", &number), PLAIT_ERROR_TYPE);
  EXPECT_THAT([&] { throw_status(host.node_float(cast, "slope", &number), "plugin"); },
              fails(ErrorKind::kValue, R"(plugin: Cast has no attribute "slope")"));
  EXPECT_THAT([] { throw_status(99, "plugin"); }, fails(ErrorKind::kDevice, "99 and no message"));
  EXPECT_EQ(host.region_text(region, INT64_MAX, read_into, &text), PLAIT_OK);
  EXPECT_EQ(parse(text).main_graph().nodes().size(), 3);
}

TEST(HostTable, ShowsLoops) {
  loops::Kernel kernel = {.buffers = {{loops::Buffer::Role::kOutput, DType::kInt32, 1}}};
  loops::BlockEmitter emit(kernel);
  kernel.body = emit.collect([&] { emit.store(0, 0, emit.constant(1234, DType::kInt32)); });
  std::string text;
  EXPECT_EQ(host_table().loops_text(to_handle(&kernel), read_into, &text), PLAIT_OK);
  EXPECT_THAT(text, HasSubstr("1234"));
}

TEST(HostTable, SharesTheDiskCache) {
  const PlaitHost& host = host_table();
  std::string found = "untouched";
  EXPECT_EQ(host.cache_put("host\0a", 6, "x\0y", 3), PLAIT_OK);
  EXPECT_EQ(host.cache_get("host\0b", 6, read_into, &found), PLAIT_OK);
  EXPECT_EQ(found, "untouched");
  EXPECT_EQ(host.cache_get("host\0a", 6, read_into, &found), PLAIT_OK);
  EXPECT_EQ(found, std::string("x\0y", 3));
}

}  // namespace
}  // namespace plait
