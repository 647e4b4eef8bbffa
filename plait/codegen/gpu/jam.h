// Copies of code, with registers and variables of their own.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen::gpu {

// One copy. What it has not been told of, and has not copied the definition of, stays as it is.
class Copy {
 public:
  explicit Copy(loops::Emitter& out) : out_(&out) {}

  void map(loops::Register from, loops::Register to) { registers_[from.id] = to; }
  void map(const Dim& variable, const Dim& value) { variables_[variable.atom()->name] = value; }
  void forget(const loops::Instruction& definition);

  loops::Register of(loops::Register value) const;
  Dim of(const Dim& dim) const;
  loops::Instruction of(const loops::Instruction& instruction);
  // Whether anything that the instruction itself uses differs in this copy.
  bool changes(const loops::Instruction& instruction) const;

 private:
  loops::Emitter* out_;
  std::unordered_map<int, loops::Register> registers_;
  std::map<std::string, Dim, std::less<>> variables_;
};

// Does what `body` would for `factor` independent turns, from `first` on, step by step. What the
// turns have in common is done once, and so they share the loops whose bounds they do.
loops::Block jam(loops::Kernel& kernel, const loops::Block& body, const Dim& variable,
                 const Dim& first, int factor);

}  // namespace plait::codegen::gpu
