#include "plait/runtime/session_programs.h"

#include <algorithm>
#include <utility>

#include "plait/graph/reserved.h"
#include "plait/graph/statements.h"

namespace plait {
namespace {

// A field that no kernel names is a variable all the same, and may be vast.
constexpr int64_t kWorthLeaving = int64_t{1} << 20;

// Its inputs, and then its variables.
std::vector<const Value*> ports_of(const Graph& graph) {
  std::vector<const Value*> ports = graph.inputs();
  ports.insert(ports.end(), graph.variables().begin(), graph.variables().end());
  return ports;
}

}  // namespace

SessionPrograms::SessionPrograms(GraphPtr graph, std::vector<std::string> symbols,
                                 std::vector<std::string> devices, const SessionOptions& options)
    : symbols_(std::move(symbols)),
      devices_(std::move(devices)),
      options_(options),
      whole_(graph, symbols_, devices_, options) {
  std::vector<std::string> likely = {devices_.front()};
  add_pinned_devices(*graph, likely);
  for (const std::string& device : likely) {
    if (memory_ == nullptr && std::ranges::count(devices_, device) > 0)
      memory_ = DeviceMemory::of(device);
  }
  const std::vector<PoolUse> uses = memory_ != nullptr ? pool_uses(*graph) : std::vector<PoolUse>();
  for (const Value* port : ports_of(*graph)) {
    const bool may_shrink =
        memory_ != nullptr && port->shape().is_static() &&
        (uses[port->id] != PoolUse::kNone || port->type.nbytes() >= kWorthLeaving);
    uses_.push_back(may_shrink ? uses[port->id] : PoolUse::kOther);
  }

  const size_t input_count = graph->inputs().size();
  if (std::ranges::any_of(uses_, [](PoolUse use) { return use != PoolUse::kOther; })) {
    std::vector<Tensor> inputs(input_count);
    for (size_t i = 0; i < input_count; ++i) {
      if (uses_[i] == PoolUse::kPool) inputs[i] = reserved_zeros(graph->inputs()[i]->type);
    }
    std::vector<VariableState> variables;
    for (const Value* variable : graph->variables()) variables.push_back({variable->data});
    first_ = fit(inputs, variables).program;
  }
  const std::shared_ptr<const Executable> executable = first_->usual_variant();
  for (size_t i = 0; i < graph->variables().size(); ++i) {
    homes_.push_back(uses_[input_count + i] == PoolUse::kNone ? "cpu"
                                                              : executable->variable_memory(i));
  }
}

int64_t SessionPrograms::compilations() const {
  const std::lock_guard lock(mutex_);
  int64_t count = whole_.compilations();
  for (const auto& [rows, program] : by_rows_) count += program.compilations();
  return count;
}

SessionPrograms::Fitted SessionPrograms::fit(std::span<const Tensor> inputs,
                                             std::span<const VariableState> variables) {
  Fitted fitted{.inputs = {inputs.begin(), inputs.end()},
                .variables = {variables.begin(), variables.end()}};
  const std::vector<const Value*> ports = ports_of(whole_.graph());
  std::vector<Tensor*> places;
  std::vector<Tensor> pools;
  bool is_written = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    Tensor& tensor =
        i < inputs.size() ? fitted.inputs[i] : fitted.variables[i - inputs.size()].data;
    if (uses_[i] == PoolUse::kNone) tensor = Tensor::empty({ports[i]->dtype(), {0}});
    if (uses_[i] != PoolUse::kPool || !tensor.is_contiguous()) continue;
    places.push_back(&tensor);
    pools.push_back(tensor);
    is_written = is_written || ports[i]->written;
  }
  const PoolRows& rows = fitted.rows.emplace(std::move(pools), *memory_, is_written);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = rows[i];
  fitted.program = &program_for(fitted);
  return fitted;
}

Program& SessionPrograms::program_for(const Fitted& fitted) {
  const Graph& graph = whole_.graph();
  const size_t input_count = fitted.inputs.size();
  const auto tensor_at = [&](size_t i) -> const Tensor& {
    return i < input_count ? fitted.inputs[i] : fitted.variables[i - input_count].data;
  };
  std::vector<int64_t> rows;
  for (size_t i = 0; i < uses_.size(); ++i) {
    if (uses_[i] == PoolUse::kPool) rows.push_back(tensor_at(i).shape().front().value());
  }
  const std::lock_guard lock(mutex_);
  if (const auto found = by_rows_.find(rows); found != by_rows_.end()) return found->second;

  std::vector<TensorType> types;
  std::vector<Tensor> data;
  for (size_t i = 0; const Value* port : ports_of(graph)) {
    const TensorType& type = uses_[i] == PoolUse::kOther ? port->type : tensor_at(i).type();
    if (i++ < input_count) {
      types.push_back(type);
    } else {
      const std::shared_ptr<Storage>& storage = port->data.storage();
      data.push_back(Tensor::from_storage(storage, type, port->data.raw_data() - storage->data()));
    }
  }
  return by_rows_.try_emplace(rows, with_ports(graph, types, data), symbols_, devices_, options_)
      .first->second;
}

Tensor SessionPrograms::copy_home(size_t variable, const Tensor& data) const {
  const std::string& home = homes_[variable];
  if (uses_[whole_.graph().inputs().size() + variable] != PoolUse::kPool) return data.copy_to(home);
  // Even a small pool must be able to have fewer rows.
  Tensor copy = reserved_zeros(data.type(), home);
  copy.assign(data);
  return copy;
}

}  // namespace plait
