#include <utility>

#include "plait/core/error.h"
#include "plait/graph/lang/code.h"
#include "plait/graph/lang/messages.h"
#include "plait/graph/lang/rules.h"

namespace plait::lang {
namespace {

class Verifier {
 public:
  explicit Verifier(const Code& code) : code_(code), checker_(code) {}

  void verify() {
    for (const Array& array : code_.arrays) checker_.add_array(array);
    if (code_.seed != -1) check_seed();
    for (size_t i = 0; i < code_.functions.size(); ++i) {
      checker_.open_function(static_cast<int>(i));
      check(code_.functions[i].body);
      checker_.close();
    }
    check(code_.body);
  }

  // That of the instruction in hand, or else of the last that had a site.
  std::string_view origin() const { return origin_; }

 private:
  void check_seed() const {
    if (code_.seed >= 0 && std::cmp_less(code_.seed, code_.arrays.size())) {
      const Array& seed = code_.arrays[code_.seed];
      if (seed.kind == Array::Kind::kOperand && seed.dtype == DType::kUInt64 && seed.rank() == 0)
        return;
    }
    fail(ErrorKind::kValue, "the seed must be an operand of type u64[]");
  }

  // The checker bounds the depth of this recursion.
  void check(const Block& block) {
    for (const Instruction& instruction : block) {
      if (instruction.site >= 0 && std::cmp_less(instruction.site, code_.sites.size()))
        origin_ = code_.sites[instruction.site].origin;
      checker_.add(instruction);
      const Opcode opcode = instruction.opcode;
      const bool opens = opcode == Opcode::kFor || opcode == Opcode::kLoop || opcode == Opcode::kIf;
      if ((!opens && !instruction.body.empty()) ||
          (opcode != Opcode::kIf && !instruction.otherwise.empty())) {
        fail(ErrorKind::kValue, "an instruction holds a block that it never runs");
      }
      if (!opens) continue;
      check(instruction.body);
      if (opcode == Opcode::kIf) {
        checker_.open_otherwise();
        check(instruction.otherwise);
      }
      checker_.close();
    }
  }

  const Code& code_;
  Checker checker_;
  std::string_view origin_;
};

}  // namespace

void verify(const Code& code) {
  Verifier verifier(code);
  try {
    verifier.verify();
  } catch (const Error& error) {
    fail(error.kind(), heading(code, verifier.origin()), error.what());
  }
}

}  // namespace plait::lang
