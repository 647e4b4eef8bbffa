// A session is a compiled graph and the present values of its variables.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/core/processor.h"
#include "plait/graph/ir.h"

namespace plait {

struct SessionOptions {
  int threads = 0;  // 0 takes every CPU that the process may use.
  // Refuses a graph in which only the order written orders a write and another access to the same
  // elements.
  bool strict_aliasing = false;
  // Refuses a graph in which an op that writes needs a copy.
  bool require_inplace = false;
  // Without this, a device may combine the terms of an accumulating op in any order. None does.
  bool deterministic = true;
  // For finding a fault in a pass or a kernel. No intermediate value reuses memory, and each is
  // poisoned before it is written and after it is last read. PLAIT_DEBUG_MEMORY=1 sets this too.
  bool debug_memory = false;
  // For testing a device. Each buffer gets memory of its own, poisoned and set between guard bytes,
  // and a kernel that changes a guard or an input makes the run throw.
  bool guard_buffers = false;
  Precision precision = Precision::kFull;
};

// From "full" or "tf32". Throws `kValue` for any other name.
Precision precision_named(std::string_view name);

// As of the last run. Before the first, a figure that depends on a named dimension is 0.
struct Report {
  int64_t kernels = 0;       // Those of a loop's body count once.
  int64_t compilations = 0;  // Times that the graph has been compiled.
  int64_t arena_bytes = 0;   // Memory for intermediate values.
  int64_t live_bytes = 0;    // The most that is needed at once, in the order scheduled.
  int64_t copied_bytes = 0;  // Copies that aliasing forced, on every turn of a loop.
  // Moved between memories from one step to another. Inputs and outputs are not counted.
  int64_t transferred_bytes = 0;
  std::map<std::string, int64_t> devices;  // How many nodes each device runs.
  // An input that the graph writes overlapped another, so the ops ran one by one, unfused.
  bool op_by_op = false;
};

struct Explanation;
struct Profile;

// An input, output or variable of a session.
struct Port {
  std::string name;
  TensorType type;
  bool written = false;  // The graph writes this input or variable.
};

// Any thread may run a session. Runs that write variables take turns; others run at once.
class Session {
 public:
  // Compiles `ir`, once for all sizes. Later changes to `ir` do not affect the session.
  explicit Session(const Ir& ir, const std::string& device = "cpu", SessionOptions options = {});
  // Each node goes to the first device that claims it.
  Session(const Ir& ir, const std::vector<std::string>& devices, SessionOptions options = {});
  Session(const Ir& ir, std::initializer_list<std::string> devices, SessionOptions options = {})
      : Session(ir, std::vector<std::string>(devices), options) {}
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const std::vector<Port>& variables() const;
  // What is legal but probably a mistake: each write that nothing can observe.
  const std::vector<std::string>& warnings() const;
  // The position of a name. These throw, listing the names that there are.
  size_t input_position(std::string_view name) const;
  size_t output_position(std::string_view name) const;

  // Gives every output: in the tensor that `outputs` has for it, or else in memory that later runs
  // never touch, which is the host's unless `keep_on_device`. A contiguous input that lies where it
  // is needed is not copied, and one that the graph writes is written in the caller's tensor. Wrong
  // inputs are refused before anything is written. After any other failure the session is usable,
  // but what the graph writes holds unspecified values.
  TensorMap run(const TensorMap& inputs = {}, const TensorMap& outputs = {},
                bool keep_on_device = false);
  // The same by position. An undefined input is a missing one; an undefined output is allocated.
  void run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                bool keep_on_device = false);

  // Runs the graph `runs` times, waiting for each step and timing it: see `profile.h`. These are
  // real runs, but an input that the graph writes starts each of them as it was given.
  Profile profile(const TensorMap& inputs = {}, int64_t runs = 1);

  // Variables, by name or by the graph's tensor. Both copy the data, and `read` gives host memory.
  Tensor read(std::string_view name) const;
  Tensor read(const Tensor& variable) const { return read(variable.name()); }
  void write(std::string_view name, const Tensor& data);
  void write(const Tensor& variable, const Tensor& data) { write(variable.name(), data); }
  // Gives the variables their first values again.
  void reset();
  // A session with a copy of the variables, which shares the code and the constants.
  Session fork() const;
  // Stores the graph, with the variables' present values.
  void save(const std::string& path) const;

  int threads() const;
  Report report() const;
  // The kernels in order, with their ops, origins and devices; why each value is stored and each
  // copy made; and memory over time. `explanation.h` has the same as data.
  std::string explain() const;
  Explanation explanation() const;

 private:
  struct State;
  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// A loop that has run for a while calls `check` some ten times a second, on the thread that started
// the run. It may throw to end the run, as Python's does on Ctrl-C. Null removes it.
void set_interruption_check(void (*check)());

// Where kernels' prints and warnings go: by default, standard output and standard error. Both are
// called on the thread that started the run, and may throw. Null restores the default.
void set_print_handler(void (*handler)(std::string_view text));
void set_warning_handler(void (*handler)(std::string_view message));

}  // namespace plait
