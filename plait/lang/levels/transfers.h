// The kernels by which the host reads and writes a sparse field. Each is built once for its layout.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "plait/graph/lang/code.h"
#include "plait/lang/levels/tree.h"

namespace plait::lang::levels {

// With their arguments. An index is a vector of `int32`.
enum class Task : uint8_t {
  kReadAll,   // (dense), which holds zeros.
  kWriteAll,  // (dense). It activates the cells that are to hold more than zeros.
  kFill,      // (element), into the active cells.
  kRead,      // (index, element)
  kWrite,     // (index, element)
};

// All of a field, or with `entry`, that scalar of each element.
struct Part {
  Ints element() const { return entry.empty() ? field.element : Ints(); }

  const Store& field;
  Ints entry{};
};

struct Transfer {
  // `source` gives the tensor for each store.
  void run(std::vector<Tensor> arguments, const std::function<Tensor(const Store&)>& source) const;

  CodePtr code;
  std::vector<const Store*> stores;  // Its last operands.
};

std::shared_ptr<const Transfer> transfer(Task task, const Part& part);
// (): as `kWriteAll`, from another field of that shape. It is not kept.
std::shared_ptr<const Transfer> copying(const Part& part, const Part& source);
// (`bool`): deactivates all that is within `node`, or if that is false, only compacts.
std::shared_ptr<const Transfer> deactivation(const Node& node);

// Compacts what a kernel left that failed after it had deactivated. No graph may be open.
void tidy(const Tree& tree);

}  // namespace plait::lang::levels
