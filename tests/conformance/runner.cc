#include "tests/conformance/runner.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <optional>
#include <set>

#include "plait/graph/op.h"
#include "plait/graph/text.h"
#include "plait/runtime/session.h"

namespace plait::conformance {
namespace {

constexpr size_t kCasesInASession = 32;
// More than most machines that run the tests have cores, and no divisor of most sizes.
constexpr int kThreads = 3;

bool within(double actual, double expected, DType dtype, const Bound& bound) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) == std::isnan(expected);
  if (actual == expected)
    return !bound.signed_zeros || std::signbit(actual) == std::signbit(expected);
  const double smallest_normal = dtype.arithmetic() == DType::kFloat32 ? 0x1p-126 : 0x1p-1022;
  if (actual == 0 && std::abs(expected) < 2 * smallest_normal) return true;
  // Below the normal range, the gap between floats stops shrinking.
  const double magnitude =
      std::max(std::abs(expected), dtype == DType::kFloat16 ? 0x1p-14 : smallest_normal);
  const double allowed =
      bound.relative * epsilon(dtype) * magnitude + bound.absolute * epsilon(dtype);
  return std::isfinite(expected) && std::abs(actual - expected) <= allowed;
}

std::optional<int64_t> first_difference(const Tensor& actual, const Tensor& expected,
                                        const Bound& bound) {
  const DType dtype = expected.dtype();
  const int64_t count = expected.numel();
  const int width = dtype.bytes();
  const Tensor actual_codes = actual.codes(), expected_codes = expected.codes();
  const std::byte* a = actual_codes.raw_data();
  const std::byte* b = expected_codes.raw_data();
  if (count == 0 || std::memcmp(a, b, count * width) == 0) return std::nullopt;
  for (int64_t i = 0; i < count; ++i, a += width, b += width) {
    if (std::memcmp(a, b, width) == 0) continue;
    if (!dtype.is_float() || !within(Scalar::load(dtype, a).as<double>(),
                                     Scalar::load(dtype, b).as<double>(), dtype, bound)) {
      return i;
    }
  }
  return std::nullopt;
}

std::optional<std::string> compare(const Tensor& actual, const Tensor& expected, const Bound& bound,
                                   std::span<const Tensor> inputs) {
  if (actual.type() != expected.type()) return cat("is ", actual.type(), ", not ", expected.type());
  const auto position = first_difference(actual, expected, bound);
  if (!position) return std::nullopt;
  const auto show = [&](const Tensor& tensor) {
    return tensor.at(*position).to_string(tensor.dtype());
  };
  std::string report =
      cat(actual.type(), " has ", show(actual), " at ", *position, ", not ", show(expected));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shape() == actual.shape()) report += cat("; x", i, " has ", show(inputs[i]));
  }
  return report;
}

