// oneDNN's primitives on Plait's thread pool. Addresses and scratch memory come with each
// call, so any number of threads may run one at once.
#pragma once

#include <cstddef>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>

namespace plait::cpu::onednn {

// The dimensions, dtype and layout of a tensor, in oneDNN's terms.
using Format = dnnl::memory::desc;

const dnnl::engine& engine();

// oneDNN divides the work when a primitive is described, so this comes before describing one.
// It affects the calling thread alone.
void describe_for_threads(int threads);

// Full precision, the same bits on every run, and scratch memory from the caller.
dnnl::primitive_attr strict_attributes();

// False if there is no implementation, or only oneDNN's plain loops.
bool is_optimized(const dnnl::primitive_desc& description);

struct Addresses {
  const std::byte* x;
  const std::byte* w;
  const std::byte* bias;  // Null if the primitive has none.
  std::byte* y;
  std::byte* scratch;
};

// A matrix product or a convolution.
class Primitive {
 public:
  // `description` was made for `threads`.
  Primitive(const dnnl::primitive_desc& description, int threads);

  size_t scratch_bytes() const { return scratch_bytes_; }

  void run(const Addresses& addresses) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
  size_t scratch_bytes_;
};

// Copies a tensor into another layout.
void reorder(const Format& from, const std::byte* source, const Format& to, std::byte* target,
             int threads);

}  // namespace plait::cpu::onednn
