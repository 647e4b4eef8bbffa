// Control flow means what C++'s own loops and branches mean. Each program here is written once, and
// runs both as a graph and as plain C++ over tensors with data, whose views are real.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <map>

#include "plait/plait.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;
using Step = std::function<Tensors(const Tensors&)>;

class Flow {
 public:
  explicit Flow(bool plain) : plain_(plain) {}

  Tensors call(const Step& step, const Tensors& arguments) const {
    return plain_ ? copies(step(arguments)) : ops::call(create_graph(step, arguments), arguments);
  }

  // A loop carries the first `carried` of its arguments.
  Tensors repeat(const Tensor& count, size_t carried, const Tensors& arguments,
                 const Step& step) const {
    if (!plain_) return ops::repeat(create_graph(step, arguments), count, arguments);
    auto left = count.item<int64_t>();
    return loop([&](const Tensors&) { return left-- > 0; }, step, arguments, carried);
  }

  Tensors while_loop(size_t carried, const Tensors& arguments, const Step& condition,
                     const Step& step) const {
    if (!plain_) {
      return ops::while_loop(create_graph(condition, arguments), create_graph(step, arguments),
                             arguments);
    }
    return loop([&](const Tensors& now) { return condition(now)[0].item<bool>(); }, step, arguments,
                carried);
  }

  Tensors conditional(const Tensor& condition, const Tensors& then_inputs, const Step& then_step,
                      const Tensors& else_inputs, const Step& else_step) const {
    if (plain_)
      return copies(condition.item<bool>() ? then_step(then_inputs) : else_step(else_inputs));
    return ops::conditional(condition, create_graph(then_step, then_inputs),
                            create_graph(else_step, else_inputs), then_inputs, else_inputs);
  }

 private:
  static Tensors copies(Tensors tensors) {
    for (Tensor& tensor : tensors) tensor = tensor.copy();
    return tensors;
  }

  static Tensors loop(const std::function<bool(const Tensors&)>& goes_on, const Step& step,
                      Tensors arguments, size_t carried) {
    while (goes_on(arguments)) {
      const Tensors results = step(arguments), values = copies(results);
      for (size_t i = 0; i < carried; ++i) {
        if (results[i].identity() != arguments[i].identity()) arguments[i] = values[i];
      }
    }
    arguments.resize(carried);
    return copies(arguments);
  }

  bool plain_;
};

// `x` and `y` are i32[n], and `count` is i32[]. What a program writes to them is compared too.
struct Given {
  const Flow& flow;
  Tensor x, y, count;
};
using Program = std::function<Tensors(const Given&)>;

Tensor zero_like(const Tensor& count) { return count * 0; }
Tensors nothing(const Tensors& /*arguments*/) { return {}; }

