// The programs that run a session's graph. As a rule there is one. On a device with memory of its
// own, a graph with pools has one for each choice of their rows: see graph/pools.h.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/pool_ports.h"
#include "plait/graph/pools.h"
#include "plait/runtime/program.h"

namespace plait {

// Thread-safe.
class SessionPrograms {
 public:
  // What one run takes in place of the caller's tensors.
  struct Fitted {
    Program* program = nullptr;
    std::vector<Tensor> inputs;
    std::vector<VariableState> variables;
    std::optional<PoolRows> rows{};
  };

  // It compiles the first.
  SessionPrograms(GraphPtr graph, std::vector<std::string> symbols,
                  std::vector<std::string> devices, const SessionOptions& options);

  // That of the graph as it was written. It may never have compiled.
  const Program& whole() const { return whole_; }
  // The one that serves the variables' first values.
  Program& first() const { return *first_; }
  int64_t compilations() const;

  // Whether `first` serves every run, on the tensors as they are.
  bool is_single() const { return first_ == &whole_; }
  // The tensors have passed the checks of the ports.
  Fitted fit(std::span<const Tensor> inputs, std::span<const VariableState> variables);

  // A copy of a variable's data, where runs take it.
  Tensor copy_home(size_t variable, const Tensor& data) const;
  const std::string& home_of(size_t variable) const { return homes_[variable]; }

 private:
  Program& program_for(const Fitted& fitted);

  std::vector<std::string> symbols_, devices_;
  SessionOptions options_;
  Program whole_;
  Program* first_ = &whole_;
  const DeviceMemory* memory_ = nullptr;  // Of the first device, or else of one that a pin names.
  std::vector<PoolUse> uses_;             // Of each input, and then each variable.
  std::vector<std::string> homes_;

  mutable std::mutex mutex_;
  std::map<std::vector<int64_t>, Program> by_rows_;
};

}  // namespace plait
