// Where a product's elements come from and go to.
#include <utility>

#include "plait/codegen/gpu/product.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/contraction.h"
#include "plait/codegen/tiles/panels.h"

namespace plait::codegen::gpu {

using loops::Register;

Product::Product(const Job& job, const Contraction& given)
    : Frame(job), contraction(with_most_rows(anchored, given)) {
  std::erase_if(contraction.rows, std::mem_fn(&Dim::is_static));
  if (contraction.rows.empty()) contraction.rows.push_back(0);
  if (const auto place = anchored.place_of(0, contraction.left);
      place && contraction.padded_axes.empty())
    merge_last_tap(contraction, place->address);
  batch = extents_of_variables(contraction.batch);
  rows = extents_of_variables(contraction.rows);
  depth = extents_of_variables(contraction.depth);
  columns = extent_of_variable(contraction.column);
}

Index Product::at(const Index& index, const Index& item, const Index& row, const Index& term,
                  const Dim& column) const {
  const Index variables = contraction.batch.append(contraction.rows).append(contraction.depth);
  return substituted(index, variables.append({contraction.column}),
                     item.append(row).append(term).append({column}));
}

// As [item, panel, term, column]. The last column is repeated to fill its panel.
Packing Product::pack(std::vector<int> inputs, DType element, int width) {
  Packing packing{.inputs = std::move(inputs)};
  packing.replaced = packing.inputs;
  const std::vector<int> own = add_packing_inputs(packing, anchored);
  const Index items = contraction.right_batch();
  const Shape extents =
      extents_of_variables(items).append({ceil_div(columns, width)}).append(depth).append({width});
  const int output =
      add_buffer(packing.loops, {loops::Buffer::Role::kOutput, element, extents.numel()});
  Hook hook(packing.loops, anchored, own);
  NestEmitter& out = hook.out();
  out.loop(extents, NestEmitter::Loop::kResult, [&](const Index& turn) {
    const int count = items.rank();
    const Dim column = min(turn[count] * width + turn.back(), columns - 1);
    const Index values = turn.slice(0, count).append(turn.slice(count + 1, turn.rank() - 1));
    const Index index =
        substituted(contraction.right, items.append(contraction.depth).append({contraction.column}),
                    values.append({column}));
    out.store(output, flatten_index(turn, extents), out.cast(hook.load(1, index), element));
  });
  packing.loops.body = hook.finish();
  packed = add_input(element, extents.numel());
  panel = width;
  return packing;
}

Lines Product::left(const Index& item) const {
  const auto index = [this, item](const Index& row, const Index& term) {
    return at(contraction.left, item, row, term, 0);
  };
  Lines lines{.lines = rows,
              .terms = depth,
              .along_terms = !lies_along(anchored, 0, contraction.left, contraction.rows.back()) ||
                             lies_along(anchored, 0, contraction.left, contraction.depth.back()),
              .longest_run = longest_run_of(anchored.anchor().inputs[0]->dtype()),
              .element = [=](Hook& hook, const Index& row, const Index& term) {
                return hook.load(0, index(row, term));
              }};
  if (contraction.padded_axes.empty()) return lines;
  if (!lines.along_terms) lines.longest_run = 1;
  lines.exists = [this, index](Hook& hook, const Index& row, const Index& term) {
    return hook.is_within(0, index(row, term), contraction.padded_axes);
  };
  return lines;
}

Lines Product::right(const Index& item) const {
  const Index no_row = Shape::filled(rows.size(), 0);
  Lines lines{.lines = {columns},
              .terms = depth,
              .along_terms = lies_along(anchored, 1, contraction.right, contraction.depth.back()),
              .longest_run = longest_run_of(anchored.anchor().inputs[1]->dtype()),
              .element = [this, item, no_row](Hook& hook, const Index& column, const Index& term) {
                return hook.load(1, at(contraction.right, item, no_row, term, column[0]));
              }};
  if (packed < 0) return lines;
  const Index items = contraction.right_batch();
  const Dim panels = ceil_div(columns, panel);
  const Dim first =
      flatten_index(at(items, item, no_row, contraction.depth, 0), extents_of_variables(items)) *
      panels;
  lines.lines = {panels, panel};
  lines.along_terms = panel == 1;
  lines.element = [this, first](Hook& hook, const Index& column, const Index& term) {
    const Dim line = (first + column[0]) * depth.numel() + flatten_index(term, depth);
    return hook.out().cast(hook.out().load(packed, line * panel + column[1]), dtype);
  };
  return lines;
}

void Product::store(TemplateEmitter& out, const Index& item, const Index& row, const Dim& run,
                    std::span<const Register> sums) const {
  out.hook_run(run, Spread::kRun, columns, [&](Hook& hook, const Dim& column, int i) {
    const auto own = [&](const Index& index) {
      return at(index, item, row, contraction.depth, column);
    };
    hook.store(own(contraction.result), [&] {
      if (!contraction.addend) return sums[i];
      return hook.out().apply(loops::ScalarOp::kAdd,
                              {sums[i], hook.load(2, own(*contraction.addend))});
    });
  });
}

}  // namespace plait::codegen::gpu
