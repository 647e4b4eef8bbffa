// Giving sampled edges small ids.
//
// Labelling the seeds, the rows and the columns together, in order of first appearance, does it
// all: the seeds are distinct if each is labelled with its own place, and a row is a seed if its
// label is below their number.
#include "plait/graph/data_sizes.h"
#include "plait/ops/sizes.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"

namespace plait::sparse {
namespace {

using Tensors = std::vector<Tensor>;

const OpDef& check_seeds_op = define(check_op("CheckSeeds", [](int64_t seed, int64_t place) {
  return cat("the seeds must be distinct, but ", seed, " is listed again at position ", place);
}));
const OpDef& check_rows_op = define(check_op("CheckRows", [](int64_t row, int64_t place) {
  return cat("each edge's row must be a seed, but edge ", place, " has the row ", row);
}));

std::vector<TensorType> infer_block(Call& call) {
  const PatternType pattern(call);
  call.check(!pattern.compressed, "the edges must be COO");
  const Dim seeds = PatternType::length_of(call, 2, "seeds");
  require_countable(call, pattern.dtype, seeds + 2 * pattern.nnz, "ids");
  return {pattern.ids(seeds + 1), pattern.ids(pattern.nnz), PatternType::positions(pattern.nnz),
          pattern.ids(seeds + call.get<Dim>("others"))};
}

Tensors label_edges(const Application& in) {
  const Pattern pattern(in);
  const Tensor seeds = pattern.narrow(ids_below(in[2], pattern.rows()));
  const Tensor row = pattern.narrow(pattern.row());
  const Dim count = seeds.numel();
  const Dim nnz = pattern.nnz();
  const Tensors factors = ops::apply_list_op(
      op_named("Factorize"), {ops::concat({seeds, row, pattern.narrow(pattern.col())})});
  const Tensor& labels = factors[0];
  const Tensor row_labels = window(labels, count, nnz);

  const Tensor place = places_below(count);
  const Tensor repeats = wide(window(labels, 0, count)) != place;
  // A repeat shifts the labels of the seeds after it, so only the first is sure to be one.
  const Tensor first_repeat = ops::min(ops::where(repeats, place, wide(count)));
  const Tensor sound =
      ops::sum(check(check_seeds_op, place != first_repeat, seeds, place)) +
      ops::sum(check(check_rows_op, wide(row_labels) < wide(count), row, places_below(nnz)));
  const Dim& others = in.get<Dim>("others");
  measure_as(factors[2] - wide(count) + sound, others);

  Tensors results = pattern.group_by_row(row_labels + pattern.narrow(sound),
                                         window(labels, count + nnz, nnz), count);
  results[0] = results[0] + pattern.narrow(sound);
  results.push_back(ops::first_slices(factors[1], count + others));
  return results;
}

const OpDef& to_block_op = define(
    pattern_op("SparseToBlock", "to_block",
               "The edges as CSR with a row for each seed, the old position of each, and the old "
               "id of each column: the seeds, and then `others`.")
        .operand("seeds", DTypes::kIntegers)
        .finds_size("others")
        .infer_list(infer_block)
        .decompose_list(label_edges));

}  // namespace

Block to_block(const Coo& edges, const Operand& seeds) {
  const ops::CallSite site(seeds);
  const Tensors results = apply_to(to_block_op, edges, {as_list(seeds)});
  return {moved<Csr>(results, {seeds.shape().numel(), results[3].numel()}, edges.values),
          results[3]};
}

}  // namespace plait::sparse
