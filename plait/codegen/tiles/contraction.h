// What every template for a contraction asks of it, whatever the processor.
#pragma once

#include <optional>
#include <vector>

#include "plait/codegen/tiles/hooks.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

// A term of a contraction. Each is a row-major position among the variables of its role.
struct Position {
  Dim batch = 0, row = 0, tap = 0, inner = 0, column = 0;
};

// `index`, which is in the contraction's variables, at `position`.
Index index_at(const Contraction& contraction, const Index& index, const Position& position);

// `index` with each of `variables` replaced by the value in its place.
Index substituted(const Index& index, const Index& variables, const Index& values);

// A right operand whose elements are `(codes - zero_points) * scales`, of values in the region.
struct Codes {
  const Value* codes;
  const Value* scales = nullptr;  // Either of these may be missing.
  const Value* zero_points = nullptr;
  Index index, group;  // Of the code, and of those two, in the contraction's variables.
  int64_t run = 0;     // The terms share them in runs of this many, or if it is 0, all.
};

// Whether the operand's neighbours in memory lie along `variable`.
bool lies_along(const Anchored& anchored, size_t operand, const Index& index, const Dim& variable);
// Where the last tap steps over just the inner axis, the two are one longer run of memory.
void merge_last_tap(Contraction& contraction, const Dim& address);
// An axis of the batch along which the right operand is only a broadcast makes more rows instead.
Contraction with_most_rows(const Anchored& anchored, Contraction contraction);
// Weights that are made from far fewer elements are better made again than kept.
std::vector<int> inputs_to_pack(const Anchored& anchored, const Contraction& contraction);
// The right operand as small integers, if each run of terms has one scale for each column.
std::optional<Codes> find_codes(const Anchored& anchored, const Contraction& contraction);

}  // namespace plait::codegen
