#include "plait/lang/simplify.h"

#include "plait/lang/simplify_passes.h"

namespace plait::lang {

Code simplify(Code code, std::span<const Binding> bindings, const std::map<int, Scalar>& known) {
  // Each round can unroll the loops whose bounds the one before has made constants.
  constexpr int kMostRounds = 5;
  const auto tidy = [&] {
    settle_atomics(code);
    propagate(code, bindings, known);
    remove_dead_code(code);
  };
  const auto given_arrays = static_cast<int>(code.arrays.size());
  expand_draws(code);
  inline_calls(code);
  split_locals(code);
  find_reductions(code);
  remove_dead_code(code);
  tidy();
  for (int round = 0; round < kMostRounds; ++round) {
    const bool split = split_locals(code);
    const bool changed = split || unroll_loops(code);
    // The first sweep judged branches by what they held before it, so a second is always due.
    if (!changed && round > 0) break;
    tidy();
  }
  drop_uncalled_functions(code);
  drop_unused_locals(code, given_arrays);
  return code;
}

}  // namespace plait::lang
