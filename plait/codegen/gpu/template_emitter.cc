#include "plait/codegen/gpu/template_emitter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

bool is_short(const Dim& dim) {
  return dim.is_static() || (dim.atom() != nullptr && dim.atom()->is_symbol());
}

}  // namespace

Frame::Frame(const Job& job, const Node& anchor)
    : gpu(job.gpu),
      anchored(job.region, anchor, job.fixed),
      dtype(anchor.output()->dtype().arithmetic()),
      buffers(add_input_buffers(whole, job.region)) {
  whole.size_count = job.portable.size_count;
  add_output_buffers(whole, job.region, buffers);
}

int Frame::add_input(DType element, const Dim& elements) {
  const int position = static_cast<int>(anchored.region().inputs().size());
  whole.buffers.insert(whole.buffers.begin() + position,
                       {loops::Buffer::Role::kInput, element, elements});
  for (int& buffer : buffers) buffer += buffer >= position ? 1 : 0;
  return position;
}

Index TemplateEmitter::start_groups(const Shape& counts) {
  return unflatten(groups(counts.numel()), counts);
}

void TemplateEmitter::for_each_thread(const Shape& counts,
                                      const std::function<void(const Index&)>& body) {
  const Dim count = counts.numel();
  const Dim position = groups(ceil_div(count, threads())) * threads() + thread();
  if_below(position, count, [&] { body(unflatten(position, counts)); });
}

Dim TemplateEmitter::from_host(const Dim& value) { return is_short(value) ? value : size(value); }

Dim TemplateEmitter::let(const Dim& value, const Dim& extent) {
  if (extent == 1) return 0;
  const bool is_known = is_short(value) && provably_at_most(value + 1, extent);
  return is_known ? value : bind(value, extent);
}

Index TemplateEmitter::unflatten(Dim position, const Shape& extents) {
  Index index = Shape::filled(extents.size(), 0);
  position = let(position, extents.numel());
  for (int axis = extents.rank() - 1; axis >= 0; --axis) {
    if (extents[axis] == 1) continue;
    const Dim above = let(position / extents[axis], extents.slice(0, axis).numel());
    index[axis] = let(position - above * extents[axis], extents[axis]);
    position = above;
  }
  return index;
}

std::vector<Index> TemplateEmitter::run_at(const Dim& number, int length, const Shape& extents) {
  if (length == 1) return {unflatten(number, extents)};
  const int last = extents.rank() - 1;
  const Index first = unflatten(number, extents.with(last, extents.back() / length));
  std::vector<Index> run(length);
  for (int i = 0; i < length; ++i) run[i] = first.with(last, first.back() * length + i);
  return run;
}

Index TemplateEmitter::nearest_run(const Dim& number, int length, const Dim& extent) {
  const bool is_whole = extent % length == 0;
  const Dim runs = extent / length;
  const Dim first = is_whole ? let(min(number, runs - 1), runs) * length : number * length;
  Index run;
  for (int i = 0; i < length; ++i)
    run.push_back(is_whole ? first + i : let(min(first + i, extent - 1), extent));
  return run;
}

void TemplateEmitter::if_below(const Dim& position, const Dim& extent,
                               const std::function<void()>& body) {
  if (provably_at_most(position + 1, extent)) return body();
  if (!provably_at_most(extent, position)) when(within(position, extent), body);
}

void TemplateEmitter::hook(const std::function<void(Hook&)>& fill) {
  Hook made(kernel(), frame_.anchored, frame_.buffers, cat("h", kernel().register_count++, "_"));
  fill(made);
  append(made.finish());
}

void TemplateEmitter::hook_run(const Dim& number, int length, const Dim& extent,
                               const std::function<void(Hook&, const Dim&, int)>& visit) {
  const int together = extent % length == 0 ? length : 1;
  for (int done = 0; done < length; done += together) {
    const Dim own = (number * length + done) / together, count = extent / together;
    if_below(own, count, [&] {
      const Dim first = let(own, count) * together;
      hook([&](Hook& made) {
        for (int i = 0; i < together; ++i) visit(made, first + i, done + i);
      });
    });
  }
}

void assign_where(Hook& hook, loops::Register condition, std::span<const loops::Register> locals,
                  const std::function<loops::Register(int)>& element) {
  const auto assign = [&] {
    for (size_t i = 0; i < locals.size(); ++i)
      hook.out().assign(locals[i], element(static_cast<int>(i)));
  };
  condition.defined() ? hook.out().when(condition, assign) : assign();
}

Dim count_parts(const Gpu& gpu, const Dim& groups, int threads, const Dim& most) {
  return min(gpu.busy_threads / threads / max(groups, 1), most);
}

int side_for(const Dim& extent, int least, int most) {
  if (!extent.is_static()) return most;
  const auto covering = std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(extent, most)));
  return std::max(static_cast<int>(covering), least);
}

}  // namespace plait::codegen::gpu
