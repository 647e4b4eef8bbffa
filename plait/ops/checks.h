// Checks of ids and of segments, for the ops that take them. A check runs for the elements that are
// used, so one that is followed by a gather costs what the gather does.
#pragma once

#include <cstdint>
#include <string>

#include "plait/graph/element.h"
#include "plait/graph/inference.h"

namespace plait::ops {

// For element rules. A `uint64` beyond the range of `int64` stays too large, rather than turn
// negative.
loops::Register to_int64(loops::Emitter& out, loops::Register value);
// For fault rules: a value that `to_int64` gave, which may stand for a greater one.
std::string reported(int64_t value);
// Compared without their signs, a negative `value` is above every `limit` too.
loops::Register is_unsigned(loops::Emitter& out, loops::Register value, loops::ScalarOp comparison,
                            loops::Register limit);
// The op's fault rule gets `value` and `bound`.
void fault_unless(Element& e, loops::Register holds, loops::Register value, loops::Register bound);

// For decompositions: `ids`, but the run raises an index error for one outside [0, extent), and
// what is fused with the check sees 0 instead.
Tensor checked_ids(const Tensor& ids, const Dim& extent);

// For inference: the number of segments, once the operand is known to be a vector that is not
// empty.
Dim count_segments(Call& call, size_t indptr);
// For element rules: the slices of one segment, out of `size`. If the operand `indptr` is malformed
// there, it faults and the range is empty.
Element::Range segment_at(Element& e, size_t indptr, const Dim& segment, const Dim& size);
// For inference: `segment_at` reads nothing where there are no segments, so cannot see that they
// leave slices over.
void require_segments_for(Call& call, const Dim& segments, const Dim& size);

// The fault rule of an op that uses `segment_at`. A fault gives the wrong offset and what it is at
// odds with: the size, the complement of a greater offset before it, or `kFirstOffset`.
inline constexpr int64_t kFirstOffset = INT64_MIN;
std::string describe_bad_indptr(int64_t offset, int64_t bound);

}  // namespace plait::ops
