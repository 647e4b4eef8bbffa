// Where a matrix has entries, as the ops on it see that.
//
// One op serves both formats. Its first operands are `row` or `indptr`, and the columns; `format`
// says which. A decomposition asks a `Pattern` for each entry's row, or for each row's entries, and
// is given checked ids either way. All its arithmetic is in `int64`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::sparse {

// The start of an op's definition. Errors name `function`.
OpDef pattern_op(std::string name, std::string function, std::string doc);

// For inference. Making one checks the two operands.
struct PatternType {
  explicit PatternType(Call& call);

  TensorType ids(const Dim& count) const { return {dtype, {count}}; }
  static TensorType positions(const Dim& count) { return {DType::kInt64, {count}}; }
  // The `row` or the `indptr` of another matrix in this format.
  TensorType outer(const Dim& row_count, const Dim& entries) const {
    return ids(compressed ? row_count + 1 : entries);
  }
  // For an op whose last operand, if it is there, is the values: one of their slices at each place.
  TensorType with_values(Call& call, size_t operand, const Shape& places) const;
  // The length of an operand that must be a vector.
  static Dim length_of(Call& call, size_t operand, std::string_view name);

  bool compressed;
  DType dtype;
  Dim rows, cols, nnz;
};

// Requires that ids of `dtype` can count so many of `what`.
void require_countable(Call& call, DType dtype, const Dim& count, std::string_view what);

// Runs of consecutive places.
struct Spans {
  Tensor begins, lengths;
};

// The places of some spans, one after another.
struct Expansion {
  Tensor offsets;  // Where each span starts among them, and where the last ends.
  Tensor owners;   // For each place, its span.
  Tensor places;
};

// For decompositions.
class Pattern {
 public:
  explicit Pattern(const Application& in);

  bool is_compressed() const { return compressed_; }
  DType dtype() const { return inner_.dtype(); }
  const Dim& rows() const { return shape_[0]; }
  const Dim& cols() const { return shape_[1]; }
  Dim nnz() const { return inner_.numel(); }

  // Of each entry.
  Tensor row() const;
  Tensor col() const;
  // The columns of the entries at `positions`, of which no others are read.
  Tensor col(const Tensor& positions) const;
  // `row` or `indptr`, whichever the matrix holds.
  Tensor outer() const;
  // The operand that `PatternType::with_values` accepted, or ones.
  Tensor values(const Application& in, size_t operand) const;

  // Where the entries of `listed`, which are rows in range, stand once all are grouped by row. On
  // CSR this reads those rows alone.
  Spans spans(const Tensor& listed) const;
  // The positions of the entries at those places.
  Tensor positions(const Tensor& places) const;
  // `each`, which has a slice for each entry, in that order.
  Tensor grouped(const Tensor& each) const;

  // 0, once the first and the last element of an `indptr` are checked.
  Tensor sound_ends() const;
  // `measure_entries`, once `sound_ends` holds.
  void measure(const Tensor& count, const Dim& size) const;
  // The same for the length of all `spans`.
  Expansion expand(const Spans& spans, const Dim& size) const;
  // The `indptr` and the columns of entries with these checked ids, and the position of each.
  std::vector<Tensor> group_by_row(const Tensor& row, const Tensor& col, const Dim& rows) const;
  // In the dtype of the ids.
  Tensor narrow(const Tensor& x) const { return ops::cast(x, dtype()); }

 private:
  const Tensor& order() const;

  bool compressed_;
  Shape shape_;
  Tensor outer_, inner_;
  mutable Tensor order_;
};

// The start of an op that `check` applies. `describe` words its fault.
OpDef check_op(std::string name, OpDef::FaultRule describe);
// Zeros, but the run raises with `value` and `bound` wherever `holds` is false. The three
// broadcast. A check runs only if its result is used, so callers add it to one of theirs.
Tensor check(const OpDef& op, const Tensor& holds, const Operand& value, const Operand& bound);

// 0, once all of `ids` are checked. None of them is then negative.
Tensor once_checked(const Tensor& ids);
// Gives `count` the name `size`, but the run raises if ids of `dtype` cannot count that far.
void measure_entries(const Tensor& count, DType dtype, const Dim& size);

Tensor wide(const Operand& ids);
// Ids of any width, checked to lie in [0, extent).
Tensor ids_below(const Tensor& ids, const Dim& extent);
// The same for subscripts, of which a negative one counts from the end.
Tensor subscripts_into(const Tensor& subscripts, const Dim& extent);
// 0, 1, 2...
Tensor places_below(const Dim& count);
// `x`, stored, which keeps checks out of a gather's loop. The shorter that is, the more of its
// cache misses a processor waits for at once.
Tensor alone(const Tensor& x);
// Each element's predecessor, or -1.
Tensor shifted(const Tensor& x);
// Where each of `wanted` stands in the ascending vector `keys`.
Spans spans_of(const Tensor& keys, const Tensor& wanted);
// The `indptr` of entries with these rows, which ascend and are in range.
Tensor offsets_of(const Tensor& sorted_row, const Dim& rows);

// For element rules. About how many entries a row has.
inline constexpr int64_t kTypicalRow = 32;
// From `begin` up to `end`, as far as that lies within `extent`.
Element::Range range_within(Element& e, loops::Register begin, loops::Register end,
                            const Dim& extent, const Dim& typical);

}  // namespace plait::sparse