const std::map<std::string, Program> kPrograms = {
    {"CallResultsAreValues",
     [](const Given& g) {
       const Step step = [](const Tensors& a) {
         const Tensor made = a[0] + 1;
         return Tensors{
             a[0] += 2, ops::flip_(a[0]), made,
             made,      ops::flip_(made), ops::broadcast_to_(ops::sum(made), a[0].shape())};
       };
       const Tensors results = g.flow.call(step, {g.x});
       for (int i = 0; i < std::ssize(results); ++i) results[i] *= i + 2;
       g.x += 100;
       return results;
     }},
    {"CallWithAliasedArguments",
     [](const Given& g) {
       const Step step = [](const Tensors& a) {
         const Tensor before = a[1] * 3;
         a[0] += a[1];
         return Tensors{before, a[1] + a[2]};
       };
       return g.flow.call(step, {g.x, ops::flip_(g.x), g.x});
     }},
    {"CarriedValues",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {g.x, g.y},
                            [](const Tensors& a) { return Tensors{a[0] * 2 + ops::flip(a[1])}; });
     }},
    {"CarriedSwap",
     [](const Given& g) {
       return g.flow.repeat(g.count, 2, {g.x, g.y},
                            [](const Tensors& a) { return Tensors{a[1], a[0]}; });
     }},
    {"CarriedSwapOfWrittenArguments",
     [](const Given& g) {
       return g.flow.repeat(g.count, 2, {g.x, g.y},
                            [](const Tensors& a) { return Tensors{a[1], a[0] += a[1]}; });
     }},
    {"CarriedViewOfItself",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {g.x}, [](const Tensors& a) {
         ops::slice_(a[0], 0, 1) += 7;
         return Tensors{ops::flip_(a[0])};
       });
     }},
    {"ReturnedArgumentIsWrittenOnEveryTurn",
     [](const Given& g) {
       const Tensors results = g.flow.repeat(g.count, 2, {g.x, g.y}, [](const Tensors& a) {
         return Tensors{ops::add_(a[0], a[1]), a[0]};
       });
       results[0] += 1000;
       return results;
     }},
    {"ReplacedArgumentIsWrittenOnTheFirstTurnOnly",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {g.x},
                            [](const Tensors& a) { return Tensors{(a[0] += 1) * 2}; });
     }},
    {"WrittenResultOfACallIsNoLongerTheArgument",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {g.x}, [&](const Tensors& a) {
         return Tensors{g.flow.call([](const Tensors& b) { return Tensors{b[0] += 3}; }, a)[0] *=
                        2};
       });
     }},
    {"ReplacedArgumentAliasesAWrittenOne",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {ops::flip_(g.x), g.x}, [](const Tensors& a) {
         a[1] += 5;
         return Tensors{a[0] + a[1]};
       });
     }},
    {"CountIsReadOnce",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {g.count}, [&](const Tensors& a) {
         g.count += 1;
         return Tensors{a[0] * 2};
       });
     }},
    {"CapturesAndTheirViews",
     [](const Given& g) {
       const Tensor even = ops::slice_(g.y, {}, {}, 2), reversed = ops::flip_(g.y);
       return g.flow.repeat(g.count, 1, {g.x}, [&](const Tensors& a) {
         even += 1;
         return Tensors{a[0] + reversed * g.count};
       });
     }},
    {"LoopWithoutResults",
     [](const Given& g) {
       return g.flow.repeat(g.count, 0, {}, [&](const Tensors&) {
         g.x += ops::flip_(g.x);
         return Tensors{};
       });
     }},
    {"NestedLoopsCaptureThroughLevels",
     [](const Given& g) {
       return g.flow.repeat(g.count, 2, {g.x, zero_like(g.count)}, [&](const Tensors& outer) {
         const Tensors inner = g.flow.repeat(outer[1], 1, {outer[0]}, [&](const Tensors& a) {
           g.y += outer[1];
           return Tensors{a[0] + g.y};
         });
         return Tensors{inner[0], outer[1] + 1};
       });
     }},
    {"NestedLoopsThatBothPeel",
     [](const Given& g) {
       return g.flow.repeat(g.count, 1, {g.x}, [&](const Tensors& outer) {
         const Tensors inner = g.flow.repeat(
             g.count - 1, 1, outer, [](const Tensors& a) { return Tensors{(a[0] += 1) + 2}; });
         return Tensors{inner[0] + outer[0]};
       });
     }},
    {"InnerLoopSeesThatOuterArgumentsAlias",
     [](const Given& g) {
       const Step inner = [&](const Tensors& outer) {
         return g.flow.repeat(g.count, 1, outer, [](const Tensors& a) {
           a[1] *= 2;
           return Tensors{a[0] + 1};
         });
       };
       return g.flow.conditional(g.count != 2, {g.x, ops::flip_(g.x)}, inner, {g.x, g.y}, inner);
     }},
    {"While",
     [](const Given& g) {
       return g.flow.while_loop(
           2, {g.x, zero_like(g.count)},
           [&](const Tensors& a) { return Tensors{ops::reshape(a[1] < g.count, {1, 1})}; },
           [&](const Tensors& a) { return Tensors{a[0] += g.y, a[1] + 1}; });
     }},
    {"ConditionWritesACapture",
     [](const Given& g) {
       return g.flow.while_loop(
           1, {g.x}, [&](const Tensors&) { return Tensors{(g.count -= 1) >= 0}; },
           [&](const Tensors& a) { return Tensors{a[0] + g.count}; });
     }},
    {"ConditionWritesWhatTheBodyReplaces",
     [](const Given& g) {
       return g.flow.while_loop(
           3, {g.count, g.x, g.y},
           [](const Tensors& a) {
             a[1] += 10;
             a[2] += 1;
             return Tensors{(a[0] -= 1) >= 0};
           },
           [](const Tensors& a) { return Tensors{a[0] + 0, ops::flip_(a[1]) * 2 + a[2], a[2]}; });
     }},
    {"ConditionIsACarriedFlag",
     [](const Given& g) {
       return g.flow.while_loop(
           2, {g.count > 0, g.count}, [](const Tensors& a) { return Tensors{a[0]}; },
           [](const Tensors& a) { return Tensors{(a[1] -= 1) > 0, a[1] + 0}; });
     }},
    {"OneBranchWrites",
     [](const Given& g) {
       return g.flow.conditional(
           ops::reshape(g.count > 1, {1}), {g.x},
           [&](const Tensors& a) { return Tensors{a[0] += g.y}; }, {g.y, g.count},
           [](const Tensors& a) { return Tensors{a[0] * a[1]}; });
     }},
    {"BranchWritesItsCondition",
     [](const Given& g) {
       const Tensor flag = g.count > 1;
       g.flow.conditional(
           flag, {},
           [&](const Tensors&) {
             ops::logical_not_(flag);
             ops::slice_(g.x, 1) *= 3;
             return Tensors{};
           },
           {}, nothing);
       return Tensors{flag};
     }},
    {"BranchesInALoop",
     [](const Given& g) {
       return g.flow.repeat(g.count, 2, {zero_like(g.count), g.x}, [&](const Tensors& a) {
         const Tensors next = g.flow.conditional(
             a[0] % 2 == 0, {a[1]}, [&](const Tensors& b) { return Tensors{b[0] + (g.y += 1)}; },
             {a[1]}, [](const Tensors& b) { return Tensors{ops::flip_(b[0])}; });
         return Tensors{a[0] += 1, next[0]};
       });
     }},
};

