#include "plait/runtime/session.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "plait/formats/file.h"
#include "plait/graph/rewriter.h"
#include "plait/runtime/admission.h"
#include "plait/runtime/explanation.h"
#include "plait/runtime/ports.h"
#include "plait/runtime/profiler.h"
#include "plait/runtime/replay.h"
#include "plait/runtime/report.h"
#include "plait/runtime/session_programs.h"

namespace plait {
namespace {

// A variable that the graph writes has memory that is the session's alone, and that is touched only
// on the session's turn. The data of any other never changes, so sessions and runs share it; to
// write such a variable is to replace it.
using Variables = std::vector<VariableState>;

// `data` must never change.
VariableState with_new_version(Tensor data) {
  static std::atomic<uint64_t> versions = 0;
  return {std::move(data), ++versions};
}

// What a session shares with its forks.
struct Shared {
  Shared(const Graph& graph, const std::vector<std::string>& devices, const SessionOptions& options)
      : warnings(admit(graph, options)),
        devices(devices),
        ports(graph),
        programs(copy_graph(graph), ports.symbols(), devices, options),
        writes_variables(std::ranges::any_of(ports.variables(), &Port::written)),
        has_device_memory(std::ranges::any_of(devices, DeviceMemory::of)) {
    for (size_t i = 0; i < graph.variables().size(); ++i) {
      const Tensor& data = graph.variables()[i]->data;
      const bool moves = !ports.variables()[i].written && programs.home_of(i) != data.device();
      first_values.push_back(with_new_version(moves ? programs.copy_home(i, data) : data));
      if (moves) data.storage()->release_pages();
    }
  }

  // A session's own state, with these values.
  std::shared_ptr<const Variables> own(Variables values) const {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!ports.variables()[i].written) continue;
      const Tensor source = std::exchange(values[i], {programs.copy_home(i, values[i].data)}).data;
      source.storage()->release_pages();
    }
    return std::make_shared<const Variables>(std::move(values));
  }

  std::vector<std::string> warnings, devices;
  Ports ports;
  SessionPrograms programs;
  bool writes_variables, has_device_memory;
  Variables first_values;
};

// Brings the outputs at `positions` to the host.
void fetch(std::span<Tensor> outputs, std::span<const size_t> positions, const LastRun& run) {
  Profiler* const profiler = run.trace.profiler;
  const int64_t start = profiler != nullptr ? profiler->now() : 0;
  int64_t bytes = 0;
  for (const size_t i : positions) {
    if (profiler != nullptr && !outputs[i].is_on_host()) bytes += outputs[i].nbytes().value();
    outputs[i] = outputs[i].to("cpu");
  }
  if (profiler != nullptr)
    profiler->note_copying(Profiler::Copying::kOutputs, run.instance->executable(), bytes, start);
}

}  // namespace

Precision precision_named(std::string_view name) {
  if (name == "full") return Precision::kFull;
  if (name == "tf32") return Precision::kTf32;
  fail(ErrorKind::kValue, R"(precision must be "full" or "tf32", but is )", quote(name));
}

struct Session::State {
  std::shared_ptr<const Variables> current_variables() const {
    const std::lock_guard lock(mutex);
    return variables;
  }

  void set_variables(Variables next) {
    auto shared_next = std::make_shared<const Variables>(std::move(next));
    const std::lock_guard lock(mutex);
    variables.swap(shared_next);
  }

  // With the executable that it used, or else the usual one.
  std::pair<std::shared_ptr<const Executable>, LastRun> last_run() const {
    std::unique_lock lock(mutex);
    const LastRun run = last;
    lock.unlock();
    if (run.instance == nullptr) return {shared->programs.first().usual_variant(), run};
    return {{run.instance, &run.instance->executable()}, run};
  }

  Copies run_op_by_op(const Ints& sizes, std::span<const Tensor> inputs, const Variables& state,
                      std::span<Tensor> outputs) const {
    std::vector<Tensor> data;
    for (const VariableState& variable : state) data.push_back(variable.data);
    const Program& program = shared->programs.whole();
    EagerContext context{shared->devices, program.threads()};
    std::vector<Tensor> results =
        replay(program.graph(), program.sizes(sizes), inputs, data, context);
    deliver(program.graph(), results, outputs);
    return {.forced = context.copied_bytes};
  }

