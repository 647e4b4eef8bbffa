#include "plait/runtime/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "plait/graph/lang/code.h"
#include "plait/graph/reserved.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/statements.h"
#include "plait/runtime/executable.h"

namespace plait {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Scalar element(const Tensor& contiguous, int64_t position) {
  const DType dtype = contiguous.dtype();
  if (dtype.shares_words()) return contiguous.at(position);
  return Scalar::load(dtype, contiguous.raw_data() + position * dtype.bytes());
}

using Positions = std::ranges::iota_view<int64_t, int64_t>;

// Ascending, and outside them both tensors are zeros. A pool may be far too large to read whole.
std::vector<Positions> positions_in_use(const Tensor& a, const Tensor& b) {
  const int64_t count = a.numel(), word = a.dtype().word_bytes(), each = a.dtype().per_word();
  if (!is_reserved(a) || !is_reserved(b)) return {Positions(0, count)};
  std::vector<Stretch> stretches = stretches_of(a);
  std::ranges::copy(stretches_of(b), std::back_inserter(stretches));
  std::ranges::sort(stretches, {}, &Stretch::offset);
  std::vector<Positions> used = {Positions(0, 1)};
  int64_t done = 1;
  for (const auto& [offset, bytes] : stretches) {
    const auto first = static_cast<int64_t>(offset);
    const int64_t end = std::min((first + std::ssize(bytes) + word - 1) / word * each, count);
    if (end > done) used.emplace_back(std::max(first / word * each, done), end);
    done = std::max(done, end);
  }
  return used;
}

double median_magnitude(const Tensor& contiguous, const std::vector<Positions>& used) {
  std::vector<double> magnitudes;
  for (const int64_t position : std::views::join(used)) {
    const double magnitude = std::abs(element(contiguous, position).as<double>());
    if (std::isfinite(magnitude) && magnitude != 0) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return 1;
  const auto middle = magnitudes.begin() + (std::ssize(magnitudes) - 1) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

double error_between(const Scalar& got, const Scalar& expected, double magnitude) {
  if (!got.is_float()) return got.as<uint64_t>() == expected.as<uint64_t>() ? 0 : kInfinity;
  const auto a = got.as<double>(), b = expected.as<double>();
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (!std::isfinite(a) || !std::isfinite(b)) return kInfinity;
  // Scaled, so that nothing overflows near the ends of `float64`.
  const double scale = std::max(std::abs(b), magnitude);
  return std::abs(a / scale - b / scale) / (std::abs(b) / scale + magnitude / scale);
}

bool activates_blocks(const Ir& ir) {
  return std::ranges::any_of(codes_of(ir.main_graph()).distinct, [](const lang::CodePtr& code) {
    return std::ranges::count(code->sites, lang::Site::Kind::kExhaustion, &lang::Site::kind) > 0;
  });
}

// Everything that one run leaves behind.
NamedTensors observe(const Ir& ir, const TensorMap& inputs, const std::vector<std::string>& devices,
                     SessionOptions options) {
  // Threads would give the same blocks other slots, and so other tensors.
  if (activates_blocks(ir)) options.threads = 1;
  Session session(ir, devices, options);
  TensorMap own = inputs;
  for (const Port& port : session.inputs()) {
    if (port.written && own.contains(port.name)) own[port.name] = own[port.name].copy();
  }
  const TensorMap outputs = session.run(own);
  NamedTensors seen;
  for (const Port& port : session.outputs()) seen.emplace_back(port.name, outputs.at(port.name));
  for (const Port& port : session.inputs()) {
    if (port.written) seen.emplace_back(port.name, own.at(port.name));
  }
  for (const Port& port : session.variables()) {
    if (port.written) seen.emplace_back(port.name, session.read(port.name));
  }
  return seen;
}

// The first `count` nodes. Its outputs are the graph's so far, and the results that are yet to be
// read.
Ir prefix_of(const Graph& graph, size_t count) {
  std::vector<bool> read_later(graph.values().size());
  for (const Node& node : graph.nodes() | std::views::drop(count)) {
    for (const Value* value : node.inputs) read_later[value->id] = true;
  }
  Rewriter rewriter(graph);
  auto next = graph.outputs().begin();
  for (size_t position = 0; position <= count; ++position) {
    for (; next != graph.outputs().end() && next->position == position; ++next) {
      output(rewriter[next->value]);
    }
    if (position == count) break;
    const OriginScope origin(graph.nodes()[position]);
    rewriter.copy(graph.nodes()[position]);
  }
  for (; next != graph.outputs().end(); ++next) read_later[next->value->id] = true;
  for (const Node& node : graph.nodes() | std::views::take(count)) {
    for (const Value* value : node.outputs) {
      if (read_later[value->id]) output(rewriter[value]);
    }
  }
  return Ir(rewriter.graph().shared_from_this());
}

// Rounding alone takes a six-layer transformer in `float32` to nearly 1e-4.
double tolerance_of(const Graph& graph) {
  double tolerance = 1e-9;
  const auto allow_for = [&](DType dtype) {
    if (dtype == DType::kFloat32) tolerance = std::max(tolerance, 1e-3);
    if (dtype == DType::kFloat16) tolerance = std::max(tolerance, 1e-2);
    if (dtype == DType::kBFloat16) tolerance = std::max(tolerance, 5e-2);
  };
  for (const Node& node : graph.nodes()) {
    for (const Value* value : node.outputs) allow_for(value->dtype());
    if (const lang::CodePtr code = code_of(node.attributes))
      std::ranges::for_each(code->values, allow_for);
    for (const Body& body : bodies_of(node.attributes))
      tolerance = std::max(tolerance, tolerance_of(*body));
  }
  return tolerance;
}

// The difference with the largest error among those out of tolerance.
std::optional<Difference> worst(const std::vector<Comparison::Result>& results) {
  std::optional<Difference> found;
  for (const auto& [name, type, difference] : results) {
    if (difference.count > 0 && (!found || difference.error > found->error)) found = difference;
  }
  return found;
}

}  // namespace

Difference compare_tensors(const Tensor& got, const Tensor& expected, double tolerance) {
  if (got.dtype() != expected.dtype() || got.rank() != expected.rank()) {
    fail(ErrorKind::kValue, "cannot compare ", got.type(), " with ", expected.type());
  }
  if (got.shape() != expected.shape()) {
    return {.count = std::max<int64_t>({got.numel(), expected.numel(), 1}),
            .error = kInfinity,
            .dtype = got.dtype(),
            .shapes = Difference::Shapes{got.shape(), expected.shape()}};
  }
  const Tensor left = got.contiguous(), right = expected.contiguous();
  const std::vector<Positions> used = positions_in_use(left, right);
  const double magnitude = right.dtype().is_float() ? median_magnitude(right, used) : 1;
  Difference difference{.dtype = right.dtype()};
  int64_t largest = -1;
  for (const int64_t position : std::views::join(used)) {
    const double error =
        error_between(element(left, position), element(right, position), magnitude);
    if (error > tolerance) ++difference.count;
    if (largest < 0 || error > difference.error) {
      difference.error = error;
      largest = position;
    }
  }
  if (largest >= 0) {
    difference.index = unflatten_index(largest, left.shape()).sizes();
    difference.got = element(left, largest);
    difference.expected = element(right, largest);
  }
  return difference;
}

double default_tolerance(const Ir& ir) { return tolerance_of(ir.main_graph()); }

bool Comparison::agrees() const { return !worst(results); }

Comparison compare_with_reference(const Ir& ir, const TensorMap& inputs,
                                  const std::vector<std::string>& devices, double tolerance,
                                  const SessionOptions& options) {
  // What the options refuse is asked of the whole graph on `devices` alone: a prefix has more
  // outputs, and `reference` fuses nothing, so either may need a copy that the graph does not.
  SessionOptions lenient = options;
  lenient.strict_aliasing = lenient.require_inplace = false;
  const auto compare = [&](const Ir& part) {
    const NamedTensors got = observe(part, inputs, devices, &part == &ir ? options : lenient);
    const NamedTensors expected = observe(part, inputs, {"reference"}, lenient);
    std::vector<Comparison::Result> results;
    for (size_t i = 0; i < got.size(); ++i) {
      const auto& [name, tensor] = got[i];
      results.push_back(
          {name, tensor.type(), compare_tensors(tensor, expected[i].second, tolerance)});
    }
    return results;
  };

  Comparison comparison{.results = compare(ir)};
  const Graph& graph = ir.main_graph();
  std::optional<Difference> difference = worst(comparison.results);
  if (!difference || graph.nodes().empty()) return comparison;

  // The prefix of `agreeing` nodes agrees, and that of `differing` nodes differs.
  size_t agreeing = 0, differing = graph.nodes().size();
  while (differing - agreeing > 1) {
    const size_t middle = (agreeing + differing) / 2;
    if (std::optional<Difference> found = worst(compare(prefix_of(graph, middle)))) {
      differing = middle;
      difference = std::move(found);
    } else {
      agreeing = middle;
    }
  }
  comparison.culprit = {&graph.nodes()[differing - 1], *difference};
  return comparison;
}

}  // namespace plait