TensorMap inputs_of(int size, int count) {
  std::vector<int32_t> x(size), y(size);
  for (int i = 0; i < size; ++i) x[i] = i * i + 1, y[i] = 7 - 3 * i;
  return {{"x", tensor(x)}, {"y", tensor(y)}, {"count", tensor<int32_t>({count}, {})}};
}

std::vector<std::vector<int64_t>> values_of(Tensors results, const TensorMap& inputs) {
  for (const auto& [name, input] : inputs) results.push_back(input);
  std::vector<std::vector<int64_t>> values;
  for (const Tensor& result : results) values.push_back(result.to_vector<int64_t>());
  return values;
}

class ControlFlow : public testing::TestWithParam<std::string> {
 protected:
  ControlFlow() {
    const GraphScope scope(ir_.main_graph());
    const Given given{Flow(false), input({"n"}, DType::kInt32, "x"),
                      input({"n"}, DType::kInt32, "y"), input({}, DType::kInt32, "count")};
    for (const Tensor& result : kPrograms.at(GetParam())(given)) output(result);
  }

  static auto run_at_once(bool plain, int size, int count) {
    const TensorMap inputs = inputs_of(size, count);
    return values_of(
        kPrograms.at(GetParam())({Flow(plain), inputs.at("x"), inputs.at("y"), inputs.at("count")}),
        inputs);
  }

  static void expect_plain_answers(const Ir& ir, const std::string& device) {
    Session session(ir, device);
    for (const auto& [size, count] :
         {std::pair(5, -1), {5, 0}, {5, 1}, {37, 2}, {5, 4}, {1, 3}, {0, 3}}) {
      const TensorMap inputs = inputs_of(size, count);
      const TensorMap outputs = session.run(inputs);
      Tensors results;
      for (const Port& port : session.outputs()) results.push_back(outputs.at(port.name));
      ASSERT_EQ(values_of(results, inputs), run_at_once(true, size, count))
          << device << ", n = " << size << ", count = " << count << '\n'
          << ir;
    }
  }

  Ir ir_;
};

TEST_P(ControlFlow, OnEveryDevice) {
  for (const char* device : {"reference", "reference:loops", "cpu"})
    expect_plain_answers(ir_, device);
}

TEST_P(ControlFlow, AtOnce) { EXPECT_EQ(run_at_once(false, 5, 3), run_at_once(true, 5, 3)); }

TEST_P(ControlFlow, AfterSaving) {
  for (const char* ending : {".plait", ".plait.txt"}) {
    const std::string path = cat(testing::TempDir(), "control-", getpid(), ending);
    save(ir_, path);
    const Ir loaded = load(path);
    std::filesystem::remove(path);
    EXPECT_EQ(to_text(loaded, {.origins = true}), to_text(ir_, {.origins = true}));
    expect_plain_answers(loaded, "reference");
  }
}

TEST_P(ControlFlow, WithinAnotherProgram) {
  Ir host;
  {
    const GraphScope scope(host.main_graph());
    const TensorMap results =
        ops::call(ir_, {input({"m"}, DType::kInt32, "x"), input({"m"}, DType::kInt32, "y"),
                        input({}, DType::kInt32, "count")});
    for (const auto& [name, result] : ir_.outputs()) output(results.at(name));
  }
  expect_plain_answers(host, "reference:loops");
}

std::vector<std::string> program_names() {
  std::vector<std::string> names;
  for (const auto& [name, program] : kPrograms) names.push_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, ControlFlow, testing::ValuesIn(program_names()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace plait