  // As `run_into`. `profiler` may be null.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, bool keep_on_device,
           Profiler* profiler);

  std::shared_ptr<Shared> shared;
  std::mutex turn;           // Held to change a variable, or to read one that runs write.
  mutable std::mutex mutex;  // Guards the two below.
  std::shared_ptr<const Variables> variables;
  LastRun last;
};

void Session::State::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                         bool keep_on_device, Profiler* profiler) {
  const int64_t start = profiler != nullptr ? profiler->now() : 0;
  Shared& shared = *this->shared;
  const Ints sizes = shared.ports.bind(inputs);
  std::shared_ptr<const Instance> instance = shared.programs.first().instance(sizes);
  if (outputs.size() != shared.ports.outputs().size()) {
    fail(ErrorKind::kValue, "the graph has ", shared.ports.outputs().size(), " outputs, but ",
         outputs.size(), " were asked for");
  }
  // Only results that the run makes come to the host.
  std::vector<size_t> fetched;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) {
      if (!keep_on_device && shared.has_device_memory) fetched.push_back(i);
      continue;
    }
    const std::string& name = shared.ports.outputs()[i].name;
    check_tensor(outputs[i], instance->result_types()[i], "output", name);
    if (!outputs[i].is_writable())
      fail(ErrorKind::kValue, "output ", quote(name),
           ": it is read-only or shows an element twice");
  }
  const Graph& graph = shared.programs.whole().graph();
  LastRun run{.instance = std::move(instance), .op_by_op = is_entangled(graph, inputs)};
  run.trace.profiler = profiler;

  std::unique_lock turn(this->turn, std::defer_lock);
  if (shared.writes_variables) turn.lock();
  const std::shared_ptr<const Variables> held =
      shared.first_values.empty() ? nullptr : current_variables();
  const Variables& variables = held != nullptr ? *held : shared.first_values;
  try {
    if (run.op_by_op) {
      run.copies = run_op_by_op(sizes, inputs, variables, outputs);
    } else if (shared.programs.is_single()) {
      run.copies = run_bound(graph, *run.instance, inputs, variables, outputs, &run.trace);
    } else {
      const SessionPrograms::Fitted fitted = shared.programs.fit(inputs, variables);
      run.instance = fitted.program->instance(sizes);
      run.copies =
          run_bound(graph, *run.instance, fitted.inputs, fitted.variables, outputs, &run.trace);
    }
    if (!fetched.empty()) fetch(outputs, fetched, run);
  } catch (const Error& error) {
    throw Error(error.kind(), error.what() + shared.ports.note_on_failure());
  }
  if (profiler != nullptr) [[unlikely]] {
    profiler->note_run(run.instance, start);
    run.trace.profiler = nullptr;
  }
  const std::lock_guard lock(mutex);
  std::swap(last, run);
}

Session::Session(const Ir& ir, const std::string& device, SessionOptions options)
    : Session(ir, std::vector{device}, options) {}

Session::Session(const Ir& ir, const std::vector<std::string>& devices, SessionOptions options)
    : state_(std::make_unique<State>()) {
  options.debug_memory = options.debug_memory || debug_memory_is_set();
  state_->shared = std::make_shared<Shared>(ir.main_graph(), devices, options);
  Shared& shared = *state_->shared;
  if (shared.ports.symbols().empty()) state_->last.instance = shared.programs.first().instance({});
  state_->variables = shared.own(shared.first_values);
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<Port>& Session::inputs() const { return state_->shared->ports.inputs(); }
const std::vector<Port>& Session::outputs() const { return state_->shared->ports.outputs(); }
const std::vector<Port>& Session::variables() const { return state_->shared->ports.variables(); }
const std::vector<std::string>& Session::warnings() const { return state_->shared->warnings; }
size_t Session::input_position(std::string_view name) const {
  return position_of(inputs(), name, "input");
}
size_t Session::output_position(std::string_view name) const {
  return position_of(outputs(), name, "output");
}
int Session::threads() const { return state_->shared->programs.whole().threads(); }

TensorMap Session::run(const TensorMap& inputs, const TensorMap& outputs, bool keep_on_device) {
  std::vector<Tensor> given(this->inputs().size());
  std::vector<Tensor> results(this->outputs().size());
  for (const auto& [name, tensor] : inputs) given[input_position(name)] = tensor;
  for (const auto& [name, tensor] : outputs) results[output_position(name)] = tensor;
  run_into(given, results, keep_on_device);
  TensorMap named;
  for (size_t i = 0; i < results.size(); ++i)
    named.emplace(this->outputs()[i].name, std::move(results[i]));
  return named;
}

void Session::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                       bool keep_on_device) {
  state_->run(inputs, outputs, keep_on_device, nullptr);
}

