// `Dim`s as int64 arithmetic in LLVM IR, with the values that `Dim::evaluate` gives.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/core/dim.h"
#include "plait/devices/cpu/arithmetic.h"

namespace plait::cpu {

class Indices {
 public:
  Indices(llvm::IRBuilder<>& builder, Arithmetic& arithmetic)
      : builder_(builder), arithmetic_(arithmetic) {}

  // `depth` counts the loops around the definition.
  void bind(const Dim& symbol, llvm::Value* value, int depth) {
    symbols_[symbol.atom()->name] = {value, depth};
  }

  // Computes here the quotients of sizes that `dim` holds, for all the code that follows.
  void divide_sizes(const Dim& dim);

  llvm::Value* operator()(const Dim& dim) { return evaluate(dim).value; }

 private:
  struct Result {
    llvm::Value* value;
    int depth;  // Of the innermost symbol that it depends on.
  };

  Result evaluate(const Dim& dim);
  Result combine(llvm::Instruction::BinaryOps op, std::vector<Result> parts);
  Result evaluate_atom(const Atom& atom);
  llvm::Value* floor_divide(const Atom& atom, llvm::Value* x, llvm::Value* y);
  bool never_negative(const Dim& dim);

  llvm::IRBuilder<>& builder_;
  Arithmetic& arithmetic_;
  std::map<std::string, Result> symbols_;
  std::unordered_map<Dim, Result> quotients_;
  std::unordered_map<Dim, bool> never_negative_;
};

}  // namespace plait::cpu
