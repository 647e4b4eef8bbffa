// Computes the values of a region where they are asked for, from their ops' element rules.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "plait/codegen/nest_emitter.h"
#include "plait/graph/graph.h"

namespace plait::codegen {

// Gives the kernel a buffer for each input of the region. The result has one entry for each value:
// its buffer, or -1.
std::vector<int> add_input_buffers(loops::Kernel& kernel, const Graph& region);
void add_output_buffers(loops::Kernel& kernel, const Graph& region, std::vector<int>& buffers);

class Lowering {
 public:
  using Register = loops::Register;

  // `buffers` is by value, and `staged` is as in `Nest`.
  Lowering(NestEmitter& out, std::vector<int> buffers, std::map<int, int> staged = {})
      : out_(out), buffers_(std::move(buffers)), staged_(std::move(staged)) {}

  Register evaluate(const Value& value, const Index& index);
  // Takes the turn `index` of the domain of the region's last node, and stores what it gives.
  void store(const Node& root, const Index& index);
  // From now on, whichever element of `value` is asked for, `element()` is that one.
  void supply(const Value& value, std::function<Register()> element);

 private:
  class Rule;

  // An index from data, once checked. Equal checks give one variable, so that a load and a store
  // through the same index are seen to have one address.
  struct Checked {
    int source;  // The register.
    Dim size, extent;
    Register given, valid;
    Dim variable;
  };

  Checked check(Register start, const Dim& size, const Dim& extent);
  // Whether each index from data that `index` holds is in range. Undefined if it holds none.
  Register validity_of(const Dim& index);
  Register compute(const Value& value, const Index& index);
  Register load(int buffer, const Dim& address);
  Register load_staged(const Value& value, const Index& index, int row_axes);
  int add_scratch(DType dtype, const Dim& elements);

  NestEmitter& out_;
  std::vector<int> buffers_;  // A staged value's is its scratch.
  std::map<int, int> staged_;
  std::vector<Checked> checked_;
  const Value* supplied_ = nullptr;
  std::function<Register()> supplier_;
};

}  // namespace plait::codegen
