// The C++ side of tensors in a device's memory. tests/python/test_device_tensors.py has the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "plait/plait.h"

namespace plait {
namespace {

using testing::ElementsAre;

const std::string kDevice = "vulkan";

TEST(DeviceTensors, GiveTheHostNoPointer) {
  const Tensor x = tensor<float>({1, 2, 3}).to(kDevice);
  EXPECT_EQ(x.device(), kDevice);
  EXPECT_EQ(x.to("vulkan:0").identity(), x.identity());
  EXPECT_THROW(x.data<const float>(), Error);
  EXPECT_THROW(x.raw_data(), Error);
}

TEST(DeviceTensors, AreReadConvertedAndPrinted) {
  const Tensor x = ops::transpose_(tensor<int>({1, 2, 3, 4, 5, -6}, {2, 3}).to(kDevice));
  EXPECT_EQ(x.at(1).as<int>(), 4);
  EXPECT_THAT(x.to_vector<double>(), ElementsAre(1, 4, 2, 5, 3, -6));
  const Tensor packed = x.convert(qint(4));
  EXPECT_EQ(packed.device(), kDevice);
  EXPECT_EQ(packed.at(5).as<int>(), -6);
  EXPECT_THAT(tensor_from_codes(packed.codes(), qint(4)).to_vector<int>(),
              ElementsAre(1, 4, 2, 5, 3, -6));
  std::ostringstream text;
  text << x;
  EXPECT_EQ(text.str(), "i32[3, 2] {1, 4, 2, 5, 3, -6}");
}

TEST(DeviceTensors, OverlapNothingInAnotherMemory) {
  const Tensor x = Tensor::zeros({DType::kFloat32, {8}}, kDevice);
  const Tensor same_address = borrow(x.address(), x.type());
  EXPECT_FALSE(x.may_overlap(same_address));
  EXPECT_FALSE(aliases(x, same_address));
}

TEST(DeviceTensors, StayThereOnlyIfASessionIsAsked) {
  Session session(parse(R"(
      graph main(%x: f32[n]) {
        %y = Add(%x, %x)
        output y = %y
      })"),
                  kDevice);
  const Tensor kept = session.run({{"x", tensor<float>({1, 2})}}, {}, true).at("y");
  EXPECT_EQ(kept.device(), kDevice);
  const Tensor fetched = session.run({{"x", kept}}).at("y");
  EXPECT_EQ(fetched.data<const float>()[1], 8);
}

}  // namespace
}  // namespace plait
