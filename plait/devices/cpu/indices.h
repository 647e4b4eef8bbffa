// `Dim`s as int64 arithmetic in LLVM IR, with the values that `Dim::evaluate` gives.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/core/dim.h"
#include "plait/devices/cpu/arithmetic.h"

namespace plait::cpu {

class Indices {
 public:
  Indices(llvm::IRBuilder<>& builder, Arithmetic& arithmetic)
      : builder_(builder), arithmetic_(arithmetic) {}

  // `depth` counts the loops around the definition.
  void bind(const Dim& symbol, llvm::Value* value, int depth);

  // Computes here the quotients of sizes that `dim` holds, for all the code that follows.
  void divide_sizes(const Dim& dim);

  llvm::Value* operator()(const Dim& dim) { return evaluate(dim).value; }
  // The same, as a value and a constant to add to it. Neighbouring elements share the value.
  std::pair<llvm::Value*, int64_t> displaced(const Dim& dim);

 private:
  struct Result {
    llvm::Value* value;
    int depth;  // Of the innermost symbol that it depends on.
  };

  Dim without_biases(const Dim& dim) const;
  Result evaluate(const Dim& dim);
  Result combine(llvm::Instruction::BinaryOps op, std::vector<Result> parts);
  Result evaluate_atom(const Atom& atom);
  llvm::Value* floor_divide(const Atom& atom, llvm::Value* x, llvm::Value* y);
  bool never_negative(const Dim& dim);

  llvm::IRBuilder<>& builder_;
  Arithmetic& arithmetic_;
  std::map<std::string, Result> symbols_;
  // For a variable that is a value plus a constant: that sum, with a symbol for the value.
  std::map<std::string, Dim> biased_;
  std::unordered_map<Dim, Result> quotients_;
  std::unordered_map<Dim, bool> never_negative_;
};

}  // namespace plait::cpu
