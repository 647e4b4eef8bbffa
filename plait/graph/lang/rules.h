// The rules of code.h, applied one instruction at a time. `verify` replays a whole kernel through
// them, and the builder and the parser apply them as they go, to say where a mistake was made.
// Errors here name neither the kernel nor the place.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "plait/graph/lang/code.h"

namespace plait::lang {

// Of blocks, within one function or the body. Passes recurse over them.
inline constexpr int kMostDepth = 256;
// Of loops among those, where each axis counts as one.
inline constexpr int kMostLoopDepth = 64;
inline constexpr int64_t kMostInstructions = 2'000'000;
inline constexpr int kMostFunctions = 1024;
// Of a call's arguments, of its results, and of a message's values.
inline constexpr int kMostOperands = 16'384;
// Of the locals of one function, or of the body, that have an index which is no constant. These
// live on a stack, and the others become registers.
inline constexpr int64_t kMostIndexedLocalBytes = int64_t{256} << 10;
// Of all the locals, and of all the results.
inline constexpr int64_t kMostLocalBytes = int64_t{16} << 20;
inline constexpr int64_t kMostResultBytes = int64_t{64} << 20;

// As the text form spells it. A `kScalar` goes by the name of its op, and this gives "".
std::string_view name_of(Opcode opcode);
std::string_view name_of(Array::Kind kind);

// Of a result or a local that has been checked.
int64_t bytes_of(const Array& array);
// Throws unless there is such a value.
DType dtype_of(const Code& code, int value);

// The dtypes of an instruction's results, from its operands, which it checks. `chosen` is the dtype
// that a constant or a cast is to give. An atomic may go without its result.
std::vector<DType> infer(const Code& code, const Instruction& instruction,
                         std::optional<DType> chosen = std::nullopt);

// Starts in the body. The code may grow between calls, and a call that throws changes nothing.
class Checker {
 public:
  explicit Checker(const Code& code);

  // Each array comes here once, before any instruction names it.
  void add_array(const Array& array);
  // Looks at no nested block. A loop or an `if` opens its body.
  void add(const Instruction& instruction);
  // Adds a constant or a declaration just before the `blocks` innermost open blocks.
  void add_outside(int blocks, const Instruction& instruction);
  void open_function(int function);
  // Closes the body of an `if`, and opens its other block.
  void open_otherwise();
  void close();

 private:
  enum class Loop : uint8_t { kNone, kSerial, kParallel };

  struct Scope {
    int outermost = 0;  // The scope of its whole function.
    int function = -1;
    int depth = 0, loop_depth = 0;
    Loop loop = Loop::kNone;  // The innermost around it.
    int parallel_depth = 0;   // That of the body of the innermost parallel loop around it.
    bool open = true;
    int64_t indexed_bytes = 0;  // Kept in the outermost.
  };

  struct Name {
    int scope = -1;  // Where it was defined.
    bool constant = false, indexed = false;
  };

  const Scope& present() const { return scopes_[open_.back()]; }
  bool is_visible(const Name& name) const;
  void open(Scope scope);
  void check(const Instruction& instruction);
  void check_placement(const Instruction& instruction) const;
  void check_undefined(const std::vector<int>& values);
  void note_indexing(const Instruction& access);

  const Code& code_;
  std::vector<Scope> scopes_;
  std::vector<int> open_;
  std::vector<Name> values_, arrays_;
  int64_t instructions_ = 0, local_bytes_ = 0, result_bytes_ = 0;
};

}  // namespace plait::lang
