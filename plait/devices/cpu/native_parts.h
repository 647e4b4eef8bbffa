// Labels ids on several threads, when more are distinct than a table in the cache could hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace plait::cpu::native {

template <typename Id>
size_t parts_workspace(int64_t count, int threads);

// As `factorize`. Gives nothing if one part has far more than its share of the distinct ids, which
// takes a freak of the hash.
template <typename Id>
std::optional<int64_t> factorize_in_parts(const Id* ids, int64_t count, Id* labels, Id* distinct,
                                          std::byte* workspace, int threads);

}  // namespace plait::cpu::native
