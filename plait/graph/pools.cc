#include "plait/graph/pools.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/lang/code.h"
#include "plait/graph/op.h"
#include "plait/graph/reserved.h"
#include "plait/graph/transfers.h"

namespace plait {
namespace {

// Each step compiles the kernels again, so there are few.
constexpr int64_t kGrowth = 4;

thread_local bool has_grown = false;

int64_t all_rows(const Tensor& pool) { return pool.shape().front().value(); }
TensorType first_rows(const Tensor& pool, int64_t rows) {
  return {pool.dtype(), pool.shape().with(0, rows)};
}
size_t bytes_of(const Tensor& pool, int64_t rows) { return first_rows(pool, rows).nbytes().value(); }

DeviceReservation* reservation_of(const Tensor& pool) {
  return is_reserved(pool) ? DeviceReservation::of(*pool.storage()) : nullptr;
}

// With what earlier calls have found.
DeviceReservation::Weight weigh(std::span<const Tensor> pools) {
  DeviceReservation::Weight weight{.total = 1, .widest = 1};
  for (const Tensor& pool : pools) {
    const auto row = static_cast<int64_t>(bytes_of(pool, 1));
    weight = {weight.total + row, std::max(weight.widest, row)};
  }
  for (const Tensor& pool : pools) {
    if (const DeviceReservation* known = reservation_of(pool)) {
      weight = {std::max(weight.total, known->weight.total),
                std::max(weight.widest, known->weight.widest)};
    }
  }
  for (const Tensor& pool : pools) {
    if (DeviceReservation* known = reservation_of(pool)) known->weight = weight;
  }
  return weight;
}

size_t bytes_in_use(const Tensor& pool) {
  if (!pool.is_on_host() && !is_reserved(pool)) return pool.nbytes().value();
  const std::vector<ByteSpan> spans = spans_in_use(pool);
  return spans.empty() ? 0 : spans.back().offset + spans.back().bytes;
}

// All or none, since one pool that had grown would oblige the others to.
void commit(std::span<const Tensor> pools, int64_t rows) {
  std::vector<std::pair<DeviceReservation*, std::shared_ptr<Storage>>> longer;
  for (const Tensor& pool : pools) {
    if (DeviceReservation* reservation = reservation_of(pool))
      longer.emplace_back(reservation, reservation->extended(bytes_of(pool, rows)));
  }
  for (auto& [reservation, storage] : longer) reservation->commit(std::move(storage));
}

Tensor alias_of(const Tensor& pool, int64_t rows) {
  return committed(Tensor::from_storage(pool.storage(), first_rows(pool, rows),
                                        pool.held().origin - pool.storage()->data()));
}

const lang::Code* user_code_of(const Node& node) {
  return node.is("Kernel") ? node.attributes.get<lang::CodePtr>("code").get() : nullptr;
}

}  // namespace

void note_level(std::span<const Tensor> pools) {
  std::vector<Tensor> ordered(pools.begin(), pools.end());
  std::ranges::sort(ordered, {}, [](const Tensor& pool) { return pool.storage().get(); });
  std::vector<std::unique_lock<std::recursive_mutex>> locks;
  for (const Tensor& pool : ordered) {
    if (DeviceReservation* reservation = reservation_of(pool)) locks.push_back(reservation->lock());
  }
  weigh(pools);
}

PoolRows::PoolRows(std::vector<Tensor> pools, const DeviceMemory& memory, bool is_written)
    : pools_(pools) {
  std::ranges::sort(pools, {}, [](const Tensor& pool) { return pool.storage().get(); });
  std::map<int64_t, Level> levels;
  for (const Tensor& pool : pools) {
    if (DeviceReservation* reservation = reservation_of(pool)) locks_.push_back(reservation->lock());
    levels[all_rows(pool)].pools.push_back(pool);
  }
  for (auto& [all, level] : levels) {
    const auto [total, widest] = weigh(level.pools);
    level.most = std::min(all, memory.most_bytes() / widest);
    level.rows = std::min(std::max<int64_t>(kFirstPoolBytes / total, 2), level.most);
    for (const Tensor& pool : level.pools) {
      for (const size_t used = bytes_in_use(pool); bytes_of(pool, level.rows) < used;)
        level.rows = level.rows < level.most ? std::min(level.rows * kGrowth, level.most) : all;
    }
    commit(level.pools, level.rows);
    if (is_written) grow_if_crowded(level);
    levels_.push_back(std::move(level));
  }
}

// A level's list of owners is a vector with no gaps. No other pool can show it fuller than it is.
bool PoolRows::grow_if_crowded(Level& level) {
  const auto is_half_full = [&](const Tensor& pool) {
    return pool.rank() == 1 && pool.at(level.rows / 2).as<bool>();
  };
  if (level.rows >= level.most || std::ranges::none_of(level.pools, is_half_full)) return false;
  const int64_t rows = std::min(level.rows * kGrowth, level.most);
  try {
    commit(level.pools, rows);
  } catch (const Error& error) {
    // The rows that are left may be enough.
    if (error.kind() == ErrorKind::kMemory) return false;
    throw;
  }
  level.rows = rows;
  return true;
}

Tensor PoolRows::operator[](size_t pool) const {
  const auto own = std::ranges::find(levels_, all_rows(pools_[pool]),
                                     [](const Level& level) { return all_rows(level.pools[0]); });
  return alias_of(pools_[pool], own->rows);
}

void PoolRows::note_exhaustion() {
  for (Level& level : levels_) has_grown = grow_if_crowded(level) || has_grown;
}

void repeat_while_pools_grow(const std::function<void()>& run) {
  while (true) {
    has_grown = false;
    try {
      return run();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kMemory || !has_grown) throw;
    }
  }
}

