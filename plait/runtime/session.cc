#include "plait/runtime/session.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "plait/formats/file.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/verifier.h"
#include "plait/runtime/ports.h"
#include "plait/runtime/program.h"
#include "plait/runtime/replay.h"
#include "plait/runtime/report.h"

namespace plait {
namespace {

using Variables = std::vector<VariableState>;

// What a session shares with its forks.
struct Shared {
  Shared(const GraphPtr& graph, const std::vector<std::string>& devices, SessionOptions options)
      : ports(*graph),
        program(graph, ports.symbols(), devices, options.threads),
        options(options),
        writes_variables(std::ranges::any_of(ports.variables(), &Port::written)) {}

  Ports ports;
  Program program;
  SessionOptions options;
  bool writes_variables;
};

GraphPtr copy_graph(const Graph& graph, const Variables* variables = nullptr) {
  Rewriter rewriter(graph);
  for (size_t i = 0; variables != nullptr && i < variables->size(); ++i) {
    rewriter.graph().set_data(rewriter.graph().variables()[i], (*variables)[i].data);
  }
  return rewriter.run([&](const Node& node) { rewriter.copy(node); });
}

bool overlaps_another(const Tensor& tensor, std::span<const Tensor> others) {
  return std::ranges::any_of(others, [&](const Tensor& other) {
    return &other != &tensor && other.defined() && tensor.may_overlap(other);
  });
}

// Gives the caller an output, in the tensor that it bound if there is one.
void deliver(Tensor result, Tensor& output) {
  if (!output.defined()) {
    output = std::move(result);
  } else if (output.identity() != result.identity()) {
    output.assign(result);
  }
}

}  // namespace

struct Session::State {
  std::shared_ptr<const Variables> current_variables() const {
    const std::lock_guard lock(mutex);
    return variables;
  }

  std::shared_ptr<const Instance> last_instance() const {
    const std::lock_guard lock(mutex);
    return last;
  }

  void set_variables(Variables next) {
    auto shared_next = std::make_shared<const Variables>(std::move(next));
    const std::lock_guard lock(mutex);
    variables.swap(shared_next);
  }

  void run_compiled(const Instance& instance, std::span<const Tensor> inputs,
                    const Variables& before, std::span<Tensor> outputs);
  void run_op_by_op(const Sizes& sizes, std::span<const Tensor> inputs, const Variables& before,
                    std::span<Tensor> outputs);

