// Runs a generated case in two ways, and shrinks one whose runs differ.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>
#include <sstream>

#include "plait/formats/file.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/text.h"
#include "plait/lang/nodes.h"
#include "plait/ops/control.h"
#include "plait/ops/ops.h"
#include "plait/runtime/launcher.h"
#include "tests/lang/listener.h"
#include "tests/lang/random_kernels.h"
#include "tests/support/built.h"

namespace plait::lang::fuzz {
namespace {

using Tensors = std::vector<Tensor>;
using Checks = Setting::Checks;
using Mode = Setting::Mode;

struct Seen {
  Tensors tensors{};                 // The outputs, and then the roots.
  std::vector<std::string> lines{};  // Sorted, since turns print in any order.
  bool warned = false;
};

bool is_about_an_index(const std::string& message) {
  return message.find("Out of bound") != std::string::npos;
}

// The same calls serve tensors with data and a graph's.
Tensors program(const Case& given, Tensors roots, bool neighbours,
                const std::function<Tensors(const Tensors&)>& kernel) {
  std::vector<size_t> made;
  for (size_t i = 0; neighbours && i < roots.size(); ++i) {
    if (i % 3 == 2 || roots[i].rank() == 0) continue;
    const bool negates = i % 3 == 0 && !roots[i].dtype().is_bool();
    roots[i] = negates ? ops::negative(roots[i]) : ops::flip(roots[i], 0);
    made.push_back(i);
  }
  Tensors arguments;
  for (const View& view : given.arguments) arguments.push_back(view.of(roots[view.root]));
  Tensors outputs = kernel(arguments);
  for (const size_t i : made) outputs.push_back(ops::flip(roots[i], 0));
  return outputs;
}

Ir graph_of(const Case& given, const Setting& setting) {
  Ir ir = built([&] {
    Tensors inputs;
    for (const Tensor& root : given.roots) {
      Shape shape = root.shape();
      for (Dim& extent : shape) {
        if (setting.named && extent.value() > 4) extent = Dim(cat("n", extent));
      }
      inputs.push_back(input(shape, root.dtype(), cat("root", inputs.size())));
    }
    const auto kernel = [&](const Tensors& arguments) {
      const auto turn = [&](const Tensor& count) {
        call(given.code, arguments);
        return count + 1;
      };
      const Tensor zero = ops::zeros({});
      if (setting.repeated) ops::repeat(create_graph(turn, zero), 2, zero);
      return call(given.code, arguments);
    };
    for (const Tensor& result : program(given, inputs, setting.neighbours, kernel)) output(result);
    output(ops::zeros({}));
  });
  if (setting.mode == Mode::kText) return parse(to_text(ir));
  if (setting.mode != Mode::kFile) return ir;
  const std::string path =
      std::filesystem::temp_directory_path() / cat("kernel", getpid(), ".plait");
  save(ir, path);
  Ir loaded = load(path);
  std::filesystem::remove(path);
  return loaded;
}

Seen observe(const Case& given, const Setting& setting) {
  Tensors roots;
  for (const Tensor& root : given.roots) roots.push_back(root.copy());
  Seen seen;
  const Listener listener;
  if (setting.mode == Mode::kEager) {
    seen.tensors = program(given, roots, setting.neighbours, [&](const Tensors& arguments) {
      Launcher launcher(given.code, setting.device, setting.threads);
      const std::vector<Launcher::Argument> all(arguments.begin(), arguments.end());
      for (int turn = 0; setting.repeated && turn < 2; ++turn) launcher.run(all);
      return launcher.run(all);
    });
  } else {
    Session session(graph_of(given, setting), setting.device,
                    {.threads = setting.threads, .guard_buffers = setting.named});
    seen.tensors.resize(session.outputs().size());
    session.run_into(roots, seen.tensors);
    seen.tensors.pop_back();
  }
  for (Tensor& result : seen.tensors) result = result.to("cpu");
  seen.tensors.insert(seen.tensors.end(), roots.begin(), roots.end());
  std::istringstream printed(listener.printed);
  for (std::string line; std::getline(printed, line);) seen.lines.push_back(line);
  std::ranges::sort(seen.lines);
  seen.warned = std::ranges::any_of(listener.warnings, is_about_an_index);
  return seen;
}

std::optional<std::string> compare(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) return cat("is ", actual.type(), ", not ", expected.type());
  const int64_t bytes = actual.nbytes();
  if (bytes == 0 || std::memcmp(actual.raw_data(), expected.raw_data(), bytes) == 0)
    return std::nullopt;
  for (int64_t i = 0; i < actual.numel().value(); ++i) {
    const Scalar a = actual.at(i);
    const Scalar b = expected.at(i);
    if (a.is_float() ? a.as<double>() != b.as<double>() : a.as<uint64_t>() != b.as<uint64_t>())
      return cat(actual.type(), " has ", a, " at ", i, ", not ", b);
  }
  return std::nullopt;
}

std::vector<Block*> bodies_of(Code& code) {
  std::vector<Block*> bodies = {&code.body};
  for (Function& function : code.functions) bodies.push_back(&function.body);
  return bodies;
}

Case changed(Case given, const std::function<void(Code&)>& change) {
  Code code = *given.code;
  change(code);
  given.code = seal(std::move(code));
  return given;
}

// A kernel with no effect runs only if it is strict, so otherwise it warns of nothing.
bool fails_if_strict(const Case& given, const Setting& setting) {
  try {
    observe(changed(given, [](Code& code) { code.strict = true; }), setting);
    return false;
  } catch (const Error& error) {
    if (!is_about_an_index(error.what())) throw;
    return true;
  }
}

// A read whose value is unused need not be made, and so need not warn. Nor need a store to a local.
void check_only_stores(Code& code) {
  std::vector<bool> loaded(code.arrays.size());
  for (const Block* body : bodies_of(code)) {
    walk(*body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kLoad) loaded[instruction.array] = true;
    });
  }
  for (size_t i = 0; i < loaded.size(); ++i)
    code.arrays[i].unchecked = loaded[i] || code.arrays[i].kind == Array::Kind::kLocal;
}

