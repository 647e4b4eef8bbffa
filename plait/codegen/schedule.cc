#include "plait/codegen/schedule.h"

#include "plait/codegen/math.h"

namespace plait::codegen {

void schedule_for_vectors(loops::Kernel& kernel, int vector_bytes) {
  const auto schedule = [&] {
    privatize_inner_totals(kernel);
    demote_atomics(kernel);
    reshape_loops(kernel);
    distribute(kernel, vector_bytes);
    copy_targets(kernel);
    privatize_totals(kernel);
    block_sums(kernel);
    share_serial_loop(kernel);
    find_parallel_loops(kernel);
    split_edges(kernel);
    prefetch_picks(kernel);
    vectorize(kernel, vector_bytes);
  };
  measuring_bounds(kernel, [&] { assuming_nonempty(kernel, schedule); });
  expand_math(kernel);
}

}  // namespace plait::codegen