std::optional<std::string> run_program(const Program& program, const std::string& device) {
  Session tested(program.ir, device, {.threads = kThreads, .guard_buffers = true});
  Session reference(program.ir, "reference");
  for (int run = 0; run < kRuns; ++run) {
    const Sizes& sizes = program.sizes[run];
    const auto when = [&] {
      return cat("in run ", run,
                 join(sizes, "",
                      [](const auto& size) { return cat(", ", size.first, " = ", size.second); }),
                 ": ");
    };
    // Each side has its own inputs, since the graph may write them.
    std::vector<Tensor> inputs, reference_inputs;
    for (const auto& feed : program.feeds) {
      inputs.push_back(feed(run, sizes));
      reference_inputs.push_back(inputs.back().copy());
    }
    std::vector<Tensor> actual(program.checks.size()), expected(program.checks.size());
    reference.run_into(reference_inputs, expected);
    try {
      tested.run_into(inputs, actual);
    } catch (const Error& error) {
      return when() + error.what();
    }
    for (size_t i = 0; i < actual.size(); ++i) {
      const Check& check = program.checks[i];
      Random unused(0);
      if (check.expected) check.expected(expected[i], sizes, unused);
      if (const auto report = compare(actual[i], expected[i], check.bound, inputs)) {
        return cat(when(), "y", i, " ", *report);
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Bound exact = {.signed_zeros = false};
      if (const auto report = compare(inputs[i], reference_inputs[i], exact, {})) {
        return cat(when(), "afterwards, x", i, " ", *report);
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> run_together(std::span<const Case> cases, const std::string& device) {
  Program program;
  std::optional<std::string> report;
  try {
    for (const Case& one : cases) build(one, program);
    report = run_program(program, device);
  } catch (const Error& error) {
    report = error.what();
  }
  if (report) *report += "\n" + to_text(program.ir, {.max_elements = 64});
  return report;
}

bool is_working(const std::string& device) {
  try {
    Tensor::zeros({DType::kInt32, {1}}, device).to("cpu");
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A real GPU's fault spoils the process. With PLAIT_TEST_FIRST, each attempt's number is printed,
// such a fault ends the process, and `bundle/jobs.py` starts another from the next number.
class Attempts {
 public:
  explicit Attempts(std::string device) : device_(std::move(device)) {
    if (const char* text = std::getenv("PLAIT_TEST_FIRST")) first_ = std::stoul(text);
  }

  bool is_past(size_t number) const { return number < first_.value_or(0); }

  std::optional<Failure> make(size_t number, std::span<const Case> cases) const {
    const std::string name =
        cat(cases.front().name, cases.size() > 1 ? " and those after it, together" : "");
    if (first_) std::cout << "-- starting " << number << ' ' << name << '\n' << std::flush;
    const std::optional<std::string> report = run_together(cases, device_);
    if (!report) return std::nullopt;
    if (first_)
      std::cout << "FAILED   " << name << '\n'
                << report->substr(0, report->find('\n')) << '\n'
                << std::flush;
    if (first_ && !is_working(device_)) std::_Exit(0);
    return Failure{name, *report};
  }

 private:
  std::string device_;
  std::optional<size_t> first_;
};

}  // namespace

std::vector<Failure> run_cases(std::span<const Case> cases, const std::string& device) {
  const Attempts attempts(device);
  std::vector<Failure> failures;
  for (size_t first = 0; first < cases.size(); first += kCasesInASession) {
    const auto batch = cases.subspan(first, std::min(kCasesInASession, cases.size() - first));
    // The batch's number is followed by one for each of its cases alone.
    size_t number = first + first / kCasesInASession;
    std::optional<Failure> together;
    if (!attempts.is_past(number) && !(together = attempts.make(number, batch))) continue;
    const size_t before = failures.size();
    for (const Case& one : batch) {
      if (attempts.is_past(++number)) continue;
      if (auto alone = attempts.make(number, {&one, 1})) failures.push_back(*alone);
    }
    if (together && failures.size() == before) failures.push_back(*together);
  }
  return failures;
}

Cases sample(Cases cases) {
  std::erase_if(cases, [](const Case& one) { return seed_of(one) % one.rarity != 0; });
  return cases;
}

std::vector<std::string> missing_from(std::span<const Case> cases) {
  std::set<std::string> present;
  for (const Case& one : cases) {
    Program program;
    build(one, program);
    for (const Node& node : program.ir.main_graph().nodes()) {
      present.insert(node.op->name());
      if (!node.inputs.empty()) present.insert(cat(node.op->name(), " ", node.inputs[0]->dtype()));
    }
  }
  std::vector<std::string> missing;
  const auto require = [&](const std::string& name) {
    if (!present.contains(name)) missing.push_back(name);
  };
  for (const OpDef* op : all_ops()) {
    if (op->is_internal()) continue;
    require(op->name());
    // A twin reaches a device as its pure op, whose dtypes are counted, and control flow as its
    // bodies.
    if (op->effect() != Effect::kPure || op->control() != Control::kNone || op->operands().empty())
      continue;
    if (op->is_measuring()) continue;  // The host reads only an `int64`.
    for (const DType dtype : DType::all()) {
      if (accepts(op->operands()[0].dtypes, dtype)) require(cat(op->name(), " ", dtype));
    }
  }
  return missing;
}

}  // namespace plait::conformance
