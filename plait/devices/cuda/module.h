// A generated kernel, as the driver has it.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <utility>

#include "plait/devices/cuda/compiler.h"
#include "plait/devices/cuda/driver.h"
#include "plait/devices/cuda/work.h"

namespace plait::cuda {

// Its words are the shader's, and then the number of blocks.
class Module final : public Work {
 public:
  Module(Context& context, const Compiler& compiler, std::string source, int threads)
      : context_(context), compiler_(compiler), source_(std::move(source)), threads_(threads) {}
  ~Module() override;

  const std::string& source() const { return source_; }
  bool is_built() const { return function_ != nullptr; }
  void build();

  void issue(CUstream stream, std::span<const uint64_t> words) const override;

 private:
  Context& context_;
  const Compiler& compiler_;
  std::string source_;
  int threads_;
  std::mutex mutex_;
  CUmodule module_ = nullptr;
  std::atomic<CUfunction> function_ = nullptr;
};

}  // namespace plait::cuda
