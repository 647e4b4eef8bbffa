#include "plait/codegen/gpu/procedures.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "plait/codegen/gpu/radix.h"
#include "plait/codegen/gpu/scan.h"
#include "plait/graph/op.h"
#include "plait/ops/sort_keys.h"

namespace plait::codegen::gpu {
namespace {

using loops::Register;
using loops::ScalarOp;

// The lines of an op's first operand, along its attribute `axis`.
struct Along {
  explicit Along(const Frame& frame)
      : node(frame.anchored.anchor()),
        axis(node.attributes.get<int64_t>("axis")),
        starts(node.inputs[0]->shape().with(axis, 1)),
        lines{starts.numel(), node.inputs[0]->shape()[axis]},
        result(frame.buffers[node.output()->id]) {}

  Register load(TemplateEmitter& out, const Dim& line, const Dim& place) const {
    return load_operand(out, 0, out.unflatten(line, starts).with(axis, place)).reg;
  }
  void store(TemplateEmitter& out, const Dim& line, const Dim& place, Register value) const {
    const Index index = out.unflatten(line, starts).with(axis, place);
    out.store(result, flatten_index(index, node.output()->shape()),
              out.cast(value, node.output()->dtype()));
  }

  const Node& node;
  int64_t axis;
  Shape starts;
  EqualLines lines;
  int result;
};

template <ScalarOp kOp>
Methods scan_lines(const Frame& frame) {
  const Along along(frame);
  const DType dtype = !frame.dtype.is_float() ? DType::integer(std::max(frame.dtype.bytes(), 4),
                                                               frame.dtype.is_signed())
                      : frame.gpu.float64     ? DType::kFloat64
                                              : DType::kFloat32;
  Scan scan{along.lines, kOp, dtype, std::bind_front(&Along::load, &along),
            [&](TemplateEmitter& out, const Dim& line, const Dim& place, Register, Register after) {
              along.store(out, line, place, after);
            }};
  // With no wider totals to hide it, regrouping would change the last places.
  scan.in_order = frame.dtype == DType::kFloat64;
  Methods methods;
  // Threads with a line each coalesce if enough lines lie side by side.
  const Dim beside = along.starts.slice(static_cast<int>(along.axis), along.starts.rank()).numel();
  if (const int team = full_team(frame.gpu); team > 1 && !scan.in_order) {
    offer(methods, "a scan by workgroups",
          {along.lines.length - 64, frame.gpu.subgroup_threads - beside},
          [&](loops::Method& method) { add_scan(method, frame, scan, team); });
  }
  offer(methods, "a scan by threads", {},
        [&](loops::Method& method) { add_scan(method, frame, scan, 1); });
  return methods;
}

Methods sort_lines(const Frame& frame) {
  const Along along(frame);
  const bool descending = along.node.attributes.get<bool>("descending");
  const Sort sort{along.lines, ops::key_dtype(along.node.inputs[0]->dtype()),
                  [&](TemplateEmitter& out, const Dim& line, const Dim& place) {
                    const Register key = ops::key_of(out, along.load(out, line, place));
                    return descending ? out.apply(ScalarOp::kNot, {key}) : key;
                  }};
  Methods methods;
  offer_sorts(methods, frame, sort, "a sort ", {},
              {along.lines.count, along.node.output()->shape()[along.axis]},
              [&](TemplateEmitter& out, const Sorted& sorted, const Index& at) {
                along.store(out, at[0], at[1], sorted.place(at[0], at[1]).reg);
              });
  return methods;
}

}  // namespace

int full_team(const Gpu& gpu) { return gpu.emulated ? 1 : std::min(gpu.most_threads, 128); }

void add_teams(loops::Method& method, const Frame& frame, int team, const Shape& counts,
               const std::function<void(TemplateEmitter&, const Index&)>& body) {
  TemplateEmitter out(frame, team > 1 ? team : threads_apart(frame.gpu, 128));
  method.dispatches.push_back(out.finish([&] {
    if (team > 1) return body(out, out.start_groups(counts));
    out.for_each_thread(counts, [&](const Index& index) { body(out, index); });
  }));
}

formula::Number load_operand(TemplateEmitter& out, size_t operand, const Index& index) {
  Register value;
  out.hook([&](Hook& hook) { value = hook.load(operand, index); });
  return {&out, value};
}

Methods run_procedure(const Job& job) {
  static const std::map<std::string_view, Methods (*)(const Frame&)> kByOp = {
      {"Argsort", sort_lines},
      {"Cumprod", scan_lines<ScalarOp::kMul>},
      {"Cumsum", scan_lines<ScalarOp::kAdd>},
      {"FirstPositions", find_first_positions},
      {"FollowSeeds", follow_seeds},
      {"Topk", sort_lines},
  };
  const Node& root = job.region.nodes().back();
  const auto found = kByOp.find(root.op->name());
  if (found == kByOp.end() || root.output()->shape().numel() == 0) return {};
  return found->second(Frame(job, root));
}

}  // namespace plait::codegen::gpu
