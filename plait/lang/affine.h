// The integers of a function, as algebra.
//
// An integer's *form* is a `Dim` over sizes, loop variables, and variables that are bound to
// whatever algebra cannot describe. A form does not wrap, so it is the value itself only if its
// interval lies within the dtype. An index is checked by its form even so, which makes one that
// overflows out of range. Forms are made on demand, as most integers are never indices.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"
#include "plait/graph/lang/code.h"
#include "plait/lang/intervals.h"
#include "plait/lang/scoped_emitter.h"

namespace plait::lang {

// No loop gets this far.
inline constexpr int64_t kMostTurns = int64_t{1} << 60;

class Affine {
 public:
  using Register = loops::Register;

  struct Form {
    Dim dim;
    Interval interval;
  };

  // `registers` has the register of each value that has been emitted.
  Affine(const Code& code, const std::vector<Register>& registers, ScopedEmitter& out)
      : code_(code), registers_(registers), out_(out) {}

  // Values come here as they are defined. Any integer that does not may be anything.
  void define(const Instruction& instruction);
  void define_extent(int value, const Dim& extent);
  // The variable of a loop from `begin` up to `end`. `dim` is its value, if algebra has it.
  void define_counter(int value, int begin, int end, const std::optional<Dim>& dim);

  Interval interval_of(int value) const;
  // There is none for a 64-bit integer that may be anything.
  std::optional<Form> form_of(int value);
  // Whether a form is the value itself, and one that is.
  bool is_exact(int value, const Form& form) const;
  std::optional<Form> exact_form_of(int value);
  // An exact form that binds nothing more: it does the wrapping itself.
  std::optional<Form> wrapped(int value, const Form& form) const;
  // The instruction that computes an integer from integers, or a `bool`; or null.
  const Instruction* definition_of(int value) const;

  // What holds where (affine_proofs.cc).

  // Runs `body` on the premise that the `bool` value `condition` is `truth`.
  void assuming(int condition, bool truth, const std::function<void()>& body);
  // A loop's variable, which takes `count` values if that is positive.
  struct Axis {
    Dim variable, count;
  };
  void within_loop(const std::vector<Axis>& axes, const std::function<void()>& body);
  bool proves_nonnegative(const Dim& dim);
  bool proves_in_range(int value, const Dim& extent);
  bool proves_in_range(const Form& form, const Dim& extent);

  // Interiors (affine_interiors.cc). The tests that these emit are `kWithin`, and hold for all but
  // a few turns at the ends of a loop, so that a device can split those off.

  // Where `holds` is true, an index is `dim`: clamps and remainders have no effect there.
  struct Interior {
    Dim dim;
    Register holds;
  };
  // None, unless the index has such a clamp or remainder. `holds` also tells that it is in range.
  std::optional<Interior> interior_of(int value, const Dim& extent);
  // What a comparison of integers gives, which is `plain`, in a way that the interior can fold.
  Register compare(const Instruction& comparison, Register plain);

 private:
  struct Entry {
    const Instruction* definition = nullptr;
    Interval interval;
    int height = 0;            // Of its expression. It bounds all recursion.
    int begin = -1, end = -1;  // The bounds of a loop's variable.
    bool has_counter = false, has_form = false, has_exact = false;
    std::optional<Form> form{}, exact{};
  };
  struct Premise {
    int condition = -1;  // Until it has been read into `nonnegative`.
    bool truth = true;
    std::vector<Dim> nonnegative{};
  };
  struct Test {
    Dim index, end;
  };
  struct Guess {
    Form form;
    std::vector<Test> tests;
  };

  Entry& entry_of(int value);
  // Of `instruction` on operands of these forms, if it is a sum or a product that stays small.
  std::optional<Form> combine(const Instruction& instruction, const std::vector<Form>& operands);
  std::optional<Form> compute_form(int value, const Instruction& instruction);
  std::optional<Form> compute_bounded_form(int value, const Instruction& instruction);
  std::optional<Form> bind(int value);

  void read(size_t premise, int condition, bool truth, int depth);
  bool proves_from(const Dim& dim, size_t premises);
  bool proves_bound(int value, const std::optional<Dim>& extent, int depth);

  std::optional<Guess> guess(int value, int depth);
  std::optional<Guess> guess_clamp(const Instruction& clamp, int depth);
  std::optional<Guess> guess_remainder(const Instruction& remainder, int depth);
  // Whether `dim`, which moves by `slope` along an axis, is about 0 at the end where it is least.
  bool starts_near_zero(const Dim& dim, size_t axis, int64_t slope, bool roughly) const;
  // Whether `dim` is nonnegative at all but a few turns. If `roughly`, numbers that are given at
  // run time are taken to be small.
  bool mostly_nonnegative(const Dim& dim, bool roughly) const;
  void keep_from_wrapping(int value, Guess& guess) const;
  Register emit_tests(const std::vector<Test>& tests);
  Register emit_at_most(int a, int b, int64_t gap, Register plain);

  const Code& code_;
  const std::vector<Register>& registers_;
  ScopedEmitter& out_;
  std::unordered_map<int, Entry> entries_;
  std::vector<Premise> premises_;
  std::vector<Axis> axes_;
};

// `compute()`, or nothing if a `Dim` in it overflows or grows too long.
template <typename Compute>
auto unless_overflow(const Compute& compute) -> decltype(compute()) {
  try {
    return compute();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kValue) throw;
    return {};
  }
}

using codegen::has_variable;

}  // namespace plait::lang