std::vector<PoolUse> pool_uses(const Graph& graph) {
  std::vector<PoolUse> uses(graph.values().size(), PoolUse::kNone);
  const auto note = [&](const Value* value, PoolUse use) {
    uses[value->id] = std::max(uses[value->id], use);
  };
  for (const Output& output : graph.outputs()) note(output.value, PoolUse::kOther);
  for (const Node& node : graph.nodes()) {
    if (const lang::Code* code = user_code_of(node)) {
      const std::vector<int> arrays = code->arrays_of(lang::Array::Kind::kOperand);
      for (size_t i = 0; i < arrays.size(); ++i)
        note(node.inputs[i], code->arrays[arrays[i]].is_pool ? PoolUse::kPool : PoolUse::kOther);
      continue;
    }
    const std::vector<Body> bodies = bodies_of(node.attributes);
    const size_t first = bodies.empty() ? node.inputs.size() : node.op->first_argument();
    // A loop's results are its first arguments.
    const bool is_loop = node.op->control() != Control::kCall &&
                         node.op->control() != Control::kConditional;
    const size_t own = std::min(first + (is_loop ? node.outputs.size() : 0), node.inputs.size());
    for (size_t i = 0; i < own; ++i) note(node.inputs[i], PoolUse::kOther);
    for (const Body& body : bodies) {
      const std::vector<PoolUse> within = pool_uses(*body);
      for (size_t i = first; i < node.inputs.size(); ++i)
        note(node.inputs[i], within[body->inputs()[i - first]->id]);
    }
  }
  return uses;
}

GraphPtr with_ports(const Graph& graph, std::span<const TensorType> inputs,
                    std::span<const Tensor> variables) {
  auto made = std::make_shared<Graph>(graph.name());
  std::vector<const Value*> copies(graph.values().size());
  for (size_t i = 0; const Value* input : graph.inputs())
    copies[input->id] = made->add_input(inputs[i++], input->name);
  for (size_t i = 0; const Value* variable : graph.variables())
    copies[variable->id] = made->add_variable(variables[i++], variable->name);
  for (const Value* constant : graph.constants())
    copies[constant->id] = made->add_constant(constant->data, constant->name);

  const auto with_arguments = [&](const Node& node, const Body& body) -> Body {
    std::vector<TensorType> types;
    bool differs = false;
    for (const Value* parameter : body->inputs()) {
      const Value* argument = node.inputs[node.op->first_argument() + types.size()];
      const bool is_changed = copies[argument->id]->type != argument->type;
      types.push_back(is_changed ? copies[argument->id]->type : parameter->type);
      differs = differs || is_changed;
    }
    return differs ? with_ports(*body, types, {}) : body;
  };
  auto output = graph.outputs().begin();
  const auto add_outputs = [&](size_t position) {
    for (; output != graph.outputs().end() && output->position == position; ++output)
      made->add_output(copies[output->value->id], output->name, *output);
  };
  for (const Node& node : graph.nodes()) {
    add_outputs(node.id);
    std::vector<const Value*> operands;
    for (const Value* input : node.inputs) operands.push_back(copies[input->id]);
    Attributes attributes = node.attributes;
    for (auto& [name, value] : attributes) {
      if (Body* body = std::get_if<Body>(&value)) *body = with_arguments(node, *body);
    }
    const Node& copy = made->add_node(*node.op, std::move(operands), std::move(attributes), node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      copies[node.outputs[i]->id] = copy.outputs[i];
      made->set_name(copy.outputs[i], node.outputs[i]->name);
    }
  }
  add_outputs(graph.nodes().size());
  return made;
}

}  // namespace plait