bool has_effect(const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::kFor || opcode == Opcode::kIf)
    return !instruction.body.empty() || !instruction.otherwise.empty();
  return opcode >= Opcode::kStore;
}

void erase_where(Block& block, const std::function<bool(const Instruction&)>& unwanted) {
  std::erase_if(block, unwanted);
  for (Instruction& instruction : block) {
    erase_where(instruction.body, unwanted);
    erase_where(instruction.otherwise, unwanted);
  }
}

void drop_unused(Code& code) {
  for (bool changed = true; std::exchange(changed, false);) {
    std::vector<bool> values(code.values.size()), arrays(code.arrays.size());
    for (const Block* body : bodies_of(code)) {
      walk(*body, [&](const Instruction& instruction) {
        for (const int operand : instruction.operands) values[operand] = true;
        if (instruction.array >= 0 && instruction.opcode != Opcode::kDeclare)
          arrays[instruction.array] = true;
      });
    }
    for (Block* body : bodies_of(code)) {
      erase_where(*body, [&](const Instruction& instruction) {
        const bool used = instruction.opcode == Opcode::kDeclare
                              ? arrays[instruction.array]
                              : has_effect(instruction) || (!instruction.results.empty() &&
                                                            values[instruction.results[0]]);
        changed = changed || !used;
        return !used;
      });
    }
  }
}

// Makes the cut at `position`, in an order that has the larger first: either drops an effect, or
// puts a branch in the place of its `if`. Neither can add a race. Gives false if there is none.
bool cut(Block& block, int& position, const std::set<int>& vital) {
  const auto is_vital = [&](const Instruction& instruction) {
    return !instruction.operands.empty() && vital.contains(instruction.operands.back());
  };
  for (auto at = block.begin(); at != block.end(); ++at) {
    if (!has_effect(*at) || (is_vital(*at) && at->opcode != Opcode::kFor)) continue;
    for (int way = 0; way < (at->opcode == Opcode::kIf ? 3 : 1); ++way) {
      if (position-- > 0) continue;
      Block rest = way == 1 ? at->body : way == 2 ? at->otherwise : Block();
      for (const int result : at->results) {
        if (at->opcode != Opcode::kFor) rest.push_back({.results = {result}});
      }
      block.insert(block.erase(at), rest.begin(), rest.end());
      return true;
    }
  }
  return std::ranges::any_of(block, [&](Instruction& instruction) {
    return !(instruction.opcode == Opcode::kIf && is_vital(instruction)) &&
           (cut(instruction.body, position, vital) || cut(instruction.otherwise, position, vital));
  });
}

