// What fusion knows of a kernel in the making, and how often that would compute an element.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "plait/graph/accesses.h"
#include "plait/passes/fuse.h"

namespace plait::passes::fusion {

// One place in a kernel's code that needs an element of a value.
struct Demand {
  size_t kernel;
  Index index;
  std::vector<Dim> loops;  // Around that place, within the kernel's loops over its result.
  bool pinned = false;     // It cannot move out of any of them.
  double share = 1;        // How often the conditions around it hold.
  int depth = 0;
  int guard = 0;  // Tells apart the conditions and data indices around it, which share no code.
  bool in_segment = false;  // One of the loops has bounds from data.
  int hook = -1;            // The operand of the kernel's anchor that it is for, if any.
};

struct Kernel {
  Group group;
  int position = 0;  // Of its last node.
  Index variables;   // Over its domain.
  // The axes that pick a row, once a reduction has fixed them. Their loops are the outermost.
  std::optional<Ints> row_axes;
  std::vector<std::pair<const Node*, int>> staged;
  int accesses = 0;
  int segment_loops = 0;
  // Of the anchor: the variables of its own loops, and its demand's `depth`.
  std::vector<Dim> terms;
  int anchor_depth = 0;
  bool scatters = false;  // Its turns may write the same element.
  // A GPU's threads will take its operands' elements one by one, whatever rows those have.
  bool is_by_element = false;
};

double extent_of(const Dim& variable);
bool mentions(const Index& index, const Dim& variable);
Ints axes_used(const Kernel& kernel, const Index& index);
Ints loop_order(const Kernel& kernel, const std::optional<Ints>& row_axes);
// Whether the demand is for one element a row, where the row is picked by the result's axes alone.
bool is_per_row(const Demand& demand);
// Drops the innermost of `loops` that the demand's code moves out of.
void hoist(const Demand& demand, std::vector<Dim>& loops);
// How often the demand is met, given that its code moves out of every loop that it can.
double count_evaluations(const Kernel& kernel, const Demand& demand,
                         const std::optional<Ints>& row_axes);
bool exceeds(double evaluations, const Node& node);
// Whether it is met once for each entry of a sparse structure, to be combined with others.
bool is_per_entry(const Kernel& kernel, const Demand& demand);
// Whether data picks the element, and the sizes do not tell how often each will be picked. It may
// be a hundred times, as for a graph's edges, or for one in a million, as for a sample.
bool is_picked_unknown_times(const Kernel& kernel, const Demand& demand);
// What part of its loops' turns an access within a segment takes. Segments seldom overlap, so all
// the loops that pick one together reach each entry about once.
double share_of_segments(const Kernel& kernel, const Demand& demand, const Access& access);

// By value: whether it is an integer, wider than a bit, that light work makes from bits, positions
// and scalars alone.
std::vector<bool> find_logic(const Graph& graph);
// Whether the demand is for one element of a result of bits.
bool is_for_bits(const Demand& demand, const Kernel& kernel);

}  // namespace plait::passes::fusion
