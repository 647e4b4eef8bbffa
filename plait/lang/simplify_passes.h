// The steps of `simplify`. Each takes and gives code that `verify` accepts, and that means the
// same, but that a load which nothing uses no longer warns.
#pragma once

#include <map>
#include <span>

#include "plait/graph/lang/binding.h"
#include "plait/lang/rewriting.h"

namespace plait::lang {

// Writes out the arithmetic of graph/lang/draws.h. A function that draws is passed its turn's key
// and count, and gives the count back.
void expand_draws(Code& code);
// Inlines the functions that do not recurse, within a budget.
void inline_calls(Code& code);
// Those that the body cannot reach. The others keep their order.
void drop_uncalled_functions(Code& code);
// Makes variables of the elements of each local whose indices are all constants. Gives
// whether there was one.
bool split_locals(Code& code);
// Drops the locals from position `first` on that nothing declares.
void drop_unused_locals(Code& code, int first);
// Writes `v = v + x` and its like, in a serial loop, as an atomic: see the next.
void find_reductions(Code& code);
// Makes an atomic on a local that no other turn shares a load, an operation and a store. It keeps
// those of a reduction: a loop that does nothing else with a variable may regroup them.
void settle_atomics(Code& code);
// Unrolls the serial loops of a few turns that are tiny, or that index a local. Gives whether there
// was one.
bool unroll_loops(Code& code);
// One sweep that folds and numbers values, forwards what was stored or loaded to later loads, and
// turns small branches into selects.
void propagate(Code& code, std::span<const Binding> bindings, const std::map<int, Scalar>& known);
// Removes all that no operand, message or report depends on. A loop that may never end stays.
void remove_dead_code(Code& code);

// Writes a load and the arithmetic of `atomic`, and turns that into the store which follows them.
void make_plain(const Code& code, Instruction& atomic, Writer& out);

}  // namespace plait::lang
