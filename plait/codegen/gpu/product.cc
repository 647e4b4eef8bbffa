// Which forms and tiles a product gets, and how its depth is cut.
#include "plait/codegen/gpu/product.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/tiles/contraction.h"
#include "plait/graph/op.h"
#include "plait/graph/quantized.h"

namespace plait::codegen::gpu {
namespace {

using loops::Register;

constexpr int kRun = Spread::kRun;
// With no more rows than this, reading the right operand is all the work, as in any reduction.
constexpr int kVectorRows = 1;

Shape tiles_of(const Product& product, const ProductForm& form) {
  return product.batch.append(
      {ceil_div(product.rows.numel(), form.rows), ceil_div(product.columns, form.columns)});
}

// Where a workgroup's sums go.
using Destination = std::function<void(const ProductTask& task, const Dim& part, const Dim& row,
                                       const Dim& run, std::span<const Register> sums)>;

void emit_tiles(TemplateEmitter& out, const Product& product, const ProductForm& form,
                const Dim& parts, const Destination& destination) {
  const Dim rows = product.rows.numel(), steps = ceil_div(product.depth.numel(), form.step);
  const Index group = out.start_groups(Shape{out.from_host(parts)}.append(tiles_of(product, form)));
  const int last = group.rank() - 1;
  ProductTask task{.item = group.slice(1, last - 1),
                   .row_tile = group[last - 1],
                   .column_tile = group[last],
                   .steps = {0, steps},
                   .step_count = steps};
  if (parts != 1) {
    const Dim each = out.from_host(ceil_div(steps, parts));
    task.steps = {out.let(min(group[0] * each, steps), steps + 1),
                  out.let(min((group[0] + 1) * each, steps), steps + 1)};
  }
  task.take = [&](const Dim& row, const Dim& run, std::span<const Register> sums) {
    out.if_below(row, rows, [&] { destination(task, group[0], out.let(row, rows), run, sums); });
  };
  form.emit(out, task);
}

loops::Dispatch multiply_whole(const Product& product, const ProductForm& form) {
  TemplateEmitter out(product, form.threads);
  return out.finish([&] {
    emit_tiles(out, product, form, 1,
               [&](const ProductTask& task, const Dim& /*part*/, const Dim& row, const Dim& run,
                   std::span<const Register> sums) {
                 product.store(out, task.item, out.unflatten(row, product.rows), run, sums);
               });
  });
}

// The sums of each part wait in a temporary, as [part, item, row, run, column].
void multiply_in_parts(loops::Method& method, const Product& product, const ProductForm& form,
                       const Dim& parts) {
  const Dim runs = ceil_div(product.columns, kRun);
  const Shape extents = product.batch.append({product.rows.numel(), runs});
  const Dim size = extents.numel() * kRun;
  const int temporary = add_temporary(method, product.whole, parts * size * product.dtype.bytes());

  TemplateEmitter first(product, form.threads);
  const int stored = first.output(temporary, product.dtype, parts * size);
  method.dispatches.push_back(first.finish([&] {
    emit_tiles(first, product, form, parts,
               [&](const ProductTask& task, const Dim& part, const Dim& row, const Dim& run,
                   std::span<const Register> sums) {
                 first.if_below(run, runs, [&] {
                   const Index index = task.item.append({row, run});
                   const Dim start = part * size + flatten_index(index, extents) * kRun;
                   for (int i = 0; i < kRun; ++i) first.store(stored, start + i, sums[i]);
                 });
               });
  }));

  constexpr int kThreads = 64;
  TemplateEmitter second(product, std::min(kThreads, product.gpu.most_threads));
  const int loaded = second.input(temporary, product.dtype, parts * size);
  method.dispatches.push_back(second.finish([&] {
    second.for_each_thread(extents, [&](const Index& index) {
      Registers sums(kRun);
      for (Register& sum : sums) sum = second.local(second.zero());
      second.loop(second.from_host(parts), [&](const Dim& part) {
        const Dim start = part * size + flatten_index(index, extents) * kRun;
        for (int i = 0; i < kRun; ++i)
          second.accumulate(loops::ScalarOp::kAdd, sums[i], second.load(loaded, start + i));
      });
      for (Register& sum : sums) sum = second.read(sum);
      const int rank = product.batch.rank();
      product.store(second, index.slice(0, rank), second.unflatten(index[rank], product.rows),
                    index.back(), sums);
    });
  }));
}

class Chooser {
 public:
  explicit Chooser(const Product& product) : product_(product), rows_(product.rows.numel()) {}

