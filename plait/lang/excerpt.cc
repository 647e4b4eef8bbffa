// A stage holds only what it mentions, so a kernel's stages are together as large as the kernel,
// and equal loops come out equal.
#include <unordered_map>
#include <utility>

#include "plait/lang/stages.h"

namespace plait::lang {
namespace {

// Copies entries of a table as they are first mentioned.
template <typename Entry>
class Picker {
 public:
  Picker(const std::vector<Entry>& from, std::vector<Entry>& to) : from_(from), to_(to) {}

  // Changes a position in the one table to that in the other.
  void operator()(int& position) {
    if (position < 0) return;
    const auto [found, added] = positions_.emplace(position, static_cast<int>(to_.size()));
    if (added) to_.push_back(from_[position]);
    position = found->second;
  }

 private:
  const std::vector<Entry>& from_;
  std::vector<Entry>& to_;
  std::unordered_map<int, int> positions_;
};

}  // namespace

Excerpt excerpt(const Code& whole, const std::vector<Binding>& bindings, Block body) {
  Excerpt part{{.name = whole.name, .strict = whole.strict}, {}};
  Code& code = part.code;
  Picker value(whole.values, code.values);
  Picker array(whole.arrays, code.arrays);
  Picker binding(bindings, part.bindings);
  Picker site(whole.sites, code.sites);
  Picker function(whole.functions, code.functions);
  const auto renumbered = [&](Block block) {
    walk(block, [&](Instruction& instruction) {
      for (int& result : instruction.results) value(result);
      for (int& operand : instruction.operands) value(operand);
      int bound = instruction.array;
      binding(bound);
      array(instruction.array);
      site(instruction.site);
      function(instruction.function);
    });
    return block;
  };
  code.body = renumbered(std::move(body));
  // NOLINTNEXTLINE(modernize-loop-convert): each may add those that it calls.
  for (size_t i = 0; i < code.functions.size(); ++i) {
    for (int& parameter : code.functions[i].parameters) value(parameter);
    Block own = renumbered(std::move(code.functions[i].body));
    code.functions[i].body = std::move(own);
  }
  return part;
}

}  // namespace plait::lang
