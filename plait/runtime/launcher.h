// Runs a kernel's code at once, on tensors with data.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "plait/graph/lang/code.h"
#include "plait/graph/tensor.h"

namespace plait {

// It compiles on first use, for all extents. Operands that are strided, or that overlap, compile
// one more variant and are not copied. One that is misaligned or has no strides is. One that
// lies elsewhere than on the kernel's device goes there, and if it is written, comes back.
// Thread-safe.
class Launcher {
 public:
  // A number stands for an operand of rank 0 that is only read, and is cast to its dtype.
  using Argument = std::variant<Tensor, Scalar>;

  // With 0 threads it takes every CPU that the process may use.
  explicit Launcher(lang::CodePtr code, std::string device = "cpu", int threads = 0);
  // Each part of the kernel goes to the first device that claims it.
  Launcher(lang::CodePtr code, std::vector<std::string> devices, int threads = 0);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  // Takes an argument for each operand array, and gives the results, on the kernel's device. Wrong
  // arguments are refused before anything is written.
  std::vector<Tensor> run(std::span<const Argument> arguments);
  // Times that the code has been compiled.
  int64_t compilations() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plait
