// What the stand-in's NVRTC gives for a cubin or for PTX, and its driver loads.
#pragma once

#include <array>
#include <cstdint>

namespace stand_in {

// A shared object for the host follows it.
struct Image {
  static constexpr std::array<char, 8> kMark = {'s', 't', 'a', 'n', 'd', '-', 'i', 'n'};

  std::array<char, 8> mark = kMark;
  int32_t architecture = 0, is_ptx = 0;
  uint64_t bytes = 0;
};

}  // namespace stand_in
