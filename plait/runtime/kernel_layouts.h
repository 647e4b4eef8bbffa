// How the arguments of a launch lie in memory: what tells one variant of a kernel from another, and
// the graph that serves all launches of a variant.
//
// A graph takes contiguous inputs that do not overlap. So a strided argument is a view of the
// memory that it spans, and arguments that meet a written one are views of one span. Extents,
// strides and offsets are names, so a variant serves every size and every shift.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/lang/code.h"
#include "plait/graph/layout.h"
#include "plait/runtime/eager_key.h"

namespace plait {

// An operand array of some code, and what the code does with it.
struct KernelParameter {
  bool is_used() const { return is_read || is_written; }

  const lang::Array* array;
  int position;  // Among the code's arrays.
  bool is_read, is_written;
};

std::vector<KernelParameter> parameters_of(const lang::Code& code);

// Throws for two arguments that share memory which the kernel writes, and that it cannot take so.
[[noreturn]] void fail_overlap(const lang::Code& code, const KernelParameter& a,
                               const KernelParameter& b, const char* reason);

// One argument. If it is used, it has strides and is aligned.
struct KernelArgument {
  const Tensor* tensor = nullptr;  // Null for a number.
  const TensorData* data = nullptr;
  uint64_t number = 0;  // Its bytes.
  // The rest is for `KernelLayout`. The bytes that it spans, or if it leads a group, that all do.
  std::byte *low = nullptr, *high = nullptr;
  size_t leader = 0;  // The first argument of those that share its memory.
  bool is_shared = false;
};

class KernelLayout {
 public:
  // Throws if arguments of different widths overlap.
  KernelLayout(const lang::Code& code, std::span<const KernelParameter> parameters,
               std::span<KernelArgument> places);

  // Equal for launches that one graph serves. Empty if all arguments are contiguous and apart, and
  // none is a pool.
  std::span<const int64_t> key() const { return key_.all(); }
  // The values of the graph's named dimensions, which are `size_symbol(0)` and so on.
  std::span<const int64_t> sizes() const { return sizes_.all(); }
  // Gives the address of each of the graph's inputs. There is room for one for each argument.
  void locate_inputs(std::span<std::byte*> addresses) const;
  // Its outputs are the code's results.
  GraphPtr graph(const lang::CodePtr& code) const;

  bool has_input(size_t argument) const;

 private:
  bool is_view(size_t argument) const;
  void group(const lang::Code& code);
  void join_groups(size_t a, size_t b);
  void describe_view(size_t argument);

  std::span<const KernelParameter> parameters_;
  std::span<KernelArgument> places_;
  eager::Words key_, sizes_;
};

}  // namespace plait
