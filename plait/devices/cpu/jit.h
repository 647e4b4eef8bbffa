// LLVM's two jobs: a kernel to an object file, and an object file to code that can be called.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "plait/devices/cpu/entry.h"
#include "plait/graph/loops/kernel.h"

namespace llvm {
class Pass;
class TargetMachine;
}  // namespace llvm

namespace plait::cpu {

Target host_target();
std::string llvm_version();

// For one thread at a time. The first kernel takes longer than the rest.
class Compiler {
 public:
  enum class Output : uint8_t { kObject, kAssembly };

  explicit Compiler(const Target& target);
  ~Compiler();

  std::string compile(const loops::Kernel& kernel, Output output = Output::kObject);

 private:
  Target target_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

// A pass for processors that keep masks in vector registers, of `lanes` 32-bit lanes. The pass
// manager that is given it owns it.
llvm::Pass* new_mask_pass(int lanes);

// A kernel's machine code, whose memory is freed with the last pointer to it.
using Code = std::shared_ptr<const Entry>;

// Thread-safe.
Code load_object(std::string_view object);

}  // namespace plait::cpu
