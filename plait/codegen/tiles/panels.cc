#include "plait/codegen/tiles/panels.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {

void BlockFiller::fill(const Stretch& rows, const Stretch& columns, const Rows& to,
                       const Element& element) {
  const DType dtype = out_.kernel().buffers[to.buffer].dtype;
  // With a loop over runs, the quotient is the same in all lanes.
  const auto for_each_column = [&](Hook& hook, const TileEmitter::Turn& turn) {
    const int64_t run = columns.run;
    if (run == 0) return hook.loop(columns.part, columns.extent, turn);
    hook.loop({columns.part.begin / run, ceil_div(columns.part.end, run)},
              ceil_div(columns.extent, run), [&](const Dim& number) {
                const Dim size =
                    columns.extent % run == 0 ? Dim(run) : min(columns.extent - number * run, run);
                hook.loop({0, size}, run, [&](const Dim& i) { turn(number * run + i); });
              });
  };
  emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
    hook.loop(rows.part, rows.extent, [&](const Dim& row) {
      for_each_column(hook, [&](const Dim& column) {
        hook.out().store(to.buffer, to.at(row - rows.part.begin, column - columns.part.begin),
                         hook.out().cast(element(hook, row, column), dtype));
      });
    });
  });
}

void BlockFiller::fill_transposing(const Stretch& rows, const Stretch& columns, const Rows& to,
                                   const Element& element) {
  const int lanes = out_.lanes();
  const int64_t stride = out_.spread_stride(rows.most);
  const Rows staged{out_.scratch(stride * lanes), 0, stride};
  out_.loop("column", columns.part, columns.extent, lanes, [&](const Dim& first) {
    const Dim count = columns.part.size() % lanes == 0
                          ? Dim(lanes)
                          : out_.let("count", min(columns.part.end - first, lanes), lanes);
    out_.if_less(count, lanes, [&] { clear(staged.buffer, 0, stride * lanes); });
    fill({{first, first + count}, columns.extent, lanes}, rows, staged,
         [&](Hook& hook, const Dim& column, const Dim& row) { return element(hook, row, column); });
    out_.loop("row", {0, rows.part.size()}, rows.most, lanes, [&](const Dim& row) {
      transpose_square(out_, staged.from(0, row), to.from(row, first - columns.part.begin));
    });
  });
}

void BlockFiller::clear(int buffer, const Dim& start, const Dim& count) {
  out_.loop("zero", {0, count}, count, out_.lanes(),
            [&](const Dim& at) { out_.store_vector(buffer, start + at, out_.vector_of(0)); });
}

std::vector<int> add_packing_inputs(Packing& packing, const Anchored& anchored) {
  std::vector<int> buffers(anchored.region().values().size(), -1);
  for (const int position : packing.inputs) {
    const Value& input = *anchored.region().inputs()[position];
    buffers[input.id] = add_buffer(
        packing.loops, {loops::Buffer::Role::kInput, input.dtype(), input.shape().numel()});
  }
  return buffers;
}

int add_packing(TiledKernel& kernel, Packing packing) {
  loops::Buffer packed =
      *std::ranges::find(packing.loops.buffers, loops::Buffer::Role::kOutput, &loops::Buffer::role);
  packed.role = loops::Buffer::Role::kInput;
  kernel.packing = std::move(packing);
  return add_buffer(kernel.loops, std::move(packed));
}

}  // namespace plait::codegen
