#include "plait/devices/cuda/module.h"

#include <vector>

#include "plait/devices/cuda/source.h"

namespace plait::cuda {

Module::~Module() {
  if (module_ != nullptr) context_.release([&] { driver().cuModuleUnload(module_); });
}

void Module::build() {
  const std::lock_guard lock(mutex_);
  if (is_built()) return;
  const std::string image = compiler_.compile(source_);
  const Context::Current current(context_);
  if (module_ == nullptr)
    context_.check(driver().cuModuleLoadData(&module_, image.c_str()), "load a kernel");
  CUfunction function = nullptr;
  context_.check(driver().cuModuleGetFunction(&function, module_, kEntryName), "load a kernel");
  function_ = function;
}

void Module::issue(CUstream stream, std::span<const uint64_t> words) const {
  thread_local std::vector<void*> parameters;
  parameters.clear();
  for (const uint64_t& word : words.first(words.size() - 1))
    parameters.push_back(const_cast<uint64_t*>(&word));
  context_.check(driver().cuLaunchKernel(function_, words.back(), 1, 1, threads_, 1, 1, 0, stream,
                                         parameters.data(), nullptr),
                 "launch a kernel");
}

}  // namespace plait::cuda
