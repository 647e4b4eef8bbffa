// The Vulkan device's names and memory. test_vulkan.py has what needs kernels or a mock driver.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "plait/core/error.h"
#include "plait/devices/device.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Bytes = std::vector<std::byte>;

auto fails(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(AllOf(testing::Property(&Error::kind, kind),
                                      testing::Property(&Error::what, HasSubstr(text))));
}

Bytes random_bytes(size_t count, std::mt19937& random) {
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

void upload(const Device& device, const Storage& to, size_t offset, Bytes bytes) {
  device.copy(CopyDirection::kToDevice, {to.data(), offset}, {bytes.data()}, bytes.size());
  // The device must be done with them by now.
  std::ranges::fill(bytes, std::byte{0xEE});
}

Bytes download(const Device& device, const Storage& from, size_t offset, size_t count) {
  Bytes bytes(count);
  device.copy(CopyDirection::kToHost, {bytes.data()}, {from.data() + offset}, count);
  return bytes;
}

// Does at random to some of the device's memory what it does to a vector.
void expect_like_host_memory(const Device& device, unsigned seed, size_t size, int turns) {
  std::mt19937 random(seed);
  Bytes model = random_bytes(size, random);
  const std::shared_ptr<Storage> memory = device.allocate(size);
  upload(device, *memory, 0, model);
  for (int turn = 0; turn < turns; ++turn) {
    const size_t count = random() % (random() % 2 == 0 ? 9 : size);
    const size_t to = random() % (size - count + 1), from = random() % (size - count + 1);
    const auto value = static_cast<std::byte>(random());
    switch (random() % 7) {
      case 0:
      case 1:
        std::fill_n(model.begin() + to, count, value);
        device.fill({memory->data(), to}, count, value);
        break;
      case 2:
        std::memmove(model.data() + to, model.data() + from, count);
        device.copy(CopyDirection::kWithinDevice, {memory->data(), to}, {memory->data(), from},
                    count);
        break;
      case 3:
        upload(device, *memory, to, Bytes(model.begin() + from, model.begin() + from + count));
        std::memmove(model.data() + to, model.data() + from, count);
        break;
      case 4:
        ASSERT_TRUE(download(device, *memory, from, count) ==
                    Bytes(model.begin() + from, model.begin() + from + count))
            << "seed " << seed << ", turn " << turn;
        break;
      case 5:
        device.flush();
        break;
      default:
        if (random() % 4 == 0) device.synchronize();
    }
  }
  EXPECT_TRUE(download(device, *memory, 0, size) == model) << "seed " << seed;
  device.synchronize();
}

TEST(VulkanNames, LeadToOneDeviceForEachVariant) {
  const Device& device = open_device("vulkan");
  EXPECT_EQ(&open_device("vulkan:0"), &device);
  EXPECT_EQ(device.info().memory, "vulkan");
  EXPECT_EQ(open_device("vulkan:0,no-matrices,minimal").info().memory, "vulkan:minimal");
  EXPECT_EQ(open_device("vulkan:no-float64,gpu").info().memory, "vulkan:gpu,no-float64");
}

TEST(VulkanNames, AreRefusedWithWhatThereIs) {
  EXPECT_THAT([] { open_device("vulkan:99"); },
              fails(ErrorKind::kDevice, "there is no Vulkan device 99; Vulkan has vulkan:0 ("));
  EXPECT_THAT([] { open_device("vulkan:minmal"); },
              fails(ErrorKind::kDevice, R"((did you mean "minimal"?))"));
  for (const char* name : {"vulkan:-1", "vulkan:0,", "vulkan:,", "vulkan:gpu,0", "vulkan:0 ",
                           "vulkan:99999999999999999999999"}) {
    EXPECT_THAT([&] { open_device(name); }, fails(ErrorKind::kDevice, "the options are minimal"));
  }
}

TEST(VulkanNames, ChooseWhatIsScheduledFor) {
  const Gpu least = open_device("vulkan:minimal").info().processor.gpu.value();
  EXPECT_FALSE(least.emulated);
  EXPECT_EQ(least.most_threads, 128);
  EXPECT_THAT(least.matrix, testing::Each(0));
  EXPECT_FALSE(open_device("vulkan:no-float64,gpu").info().processor.gpu->float64);
}

class VulkanMemory : public testing::TestWithParam<std::string> {
 protected:
  const Device& device() { return open_device(GetParam()); }
};

TEST_P(VulkanMemory, IsCopiedAndFilledAtAnyByte) {
  expect_like_host_memory(device(), 1, 67, 3000);
  expect_like_host_memory(device(), 2, 700'001, 300);
  expect_like_host_memory(device(), 3, (9 << 20) + 3, 24);
}

TEST_P(VulkanMemory, ServesThreadsThatComeAndGo) {
  for (int round = 0; round < 2; ++round) {
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 3; ++seed)
      threads.emplace_back([&, seed] { expect_like_host_memory(device(), seed, 600'000, 60); });
  }
}

TEST_P(VulkanMemory, GetsWhatAThreadLeftPendingWhenItEnded) {
  const std::shared_ptr<Storage> memory = device().allocate(1 << 20);
  std::thread([&] { device().fill({memory->data()}, 1 << 20, std::byte{7}); }).join();
  EXPECT_TRUE(download(device(), *memory, 0, 1 << 20) == Bytes(1 << 20, std::byte{7}));
}

TEST_P(VulkanMemory, IsNotHandedOutAgainWhileWorkOnItIsPending) {
  constexpr size_t kSize = 1 << 20;
  std::shared_ptr<Storage> memory = device().allocate(kSize);
  device().fill({memory->data()}, kSize, std::byte{1});
  memory = nullptr;
  std::thread([&] {
    memory = device().allocate(kSize);
    upload(device(), *memory, 0, Bytes(kSize, std::byte{2}));
  }).join();
  device().synchronize();
  EXPECT_TRUE(download(device(), *memory, 0, kSize) == Bytes(kSize, std::byte{2}));
}

TEST_P(VulkanMemory, HasAlignedAddressesOfItsOwnEvenWhenEmpty) {
  const std::shared_ptr<Storage> a = device().allocate(0), b = device().allocate(1);
  EXPECT_NE(a->data(), nullptr);
  EXPECT_NE(a->data(), b->data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(b->data()) % kAlignment, 0);
  EXPECT_EQ(a->device(), GetParam());
}

TEST_P(VulkanMemory, RefusesWhatItDoesNotHave) {
  for (const size_t bytes : {size_t{1} << 50, SIZE_MAX}) {
    EXPECT_THAT([&] { device().allocate(bytes); },
                fails(ErrorKind::kMemory, "the most that the device gives at once is "));
  }
  const std::shared_ptr<Storage> memory = device().allocate(100);
  EXPECT_THAT([&] { download(device(), *memory, 50, 5000); },
              fails(ErrorKind::kValue, "reach past a buffer"));
  EXPECT_THAT([&] { download(device(), *Storage::allocate(8), 0, 8); },
              fails(ErrorKind::kValue, "does not lie in its memory"));
}

INSTANTIATE_TEST_SUITE_P(On, VulkanMemory, testing::Values("vulkan", "vulkan:minimal"),
                         [](const auto& info) { return info.index == 0 ? "mapped" : "staged"; });

}  // namespace
}  // namespace plait
