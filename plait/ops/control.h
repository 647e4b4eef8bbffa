// Control flow: running subgraphs, and other programs, inside a graph. With no graph open, each of
// these runs at once.
//
// What a subgraph writes to its arguments and captures reaches the caller. Its results are values,
// never aliases. Its named dimensions take the extents of the arguments that it is given.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/graph/subgraph.h"
#include "plait/ops/arguments.h"

namespace plait {

// One argument for each parameter of a subgraph. A number or a `Dim` becomes a new tensor of the
// parameter's type.
class ArgumentList : public std::vector<Operand> {
 public:
  ArgumentList() = default;
  // NOLINTBEGIN(google-explicit-constructor): callers never name this type.
  ArgumentList(std::initializer_list<Operand> arguments) : vector(arguments) {}
  ArgumentList(std::vector<Operand> arguments) : vector(std::move(arguments)) {}
  ArgumentList(const std::vector<Tensor>& arguments) : vector(arguments.begin(), arguments.end()) {}
  ArgumentList(const Tensor& argument) : vector{argument} {}
  // NOLINTEND(google-explicit-constructor)
};

namespace ops {

std::vector<Tensor> call(const Subgraph& graph, const ArgumentList& arguments = {},
                         Operand::Location location = Operand::Location::current());

// Runs `arguments[:k] = graph(arguments...)` `count` times, and gives the last values of those `k`.
// A result that is its own argument stays the caller's tensor; any other is a new one. `count` is
// an integer, a `Dim` or an integer tensor of one element, which means no turns if it is negative.
std::vector<Tensor> repeat(const Subgraph& graph, const Operand& count,
                           const ArgumentList& arguments = {});

// The same for as long as `condition(arguments...)` gives true, as one `bool` element.
std::vector<Tensor> while_loop(const Subgraph& condition, const Subgraph& body,
                               const ArgumentList& arguments = {},
                               Operand::Location location = Operand::Location::current());

// Runs one branch. `condition` is one `bool` element, and the branches give the same types.
std::vector<Tensor> conditional(const Operand& condition, const Subgraph& then_branch,
                                const Subgraph& else_branch, const ArgumentList& then_inputs = {},
                                const ArgumentList& else_inputs = {});

// Adds the ops and variables of `model` to the open graph, and gives its outputs by name. All calls
// of one model share its variables. With no graph open, the model may not write a variable.
TensorMap call(const Ir& model, const TensorMap& inputs,
               Operand::Location location = Operand::Location::current());
// These take the inputs in the order declared.
TensorMap call(const Ir& model, const ArgumentList& inputs = {},
               Operand::Location location = Operand::Location::current());
TensorMap call(const Ir& model, std::initializer_list<Operand> inputs,
               Operand::Location location = Operand::Location::current());

}  // namespace ops
}  // namespace plait
