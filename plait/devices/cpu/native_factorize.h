// Kernels that put ids in a table: to label them in order of first appearance, or to look for
// others.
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

template <typename Id>
size_t isin_workspace(int64_t count, int64_t candidate_count, int threads);

// Writes whether each id is among the candidates.
template <typename Id>
void isin(const Id* ids, int64_t count, const Id* candidates, int64_t candidate_count, bool* found,
          std::byte* workspace, int threads);

}  // namespace plait::cpu::native
