// Which forms attention gets, and how its keys are cut.
#include "plait/codegen/gpu/attention.h"

#include <algorithm>
#include <utility>

#include "plait/graph/op.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using Parts = AttentionTask::Parts;

loops::Dispatch attend(TemplateEmitter& out, const Attention& attention, const AttentionForm& form,
                       const std::optional<Parts>& parts) {
  return out.finish([&] {
    AttentionTask task(out, attention, form.tile, parts);
    form.emit(out, task);
    task.finish();
  });
}

// Each part's total and sums decay to the highest peak of all, as those of a block would.
void merge_parts(TemplateEmitter& out, const AttentionAxes& axes, const Parts& parts) {
  const Softmax softmax(out, axes, 1);
  out.for_each_thread({axes.batches, axes.rows, axes.width}, [&](const Index& index) {
    const auto row_of = [&](const Dim& part) {
      return (part * axes.batches + index[0]) * axes.rows + index[1];
    };
    const auto load = [&](int buffer, const Dim& at) { return Number{&out, out.load(buffer, at)}; };
    const auto read = [&](loops::Register local) { return Number{&out, out.read(local)}; };
    const loops::Register peak = out.local(softmax.first_peak().reg);
    out.loop(parts.count, [&](const Dim& part) {
      out.assign(peak, Softmax::raise(read(peak), load(parts.peaks, row_of(part) * 2)).reg);
    });
    const loops::Register total = out.local(out.zero()), sum = out.local(out.zero());
    out.loop(parts.count, [&](const Dim& part) {
      const Dim row = row_of(part);
      const Number decay = softmax.decay(load(parts.peaks, row * 2), read(peak));
      out.assign(total, mul_add(load(parts.peaks, row * 2 + 1), decay, read(total)).reg);
      out.assign(sum, mul_add(load(parts.sums, row * axes.width + index[2]), decay, read(sum)).reg);
    });
    const Number result = read(sum) * softmax.factor_for(read(total));
    out.hook([&](Hook& hook) {
      hook.store(axes.index_of(AttentionAxes::kResult, index[0], index[1], index[2]),
                 [&] { return result.reg; });
    });
  });
}

void attend_in_parts(loops::Method& method, const Attention& attention, const AttentionForm& form,
                     const Dim& parts) {
  constexpr int kThreads = 64;
  const AttentionAxes& axes = attention.axes;
  const DType dtype = attention.dtype;
  const Dim rows = parts * axes.batches * axes.rows;
  const int sums = add_temporary(method, attention.whole, rows * axes.width * dtype.bytes());
  const int peaks = add_temporary(method, attention.whole, rows * 2 * dtype.bytes());

  TemplateEmitter first(attention, form.tile.threads());
  const Parts stored{first.from_host(parts), first.output(sums, dtype, rows * axes.width),
                     first.output(peaks, dtype, rows * 2)};
  method.dispatches.push_back(attend(first, attention, form, stored));

  TemplateEmitter second(attention, std::min(kThreads, attention.gpu.most_threads));
  const Parts loaded{second.from_host(parts), second.input(sums, dtype, rows * axes.width),
                     second.input(peaks, dtype, rows * 2)};
  method.dispatches.push_back(second.finish([&] { merge_parts(second, axes, loaded); }));
}

void add_form(Methods& methods, const Attention& attention, const AttentionForm& form,
              const Dim& condition) {
  // A shorter part would not repay the storing of its sums.
  constexpr int kFewestKeys = 128, kMostParts = 128;
  const AttentionAxes& axes = attention.axes;
  const AttentionTile& tile = form.tile;
  const Dim groups = axes.batches * ceil_div(axes.rows, tile.rows.side()) *
                     ceil_div(axes.width, tile.columns.side());
  const Dim parts = count_parts(attention.gpu, groups, tile.threads(),
                                min(axes.keys_seen(axes.rows) / kFewestKeys, kMostParts));
  offer(methods, form.name + ", with the keys in parts", {condition, parts - 1},
        [&](loops::Method& method) { attend_in_parts(method, attention, form, parts); });
  offer(methods, form.name, {condition}, [&](loops::Method& method) {
    TemplateEmitter out(attention, tile.threads());
    method.dispatches.push_back(attend(out, attention, form, std::nullopt));
  });
}

}  // namespace

Methods tile_attention(const Job& job) {
  constexpr int kFewRows = 16;
  if (job.anchor == nullptr) return {};
  const Tiling tiling = job.anchor->op->tiling_rule()(*job.anchor).value();
  const auto* attending = std::get_if<Attending>(&tiling.form);
  if (attending == nullptr) return {};
  const Attention attention(job, *attending);
  Methods methods;
  if (job.gpu.emulated) {
    add_form(methods, attention, lane_attention(attention), 1);
    return methods;
  }
  add_form(methods, attention, staged_attention(attention, false), attention.axes.rows - kFewRows);
  add_form(methods, attention, staged_attention(attention, true), 1);
  return methods;
}

}  // namespace plait::codegen::gpu
