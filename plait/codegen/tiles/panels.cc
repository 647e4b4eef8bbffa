#include "plait/codegen/tiles/panels.h"

namespace plait::codegen {

void BlockFiller::fill(const Stretch& rows, const Stretch& columns, const Rows& to,
                       const Element& element) {
  const DType dtype = out_.kernel().buffers[to.buffer].dtype;
  emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
    hook.loop(rows.part, rows.extent, [&](const Dim& row) {
      hook.loop(columns.part, columns.extent, [&](const Dim& column) {
        hook.out().store(to.buffer, to.at(row - rows.part.begin, column - columns.part.begin),
                         hook.out().cast(element(hook, row, column), dtype));
      });
    });
  });
}

void BlockFiller::fill_transposing(const Stretch& rows, const Stretch& columns, const Rows& to,
                                   const Element& element) {
  const int lanes = out_.lanes();
  // An odd number of vectors, so that the lines fall in different sets of the cache.
  const int64_t stride = (ceil_div(Dim(rows.most), lanes).value() | 1) * lanes;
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

}  // namespace plait::codegen
