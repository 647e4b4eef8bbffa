// Giving sampled edges small ids.
//
// Labelling the seeds and then the columns, in order of first appearance, gives the new ids, and
// the seeds are distinct if each is labelled with its own place. A sampler gives the edges seed by
// seed, so one walk beside the seeds finds `indptr`. Only if that walk fails are the rows labelled
// and sorted too: that work is on as many edges as are out of step, which is all of them or none.
#include "plait/graph/data_sizes.h"
#include "plait/ops/sizes.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"

namespace plait::sparse {
namespace {

using loops::Register;
using enum loops::ScalarOp;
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

// Each turn passes either an edge of the present seed, or that seed.
void follow_seeds(Element& e) {
  loops::Emitter& out = e.emitter();
  const Dim& seeds = e.shape(0)[0];
  const Dim& edges = e.shape(1)[0];
  const Register one = out.index(1);
  const Register next_seed = out.local(out.index(0));
  const Register next_edge = out.local(out.index(0));
  out.store(e.result_buffer(), 0, out.index(0));
  e.loop({seeds + edges}, [&](const Index& /*turn*/) {
    const Register seed = out.read(next_seed);
    const Register edge = out.read(next_edge);
    e.only_if(out.apply(kLess, {seed, out.index(seeds)}), [&] {
      const Dim place = e.bind(seed, seeds);
      const auto is_of_seed = [&] {
        return out.apply(kEqual, {e.load(0, {place}), e.load(1, {e.bind(edge, edges)})});
      };
      const Register stays = e.when(out.apply(kLess, {edge, out.index(edges)}), is_of_seed,
                                    out.constant(false, DType::kBool));
      e.only_if(stays, [&] { out.assign(next_edge, out.apply(kAdd, {edge, one})); });
      e.only_if(out.apply(kNot, {stays}), [&] {
        out.store(e.result_buffer(), place + 1, edge);
        out.assign(next_seed, out.apply(kAdd, {seed, one}));
      });
    });
  });
}

const OpDef& follow_seeds_op = define(
    OpDef(
        "FollowSeeds",
        "0, and where the run of each seed in turn ends in `row`. The last is the length of `row` "
        "if that holds nothing else. If a seed repeats, the runs may end sooner.")
        .internal()
        .operand("seeds", DTypes::kIds)
        .operand("row", DTypes::kIds)
        .infer([](Call& call) { return PatternType::positions(call.shape(0)[0] + 1); })
        .procedure([](const Node& /*node*/) { return Domain{{1}}; }, follow_seeds));

// 0, unless a seed repeats. That shifts the labels after it, so only the first is sure to be one.
Tensor once_distinct(const Tensor& seeds, const Tensor& labels) {
  const Tensor place = places_below(seeds.numel());
  const Tensor repeat = ops::min(ops::where(wide(labels) != place, place, wide(seeds.numel())));
  return ops::sum(check(check_seeds_op, place != repeat, seeds, place));
}

Tensors label_edges(const Application& in) {
  const Pattern pattern(in);
  const Tensor seeds = pattern.narrow(ids_below(in[2], pattern.rows()));
  const Dim count = seeds.numel();
  const Dim nnz = pattern.nnz();
  const Tensor walked = ops::apply_op(follow_seeds_op, {seeds, in[0]});
  const Tensor in_step = ops::select(walked, {count}) == wide(nnz);
  measure_as(ops::where(in_step, 0, wide(nnz)), in.get<Dim>("out_of_step"));
  const Dim unsorted = min(in.get<Dim>("out_of_step"), nnz);

  const Tensor row = ops::window(pattern.narrow(pattern.row()), 0, unsorted);
  const Tensors factors = ops::apply_list_op(
      op_named("Factorize"), {ops::concat({seeds, row, pattern.narrow(pattern.col())})});
  const Tensor& labels = factors[0];
  const Tensor row_labels = ops::window(labels, count, unsorted);
  const Tensor sound =
      once_distinct(seeds, ops::window(labels, 0, count)) +
      ops::sum(check(check_rows_op, wide(row_labels) < wide(count), row, places_below(unsorted)));
  const Dim& others = in.get<Dim>("others");
  measure_as(factors[2] - wide(count) + sound, others);

  const Tensor keys = row_labels + pattern.narrow(sound);
  const Tensor order = ops::argsort(keys);
  const Tensor indptr =
      ops::where(in_step, walked, offsets_of(ops::index_select(keys, order), count)) + sound;
  const Tensor positions =
      ops::concat({order, ops::window(places_below(nnz), unsorted, nnz - unsorted)});
  const Tensor indices = ops::index_select(ops::window(labels, count + unsorted, nnz), positions);
  // A product's loop should read these as plain arrays, from which it can prefetch its rows.

  return {alone(pattern.narrow(indptr)), alone(indices + pattern.narrow(sound)), positions,
          ops::first_slices(factors[1], count + others)};
}

const OpDef& to_block_op = define(
    pattern_op("SparseToBlock", "to_block",
               "The edges as CSR with a row for each seed, the old position of each, and the old "
               "id of each column: the seeds, and then `others`.")
        .operand("seeds", DTypes::kIntegers)
        .finds_size("out_of_step")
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
