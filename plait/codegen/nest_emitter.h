// Emits into a nest of open loops and conditions, each instruction as far out as it can go.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

class NestEmitter : public loops::Emitter {
 public:
  using Register = loops::Register;

  // Its variables are named `prefix` and a number.
  explicit NestEmitter(loops::Kernel& kernel, std::string prefix = "i")
      : Emitter(kernel), prefix_(std::move(prefix)), scopes_(1) {}

  Register emit(loops::Instruction instruction) override;
  // All that was emitted. It may use variables and registers of the code around it.
  loops::Block finish() { return std::move(scopes_.front().block); }

  enum class Loop : uint8_t {
    kResult,  // Parallel, and never empty, since a kernel with nothing to write is not launched.
    kParallel,
    kSerial,
  };
  // Runs `body` within a loop for each of `extents`, the first outermost. Those at `ordered` are
  // serial, whatever `kind` says.
  void loop(const Shape& extents, Loop kind, const std::function<void(const Index&)>& body,
            const Ints& ordered = {});
  // A parallel loop over part of [0, extent), which the caller knows not to be empty.
  void loop_over_part(const Dim& begin, const Dim& end, const Dim& extent,
                      const std::function<void(const Dim&)>& body);
  // A serial loop from `begin` up to `end`, which lie within [0, extent].
  void loop_between(Register begin, Register end, const Dim& extent, const Dim& typical,
                    const std::function<void(const Dim&)>& body);
  void when(Register condition, const std::function<void()>& body);
  // A variable that holds `value`, which must lie in [0, extent) wherever the variable is used.
  Dim bind(Register value, const Dim& extent);

  // The index that an `int64` register is known to hold, if its variables are in scope.
  std::optional<Dim> index_in(Register value) const;
  void note_index(Register value, const Dim& index) { indices_[value.id] = index; }

  // `valid` tells whether `value`, a `uint64`, is below `extent`.
  struct Check {
    Register value, valid;
    Dim extent;
  };
  // The check that an integer has been through, if it is the value where valid and else 0.
  std::optional<Check> check_of(Register value) const;

  // `compute()`, emitted in the outermost scope that knows `index`, unless an earlier call with
  // the same `key` and `index` is still in scope. Nothing leaves the condition that guards it.
  Register once(int key, const Index& index, const std::function<Register()>& compute);

  // Whether the code being emitted has moved out of a loop that may never run. Its indices were
  // simplified on the premise that the loop does, so they may be anything.
  bool is_speculating() const { return speculating_; }

 private:
  struct Known {
    Index index;
    Register value;
  };
  struct Scope {
    loops::Block block;
    size_t guard = 0;  // The depth of the innermost condition.
    bool may_not_run = false;
    std::multimap<int, Known> known;
  };

  // The id of the register that `value` is a widening of, or its own.
  int source_of(Register value) const;
  void note_check(const loops::Instruction& instruction);
  size_t depth_of(const Dim& dim) const;
  void nest(loops::Instruction header, const std::function<void()>& body);
  Dim new_variable(const Dim& extent, size_t depth);

  std::string prefix_;
  std::vector<Scope> scopes_;
  bool speculating_ = false;
  std::vector<size_t> register_depths_;
  std::unordered_map<int, Dim> indices_;  // By register.
  // By register: what was widened to it; the check that it is the condition or the outcome of.
  std::unordered_map<int, int> sources_;
  std::unordered_map<int, Check> checks_;
  std::unordered_set<int> zeros_;
  std::unordered_map<std::string, size_t> variable_depths_;
};

}  // namespace plait::codegen
