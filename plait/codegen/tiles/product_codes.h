// The right operand of a product, where it is made of integer codes of up to 8 bits.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "plait/codegen/tiles/code_stream.h"
#include "plait/codegen/tiles/panels.h"
#include "plait/codegen/tiles/product_plan.h"

namespace plait::codegen {

// Fixed codes, which are packed. A block of a panel is some *segments*, each of terms that share
// their scales: first those, then any zero points, and then a stream of codes.
class CodedOperand {
 public:
  using Register = loops::Register;

  // It comes between the kernel's inputs and its outputs, since it adds a packing to `result`.
  CodedOperand(TileEmitter& out, const Anchored& anchored, const ProductPlan& plan,
               TiledKernel& result);

  int buffer() const { return buffer_; }
  // Where a block of a panel starts. The next panel's follows it.
  Dim start_of(const Dim& batch, const Dim& block, const Dim& panel) const;

  // Stores the values of the block at `start`.
  void decode(const Dim& start, const DepthBlock& block, const Rows& to);
  // Adds the products of a few rows with it to `sums`, and stores no value. `left` gives an element
  // in every lane, and counts terms from the block's first.
  using Left = std::function<Register(int row, const Dim& term)>;
  void multiply(const Dim& start, const DepthBlock& block, int rows, const Left& left,
                const Rows& sums);

 private:
  struct Segment {
    Dim start;
    Dim first;  // Among the block's terms.
    int64_t terms;
  };
  // Gives a code less its zero point. Terms count from the cycle's first.
  using Steps = std::function<Register(int term, int vector)>;
  using Cycle = std::function<void(const Dim& first, int terms, const Steps& steps)>;

  Packing pack(const Anchored& anchored) const;
  void for_each_segment(const Dim& start, const DepthBlock& block,
                        const std::function<void(const Segment&)>& visit);
  void for_each_cycle(const Segment& segment, int least_fields, const Cycle& cycle);
  Register scale(const Segment& segment, int vector);

  TileEmitter& out_;
  const ProductPlan& plan_;
  const Codes& codes_;
  CodeStream stream_;
  // Zero points like the codes are a word of fields, and any others are floats.
  bool has_coded_zeros_, has_float_zeros_;
  int64_t header_size_, segment_size_;
  int buffer_;
};

// Codes that a few rows read in their own buffer, a *unit* at a time: a vector of words, or of
// bytes where each code has one. So a lane has neighbouring codes, and a field has every nth.
class StreamedOperand {
 public:
  using Register = loops::Register;

  StreamedOperand(TileEmitter& out, const Anchored& anchored, const std::vector<int>& buffers,
                  const ProductPlan& plan);

  // It serves only if this is 0, as each line of codes then starts a word.
  Dim misalignment(const Dim& batch) const;
  // Gives the sums, from the first of `rows` and of `columns`.
  Rows multiply(const Dim& batch, const Interval& rows, const Interval& columns);

 private:
  // Lanes run along whichever axis the codes do.
  void multiply_along_columns(const Dim& batch, const Interval& rows, const Interval& columns,
                              int units, const Rows& left, const Rows& sums);
  void multiply_along_terms(const Dim& batch, const Interval& rows, const Interval& columns,
                            const Rows& left, const Rows& sums);
  // Stores the scale and the zero point of some terms, as floats.
  void fill_groups(int scales, int zeros, const Stretch& along,
                   const std::function<Position(const Dim&)>& position);

  Dim address(const Dim& batch, const Dim& term, const Dim& column) const;
  // For the lanes that hold a unit's first `count` codes.
  Register mask_for(const Dim& count);
  // The fields of a unit. Each is its code less the zero point, once `offset` is taken off.
  std::vector<Register> load_unit(const Dim& address, Register mask);
  Register offset(int field, Register zero_point);
  // As many floats as a unit has codes, in the same order as those.
  std::vector<Register> load_fields(int buffer, const Dim& start);

  TileEmitter& out_;
  const Anchored& anchored_;
  const std::vector<int>& buffers_;
  const ProductPlan& plan_;
  const Codes& codes_;
  DType dtype_;
  CodeStream stream_;
  int unit_;  // In codes.
  int buffer_ = -1;
  Dim down_, across_;
};

}  // namespace plait::codegen