Profile Session::profile(const TensorMap& inputs, int64_t runs) {
  if (runs < 1) fail(ErrorKind::kValue, "profile: runs must be at least 1, but is ", runs);
  std::vector<Tensor> given(this->inputs().size());
  for (const auto& [name, tensor] : inputs) given[input_position(name)] = tensor;
  state_->shared->ports.bind(given);
  if (is_entangled(state_->shared->programs.whole().graph(), given)) {
    fail(ErrorKind::kValue,
         "profile: an input that the graph writes overlaps another, so a run goes op by op, and "
         "uses none of the graph's kernels");
  }
  std::vector<std::pair<Tensor, Tensor>> originals;
  for (size_t i = 0; runs > 1 && i < given.size(); ++i) {
    if (this->inputs()[i].written) originals.emplace_back(given[i], given[i].copy());
  }
  Profiler profiler;
  Interruption interruption;
  for (int64_t left = runs; left > 0; --left) {
    std::vector<Tensor> results(outputs().size());
    state_->run(given, results, /*keep_on_device=*/false, &profiler);
    if (left == 1) break;
    for (const auto& [input, original] : originals) input.assign(original);
    interruption.check_if_due();
  }
  return std::move(profiler).finish();
}

Tensor Session::read(std::string_view name) const {
  const size_t position = position_of(variables(), name, "variable");
  std::unique_lock turn(state_->turn, std::defer_lock);
  if (variables()[position].written) turn.lock();
  return state_->current_variables()->at(position).data.copy_to("cpu");
}

void Session::write(std::string_view name, const Tensor& data) {
  const size_t position = position_of(variables(), name, "variable");
  check_tensor(data, variables()[position].type, "variable", name);
  const std::lock_guard turn(state_->turn);
  if (variables()[position].written)
    return state_->current_variables()->at(position).data.assign(data);
  Variables next = *state_->current_variables();
  next[position] = with_new_version(state_->shared->programs.copy_home(position, data));
  state_->set_variables(std::move(next));
}

void Session::reset() {
  const Variables& first = state_->shared->first_values;
  const std::lock_guard turn(state_->turn);
  Variables next = *state_->current_variables();
  for (size_t i = 0; i < next.size(); ++i) {
    if (variables()[i].written) {
      next[i].data.assign(first[i].data);
    } else {
      next[i] = first[i];
    }
  }
  state_->set_variables(std::move(next));
}

Session Session::fork() const {
  auto state = std::make_unique<State>();
  state->shared = state_->shared;
  state->last = state_->last_run().second;
  const std::lock_guard turn(state_->turn);
  state->variables = state->shared->own(*state_->current_variables());
  return Session(std::move(state));
}

void Session::save(const std::string& path) const {
  const GraphPtr graph = copy_graph(state_->shared->programs.whole().graph());
  const std::lock_guard turn(state_->turn);
  const std::shared_ptr<const Variables> values = state_->current_variables();
  for (size_t i = 0; i < values->size(); ++i)
    graph->set_data(graph->variables()[i], (*values)[i].data);
  plait::save(Ir(graph), path);
}

Report Session::report() const {
  const auto [executable, last] = state_->last_run();
  Report report = make_report(*executable, last);
  report.compilations = state_->shared->programs.compilations();
  return report;
}

Explanation Session::explanation() const {
  const auto [executable, last] = state_->last_run();
  Explanation explanation = plait::explain(*executable, last);
  explanation.report.compilations = state_->shared->programs.compilations();
  return explanation;
}

std::string Session::explain() const { return to_text(explanation()); }

}  // namespace plait