// Makes one of the values that come from data a 1, the last first. No turn's own index is such a
// value, nor is what a loop counts down.
bool fix_value(Code& code, int position) {
  std::vector<bool> from_data(code.values.size());
  std::vector<Instruction*> candidates;
  for (Block* body : bodies_of(code)) {
    walk(*body, [&](Instruction& instruction) {
      const Opcode opcode = instruction.opcode;
      if (instruction.results.empty() || opcode > Opcode::kLoad) return;
      const bool reads = opcode == Opcode::kLoad && code.arrays[instruction.array].name != "fuel";
      if (reads || opcode == Opcode::kRandom ||
          std::ranges::any_of(instruction.operands, [&](int value) { return from_data[value]; })) {
        from_data[instruction.results[0]] = true;
        candidates.push_back(&instruction);
      }
    });
  }
  if (position >= std::ssize(candidates)) return false;
  Instruction& chosen = *candidates.rbegin()[position];
  chosen = {.results = chosen.results, .constant = Scalar(1).cast(code.values[chosen.results[0]])};
  return true;
}

std::optional<Code> smaller(const Case& given, int position) {
  Code code = *given.code;
  const auto cuts = [&](Block* body) { return cut(*body, position, given.vital); };
  if (!std::ranges::any_of(bodies_of(code), cuts) && !fix_value(code, position))
    return std::nullopt;
  drop_unused(code);
  return code;
}

}  // namespace

std::optional<std::string> difference(const Case& given, const Setting& setting) {
  const Setting plain{
      .device = "reference", .neighbours = setting.neighbours, .repeated = setting.repeated};
  const Seen expected = observe(given, plain);
  const bool misses = expected.warned || fails_if_strict(given, plain);
  Seen actual;
  try {
    actual = observe(changed(given,
                             [&](Code& code) {
                               code.strict = setting.checks == Checks::kStrict;
                               for (Array& array : code.arrays)
                                 array.unchecked = setting.checks == Checks::kNone && !misses;
                             }),
                     setting);
  } catch (const Error& error) {
    if (setting.checks == Checks::kStrict && misses && is_about_an_index(error.what()))
      return std::nullopt;
    return cat("throws: ", error.what());
  }
  const size_t outputs = expected.tensors.size() - given.roots.size();
  for (size_t i = 0; i < expected.tensors.size(); ++i) {
    if (const auto report = compare(actual.tensors.at(i), expected.tensors[i]))
      return cat(i < outputs ? cat("output ", i) : cat("root ", i - outputs), " ", *report);
  }
  if (actual.lines != expected.lines)
    return cat("prints ", quote(join(actual.lines)), ", not ", quote(join(expected.lines)));
  if (actual.warned == misses) return std::nullopt;
  if (actual.warned) return "warns of an index that is in range";
  if (observe(changed(given, check_only_stores), plain).warned) return "drops a store in silence";
  return std::nullopt;
}

std::string reproduction(Case given, const Setting& setting) {
  std::string report = difference(given, setting).value_or("differs only now and then");
  for (int position = 0; std::optional<Code> code = smaller(given, position);) {
    Case candidate = given;
    candidate.code = seal(std::move(*code));
    if (const std::optional<std::string> still = difference(candidate, setting)) {
      given = std::move(candidate);
      report = *still;
    } else {
      ++position;
    }
  }
  report += cat(
      "\non ", setting.device, " with ", setting.threads, " threads, ",
      setting.mode == Mode::kEager ? "eagerly" : "in a graph",
      setting.repeated ? ", three times" : "", setting.checks == Checks::kStrict ? ", strict" : "",
      setting.checks == Checks::kNone ? ", unchecked if in range" : "", "; the roots are ",
      join(given.roots, ", ", [](const Tensor& root) { return root.type(); }), "\n");
  for (const View& view : given.arguments) {
    const Tensor shown = view.of(given.roots[view.root]);
    report += cat("  root ", view.root, " as ", shown.type(), " with strides [",
                  join(shown.strides().value_or(Ints())), "]\n");
  }
  return report + (setting.mode == Mode::kEager && !setting.neighbours
                       ? to_text(*given.code)
                       : to_text(graph_of(given, setting)));
}

}  // namespace plait::lang::fuzz