  Methods for_lanes() {
    const int lanes = product_.gpu.subgroup_threads;
    // A second row halves the loads of the right operand, unless it is often idle.
    add_cut(lane_form(product_, 2), lanes);
    add_cut(lane_form(product_, 1), 0);
    return std::move(methods_);
  }

  Methods for_groups() {
    constexpr int kLarge = 128, kMiddling = 64, kShort = 16;
    // A large tile's threads have so much to do at once that fewer keep the processor busy. In
    // `float64` they would have too few registers.
    if (product_.dtype == DType::kFloat32) {
      const ProductForm large = group_form(kLarge, kLarge);
      const Dim threads = tiles_of(product_, large).numel() * large.threads;
      add_whole(large, {rows_ - kMiddling, threads + 1 - product_.gpu.busy_threads / 2});
    }
    add_cut(group_form(kMiddling, kMiddling), 2 * kShort);
    add_cut(group_form(kShort, kMiddling), 0);
    return std::move(methods_);
  }

 private:
  ProductForm group_form(int rows, int columns) const {
    return matrix_form(product_, rows, columns).value_or(staged_form(product_, rows, columns));
  }

  void add_whole(const ProductForm& form, std::vector<Dim> conditions) {
    offer(methods_, form.name, std::move(conditions), [&](loops::Method& method) {
      method.dispatches.push_back(multiply_whole(product_, form));
    });
  }

  // For more than `fewer` rows.
  void add_cut(const ProductForm& form, int fewer) {
    // A shorter part would not repay the storing of its sums.
    constexpr int kFewestTerms = 128, kMostParts = 256;
    // The generic methods know nothing of packed weights.
    if (product_.packed < 0) fewer = std::max(fewer, kVectorRows);
    const Dim enough = fewer > 0 ? rows_ - fewer : Dim(1);
    const Dim parts = count_parts(product_.gpu, tiles_of(product_, form).numel(), form.threads,
                                  min(product_.depth.numel() / kFewestTerms, kMostParts));
    offer(methods_, form.name + ", with the depth in parts", {enough, parts - 1},
          [&](loops::Method& method) { multiply_in_parts(method, product_, form, parts); });
    add_whole(form, {enough});
  }

  const Product& product_;
  Dim rows_;
  Methods methods_;
};

// A real GPU reads a plain matrix at full speed whichever way it lies, so a copy would only take
// memory. Weights are quantised to save memory, so their floats are never kept.
std::optional<Packing> pack_weights(Product& product, bool is_matrix, bool backs_library) {
  constexpr int kPanel = 32, kNarrowestPanel = 8;
  const Anchored& anchored = product.anchored;
  const Value& weights = *anchored.anchor().inputs[1];
  std::vector<int> inputs = inputs_to_pack(anchored, product.contraction);
  if (inputs.empty() || dequantizer_of(weights) != nullptr ||
      (anchored.anchor().is("MatMul") && find_codes(anchored, product.contraction)))
    return std::nullopt;
  if (backs_library) {
    if (is_matrix) return std::nullopt;
    return product.pack(std::move(inputs), weights.dtype(), 1);
  }
  if (product.gpu.emulated) {
    if (provably_at_most(product.rows.numel(), kVectorRows)) return std::nullopt;
    return product.pack(std::move(inputs), product.dtype, lane_columns(product.columns));
  }
  if (is_matrix && anchored.place_of(1, product.contraction.right)) return std::nullopt;
  return product.pack(std::move(inputs), weights.dtype(),
                      side_for(product.columns, kNarrowestPanel, kPanel));
}

}  // namespace

Methods tile_product(const Job& job, std::optional<Packing>& packing) {
  if (job.anchor == nullptr) return {};
  const Tiling tiling = job.anchor->op->tiling_rule()(*job.anchor).value();
  const auto* contraction = std::get_if<Contraction>(&tiling.form);
  // A depthwise convolution shares no loads between columns.
  if (contraction == nullptr || contraction->is_depthwise()) return {};
  Product product(job, *contraction);
  packing = pack_weights(product, contraction->taps().is_static(), job.backs_library);
  Chooser chooser(product);
  Methods methods = job.gpu.emulated ? chooser.for_lanes() : chooser.for_groups();
  for (size_t i = 0; packing && i < methods.size(); ++i) {
    for (const loops::Dispatch& dispatch : methods[i].dispatches) {
      loops::walk(*dispatch.kernel, [&](const loops::Instruction& instruction) {
        std::erase(packing->replaced, instruction.buffer);
      });
    }
  }
  return methods;
}

}  // namespace plait::codegen::gpu
