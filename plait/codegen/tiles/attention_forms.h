// The two forms of attention, and what they are written with.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "plait/codegen/formula.h"
#include "plait/codegen/tiles/attention_plan.h"
#include "plait/codegen/tiles/panels.h"
#include "plait/codegen/tiles/softmax.h"

namespace plait::codegen {

class AttentionEmitter : public TileEmitter {
 public:
  using Number = formula::Number;
  using Operand = AttentionPlan::Operand;

  AttentionEmitter(const Anchored& anchored, const Attending& attending, const Processor& processor,
                   loops::Kernel& kernel);

  const AttentionPlan& plan() const { return plan_; }
  const Softmax& softmax() const { return softmax_; }
  // Starts the task, and gives its panels.
  Interval start();

  // Scratch for `lines` of the operand's, which `copy` can fill.
  Rows lines_for(Operand operand, const Dim& lines);
  // Copies these elements of an operand, scaled if it is the query. They may spill into the rest
  // of a square of vectors. With `turned`, each column becomes a row.
  void copy(Operand operand, const Stretch& lines, const Interval& columns, const Rows& to,
            bool turned = false);
  // All the lines of the key or the value, if vectors can be loaded from their own buffer.
  std::optional<Rows> find_in_place(Operand operand) const;
  // Hands over `sums` times `factors`, which has one column. Both start at the first of `rows`.
  void finish(const Interval& rows, const Rows& sums, const Rows& factors);

  Number number(Register value) { return {this, value}; }
  Number load_number(const Rows& from, const Dim& row, const Dim& column) {
    return number(load_vector(from.buffer, from.at(row, column)));
  }
  void store_number(const Rows& to, const Dim& row, const Dim& column, Number value) {
    store_vector(to.buffer, to.at(row, column), value.reg);
  }
  // `first_lanes`, for a count of any size.
  Number lanes_below(const Dim& count);

 private:
  bool reads_a_matrix(Operand operand, const Index& index, const Dim& line,
                      const Dim& column) const;

  const Anchored& anchored_;
  AttentionPlan plan_;
  std::vector<int> buffers_;
  BlockFiller filler_;
  Dim batch_;
  Softmax softmax_;
};

// Lanes run along the rows of each panel.
void attend_in_panels(AttentionEmitter& out, const Interval& panels);
// For so few rows that they would leave most lanes idle. Lanes run along the features.
void attend_by_rows(AttentionEmitter& out);

}  // namespace plait::codegen
