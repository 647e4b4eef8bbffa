// Ops outside a graph: each is a graph of one node, compiled once for all sizes and kept.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/op.h"

namespace plait {

// Where ops run one by one, and what they have cost.
struct EagerContext {
  std::vector<std::string> devices;  // In order of preference.
  int threads = 0;
  int64_t copied_bytes = 0;  // Of operands that overlapped what their op wrote.
};

// As `Executor::run`. `attributes` hold no named dimension, but for those that the op finds.
std::vector<Tensor> run_eagerly(const OpDef& op, const std::vector<Tensor>& operands,
                                const Attributes& attributes, EagerContext& context);

// As `Launcher::run`, with a launcher that is kept for next time.
std::vector<Tensor> launch_eagerly(const lang::CodePtr& code, const std::vector<Tensor>& operands,
                                   std::span<const std::string> devices, int threads);

}  // namespace plait
