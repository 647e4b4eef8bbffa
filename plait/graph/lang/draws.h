// What `Opcode::kRandom` gives. A draw is a hash of where it is made, so it is the same on every
// device and thread count.
//
// Each turn of a parallel loop has a key, and counts its draws from 0, those in calls included.
// The parallel loops are streams 1, 2... in order, and their turns are numbered in row-major order
// from 0. All the code outside them is turn 0 of stream 0.
#pragma once

#include <cstdint>

namespace plait::lang {

// These are written over an arithmetic, so that they serve numbers and the emitting of code alike.
// `Word` has `+`, `*`, `^` and `>>` with itself and with a constant of its width.

// SplitMix64's finaliser.
template <typename Word>
Word scramble64(Word x) {
  x = (x ^ (x >> uint64_t{30})) * uint64_t{0xbf58476d1ce4e5b9};
  x = (x ^ (x >> uint64_t{27})) * uint64_t{0x94d049bb133111eb};
  return x ^ (x >> uint64_t{31});
}

template <typename Word>
Word turn_key(Word seed, uint64_t stream, Word turn) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  return scramble64(scramble64(scramble64(seed) + (stream + 1) * kGolden) + turn * kGolden);
}

// From the two halves of the key. It stays within 32 bits, which vector lanes multiply quickly.
template <typename Word>
Word draw(Word key_low, Word key_high, Word count) {
  Word x = key_low + count * uint32_t{0x9e3779b9};
  x = (x ^ (x >> uint32_t{16})) * uint32_t{0x85ebca6b};
  x = (x ^ key_high ^ (x >> uint32_t{13})) * uint32_t{0xc2b2ae35};
  x = (x ^ (x >> uint32_t{16})) * uint32_t{0x85ebca6b};
  return x ^ (x >> uint32_t{15});
}

}  // namespace plait::lang