  std::shared_ptr<Shared> shared;
  std::mutex turn;           // Held by whoever is changing the variables.
  mutable std::mutex mutex;  // Guards the two below, which are replaced and never changed.
  std::shared_ptr<const Variables> variables;
  std::shared_ptr<const Instance> last;
};

// Nothing of the caller's or the session's is written until every kernel has run, but for bound
// outputs, so a run that fails leaves them as they were.
void Session::State::run_compiled(const Instance& instance, std::span<const Tensor> inputs,
                                  const Variables& before, std::span<Tensor> outputs) {
  std::vector<Tensor> packed;
  if (!std::ranges::all_of(inputs, &Tensor::is_contiguous)) {
    for (const Tensor& input : inputs) packed.push_back(input.contiguous());
  }
  std::vector<Tensor> results;
  results.reserve(instance.result_types().size());
  for (const TensorType& type : instance.result_types()) {
    const Tensor* bound = results.size() < outputs.size() && outputs[results.size()].defined()
                              ? &outputs[results.size()]
                              : nullptr;
    const bool direct = bound != nullptr && bound->is_contiguous() &&
                        !overlaps_another(*bound, inputs) && !overlaps_another(*bound, outputs);
    results.push_back(direct ? *bound : Tensor::empty(type));
  }
  instance.run(packed.empty() ? inputs : packed, before, results, shared->options.guard_buffers);

  const passes::Plan& plan = instance.executable().plan();
  Variables after = shared->writes_variables ? before : Variables();
  for (size_t i = outputs.size(); i < results.size(); ++i) {
    const passes::Buffer& target = plan.buffers[plan.results[i].target];
    if (target.kind == passes::Buffer::Kind::kInput) {
      inputs[target.position].assign(results[i]);
    } else {
      after[target.position] = VariableState(results[i]);
    }
  }
  if (shared->writes_variables) set_variables(std::move(after));
  for (size_t i = 0; i < outputs.size(); ++i) deliver(std::move(results[i]), outputs[i]);
}

void Session::State::run_op_by_op(const Sizes& sizes, std::span<const Tensor> inputs,
                                  const Variables& before, std::span<Tensor> outputs) {
  Variables after = before;
  std::vector<Tensor> data;
  for (size_t i = 0; i < after.size(); ++i) {
    if (shared->ports.variables()[i].written) after[i] = VariableState(before[i].data.copy());
    data.push_back(after[i].data);
  }
  std::vector<Tensor> results =
      replay(shared->program.graph(), sizes, inputs, data, shared->program.targets());
  if (shared->writes_variables) set_variables(std::move(after));
  for (size_t i = 0; i < outputs.size(); ++i) deliver(std::move(results[i]), outputs[i]);
}

Session::Session(const Ir& ir, const std::string& device, SessionOptions options)
    : Session(ir, std::vector{device}, options) {}

Session::Session(const Ir& ir, const std::vector<std::string>& devices, SessionOptions options)
    : state_(std::make_unique<State>()) {
  verify_dimensions(ir.main_graph());
  state_->shared = std::make_shared<Shared>(copy_graph(ir.main_graph()), devices, options);
  Program& program = state_->shared->program;
  program.usual_variant();
  if (state_->shared->ports.symbols().empty()) state_->last = program.instance({});
  reset();
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<Port>& Session::inputs() const { return state_->shared->ports.inputs(); }
const std::vector<Port>& Session::outputs() const { return state_->shared->ports.outputs(); }
const std::vector<Port>& Session::variables() const { return state_->shared->ports.variables(); }
size_t Session::input_position(std::string_view name) const {
  return position_of(inputs(), name, "input");
}
size_t Session::output_position(std::string_view name) const {
  return position_of(outputs(), name, "output");
}
int Session::threads() const { return state_->shared->program.threads(); }

TensorMap Session::run(const TensorMap& inputs, const TensorMap& outputs) {
  std::vector<Tensor> given(this->inputs().size());
  std::vector<Tensor> results(this->outputs().size());
  for (const auto& [name, tensor] : inputs) given[input_position(name)] = tensor;
  for (const auto& [name, tensor] : outputs) results[output_position(name)] = tensor;
  run_into(given, results);
  TensorMap named;
  for (size_t i = 0; i < results.size(); ++i)
    named.emplace(this->outputs()[i].name, std::move(results[i]));
  return named;
}

void Session::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  Shared& shared = *state_->shared;
  const Ints sizes = shared.ports.bind(inputs);
  const std::shared_ptr<const Instance> instance = shared.program.instance(sizes);
  if (outputs.size() != this->outputs().size()) {
    fail(ErrorKind::kValue, "the graph has ", this->outputs().size(), " outputs, but ",
         outputs.size(), " were asked for");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    const std::string& name = this->outputs()[i].name;
    check_tensor(outputs[i], instance->result_types()[i], "output", name);
    if (!outputs[i].is_writable())
      fail(ErrorKind::kValue, "output ", quote(name),
           ": it is read-only or shows an element twice");
  }
  bool entangled = false;
  for (size_t i = 0; i < inputs.size(); ++i)
    entangled = entangled || (this->inputs()[i].written && overlaps_another(inputs[i], inputs));

  std::unique_lock turn(state_->turn, std::defer_lock);
  if (shared.writes_variables) turn.lock();
  std::shared_ptr<const Variables> variables;
  {
    const std::lock_guard lock(state_->mutex);
    variables = state_->variables;
    state_->last = instance;
  }
  if (entangled) {
    state_->run_op_by_op(shared.program.sizes(sizes), inputs, *variables, outputs);
  } else {
    state_->run_compiled(*instance, inputs, *variables, outputs);
  }
}

Tensor Session::read(std::string_view name) const {
  return state_->current_variables()->at(position_of(variables(), name, "variable")).data.copy();
}

void Session::write(std::string_view name, const Tensor& data) {
  const size_t position = position_of(variables(), name, "variable");
  check_tensor(data, variables()[position].type, "variable", name);
  const std::lock_guard turn(state_->turn);
  Variables next = *state_->current_variables();
  next[position] = VariableState(data.copy());
  state_->set_variables(std::move(next));
}

void Session::reset() {
  Variables first;
  for (const Value* variable : state_->shared->program.graph().variables())
    first.emplace_back(variable->data);
  const std::lock_guard turn(state_->turn);
  state_->set_variables(std::move(first));
}

Session Session::fork() const {
  auto state = std::make_unique<State>();
  const std::lock_guard lock(state_->mutex);
  state->shared = state_->shared;
  state->variables = state_->variables;
  state->last = state_->last;
  return Session(std::move(state));
}

void Session::save(const std::string& path) const {
  plait::save(Ir(copy_graph(state_->shared->program.graph(), state_->current_variables().get())),
              path);
}

// `describe(executable, instance)` as of the last run.
template <typename Describe>
static auto describe_last(Program& program, const std::shared_ptr<const Instance>& last,
                          Describe describe) {
  return last != nullptr ? describe(last->executable(), last.get())
                         : describe(*program.usual_variant(), nullptr);
}

Report Session::report() const {
  Report report = describe_last(state_->shared->program, state_->last_instance(), make_report);
  report.compilations = state_->shared->program.compilations();
  return report;
}

std::string Session::explain() const {
  return describe_last(state_->shared->program, state_->last_instance(), plait::explain);
}

}  // namespace plait
