// Labels ids 0, 1, 2... in order of first appearance.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::cpu::native {

// Tables hold positions and labels in 32 bits.
inline constexpr int64_t kMostIds = UINT32_MAX;

// `Id` is `uint32_t` or `uint64_t`, which serve signed ids too.
template <typename Id>
size_t factorize_workspace(int64_t count, int threads);

// Writes each id's label, and the id of each label. Gives the number of labels.
template <typename Id>
int64_t factorize(const Id* ids, int64_t count, Id* labels, Id* distinct, std::byte* workspace,
                  int threads);

}  // namespace plait::cpu::native
