// The arguments of a launch that lie in another memory than its kernel takes them in.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "plait/runtime/executable.h"
#include "plait/runtime/kernel_layouts.h"

namespace plait {

// The bytes that each input spans go there as they lie, so arguments overlap there as they do here.
// Only the elements of written arguments come back.
class Visit {
 public:
  // `addresses` are what `layout.locate_inputs` gave. It replaces those of the inputs that it
  // moves.
  Visit(const KernelLayout& layout, std::span<const KernelParameter> parameters,
        std::span<const KernelArgument> places, const Executable& executable,
        std::span<std::byte*> addresses);

  void write_back() const;

 private:
  std::span<const KernelParameter> parameters_;
  std::span<const KernelArgument> places_;
  std::vector<Tensor> spans_;  // By argument: the copy of the bytes that it leads, if there is one.
  std::vector<std::shared_ptr<Storage>> parcels_;
};

}  // namespace plait
