// What a running kernel tells the host, and how the host stops it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "plait/lang/builder.h"
#include "plait/lang/code_builder.h"
#include "plait/lang/nodes.h"
#include "plait/plait.h"
#include "plait/runtime/launcher.h"
#include "tests/support/built.h"
#include "tests/support/errors.h"

namespace plait::lang {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Arguments = std::vector<Launcher::Argument>;

constexpr DType kI32 = DType::kInt32, kI64 = DType::kInt64;

struct Interrupt {};

// Stands in for the handlers while a test runs.
class Listening : public testing::TestWithParam<std::string> {
 protected:
  Listening() {
    current = this;
    set_print_handler([](std::string_view text) {
      EXPECT_EQ(std::this_thread::get_id(), current->thread_);
      current->printed += text;
      current->longest_print = std::max(current->longest_print, text.size());
      if (current->on_print) current->on_print();
    });
    set_warning_handler([](std::string_view text) {
      EXPECT_EQ(std::this_thread::get_id(), current->thread_);
      current->warnings.emplace_back(text);
    });
  }
  ~Listening() override {
    set_print_handler(nullptr);
    set_warning_handler(nullptr);
    set_interruption_check(nullptr);
  }

  static std::vector<Tensor> run(const CodePtr& code, const Arguments& arguments = {}) {
    return Launcher(code, GetParam(), 3).run(arguments);
  }
  static void expect_interrupted(const CodePtr& code, const Arguments& arguments = {}) {
    set_interruption_check([] { throw Interrupt(); });
    EXPECT_THROW(run(code, arguments), Interrupt);
  }

  std::string printed;
  size_t longest_print = 0;
  std::vector<std::string> warnings;
  std::function<void()> on_print;

 private:
  static inline Listening* current = nullptr;
  std::thread::id thread_ = std::this_thread::get_id();
};

// Changes `cell` for ever, unless `going` is false.
void spin(Builder& b, const Place& cell, const Expr& going) {
  b.while_loop([&] { return going; }, [&] { cell = cell * 3 + 1; });
}

// f(n) = n <= 0 ? 0 : f(n - 1) + 1, which with `branches` calls itself that many times. Each call
// has `local_size` numbers of its own.
CodePtr recursion(int branches, int64_t local_size = 2) {
  CodeBuilder b("deep");
  const int depth = b.add_array({.name = "depth", .dtype = kI32});
  const int result = b.add_array({.kind = Array::Kind::kResult, .name = "result", .dtype = kI32});
  const int f = b.begin_function("f", {kI32}, {kI32});
  const int n = b.code().functions[f].parameters[0], one = b.constant(1, kI32);
  const int own = b.declare(kI32, {local_size}, "own");
  const int slot = b.floor_modulo(n, b.constant(local_size, kI32));
  b.store(own, {slot}, one);
  b.begin_if(b.apply(ScalarOp::kLess, {b.constant(0, kI32), n}));
  b.set_origin("deep.py:3");
  for (int branch = 0; branch < branches; ++branch)
    b.atomic(ScalarOp::kAdd, own, {slot}, b.call(f, {b.apply(ScalarOp::kSub, {n, one})})[0]);
  const int blank = b.floor_modulo(b.apply(ScalarOp::kXor, {n, one}), b.constant(local_size, kI32));
  b.emit_return({b.apply(ScalarOp::kAdd, {b.load(own, {slot}), b.load(own, {blank})})});
  b.end();
  b.end();
  b.store(result, {}, b.call(f, {b.load(depth, {})})[0]);
  return b.finish();
}

using Signalling = Listening;

TEST_P(Signalling, PrintsKeepTheirOrderAcrossStages) {
  Builder b("talk");
  const Expr x = b.scalar("x", DType::kFloat32);
  b.print({"start ", {x, ".2f"}});
  b.parallel_for(1, [&](const Expr& i) { b.print({"parallel ", i - 1}); });
  b.serial_for(3, [&](const Expr& i) { b.print({i, " ", i > 0}); });
  run(b.finish().code(), {Scalar(0.5)});
  EXPECT_EQ(printed, "start 0.50\nparallel -1\n0 0\n1 1\n2 1\n");
}

TEST_P(Signalling, AFailureComesAfterWhatWasPrinted) {
  Builder b("careful");
  const Expr limit = b.scalar("limit", kI32);
  b.serial_for(4, [&](const Expr& i) {
    b.print({i});
    b.check(i < limit, {"too far: ", i});
  });
  b.print({"done"});
  Launcher launcher(b.finish().code(), GetParam());
  EXPECT_THAT([&] { launcher.run(Arguments{Scalar(1)}); },
              Fails(ErrorKind::kAssertion, "kernel careful: too far: 1"));
  EXPECT_EQ(std::exchange(printed, ""), "0\n1\n");
  launcher.run(Arguments{Scalar(4)});
  EXPECT_EQ(printed, "0\n1\n2\n3\ndone\n");
}

CodePtr overrun(bool strict) {
  Builder b("overrun", strict);
  const Grid x = b.array("x", kI32, 1), y = b.array("y", kI32, 1);
  b.parallel_for(y.extent(0), [&](const Expr& i) { y[i] = x[i + 2]; });
  b.parallel_for(y.extent(0), [&](const Expr& i) { y[i + 100] = 1; });
  return b.finish().code();
}

TEST_P(Signalling, EachRunWarnsOnce) {
  const Tensor x = tensor({1, 2, 3, 4}), y = tensor({9, 9, 9});
  Launcher launcher(overrun(false), GetParam());
  launcher.run(Arguments{x, y});
  EXPECT_THAT(y.to_vector<int>(), ElementsAre(3, 4, 0));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("Out of bound access: index 4 of x")));
  launcher.run(Arguments{x, y});
  EXPECT_EQ(warnings.size(), 2);
}

TEST_P(Signalling, ASessionWarnsOnceWhetherOrNotItGoesOpByOp) {
  Session session(built([] {
                    const Tensor x = input({"n"}, kI32, "x"), y = input({"n"}, kI32, "y");
                    call(overrun(false), {x, y});
                    call(overrun(false), {y, x});
                  }),
                  GetParam());
  const Tensor x = tensor({1, 2, 3});
  session.run({{"x", x}, {"y", x.copy()}});
  EXPECT_EQ(warnings.size(), 1);
  session.run({{"x", x}, {"y", x}});
  EXPECT_TRUE(session.report().op_by_op);
  EXPECT_EQ(warnings.size(), 2);
}

TEST_P(Signalling, StrictCodeFailsOutOfRange) {
  EXPECT_THAT([&] { run(overrun(true), {tensor({1, 2, 3, 4}), tensor({9, 9, 9})}); },
              Fails(ErrorKind::kAssertion, "Out of bound access: index 4 of x"));
  EXPECT_TRUE(warnings.empty());
}

TEST_P(Signalling, RecursionEndsWithTheStack) {
  for (const int64_t local_size : {2, 60'000}) {
    Launcher launcher(recursion(1, local_size), GetParam());
    EXPECT_THAT([&] { launcher.run(Arguments{Scalar(INT32_MAX)}); },
                Fails(ErrorKind::kValue, "deep.py:3: kernel deep: the stack is used up"));
    EXPECT_EQ(launcher.run(Arguments{Scalar(12)})[0].item<int>(), 12);
  }
}

TEST_P(Signalling, APrintIsSeenWhileTheKernelRunsAndItsHandlerMayStopIt) {
  Builder b("endless");
  const Expr going = b.scalar("going", DType::kBool);
  b.print({"first"});
  b.print({"second"});
  spin(b, b.result("cell", kI32), going);
  on_print = [&] {
    if (printed == "first\nsecond\n") throw Interrupt();
  };
  EXPECT_THROW(run(b.finish().code(), {Scalar(true)}), Interrupt);
}

TEST_P(Signalling, AnEndlessLoopCanBeInterruptedAndRunAgain) {
  Builder b("endless");
  const Expr going = b.scalar("going", DType::kBool);
  const Place cell = b.result("cell", kI32);
  spin(b, cell, going);
  cell = 5;
  Launcher launcher(b.finish().code(), GetParam());
  set_interruption_check([] { throw Interrupt(); });
  EXPECT_THROW(launcher.run(Arguments{Scalar(true)}), Interrupt);
  EXPECT_EQ(launcher.run(Arguments{Scalar(false)})[0].item<int>(), 5);
}

TEST_P(Signalling, CallsWithoutNumberCanBeInterrupted) {
  expect_interrupted(recursion(2), {Scalar(60)});
}

TEST_P(Signalling, ALoopThatFusesCanBeInterrupted) {
  Builder b("cells");
  const Grid x = b.array("x", kI32, 1), y = b.array("y", kI32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    const Place cell = b.variable(x[i]);
    b.while_loop([&] { return cell != 1; }, [&] { cell = cell * 2; });
    y[i] = cell;
  });
  const Kernel kernel = b.finish();
  Session session(built([&] {
                    const Tensor x = input({"n"}, kI32, "x"), y = ops::zeros({"n"}, kI32);
                    kernel(x, y);
                    output(y + y, "y");
                  }),
                  GetParam());
  set_interruption_check([] { throw Interrupt(); });
  EXPECT_THROW(session.run({{"x", tensor({1, 0, 1})}}), Interrupt);
  EXPECT_THAT(session.run({{"x", tensor({1})}}).at("y").to_vector<int>(), ElementsAre(2));
}

INSTANTIATE_TEST_SUITE_P(Devices, Signalling,
                         testing::Values("cpu", "cpu:wide", "reference", "reference:loops"));

using Threads = Listening;

TEST_P(Threads, PrintWholeLinesLoseNoneAndWaitForASlowHandler) {
  constexpr int kLines = 12'000;
  const std::string padding(500, '.');
  Builder b("chatter");
  b.parallel_for(b.scalar("count", kI32), [&](const Expr& i) { b.print({i, " ", padding}); });
  on_print = [] { std::this_thread::sleep_for(std::chrono::milliseconds(30)); };
  run(b.finish().code(), {Scalar(kLines)});
  std::vector<int> times(kLines);
  std::istringstream lines(printed);
  int number = 0;
  for (std::string rest; lines >> number >> rest; ++times.at(number)) ASSERT_EQ(rest, padding);
  EXPECT_EQ(times, std::vector(kLines, 1));
  EXPECT_LT(longest_print, 2 << 20);
}

TEST_P(Threads, AreInterruptedWhicheverSpins) {
  Builder b("one_spins");
  const Expr which = b.scalar("which", kI32);
  const Grid x = b.array("x", kI32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) { spin(b, x[i], i == which); });
  const CodePtr code = b.finish().code();
  for (const int turn : {0, 50'000, 99'999})
    expect_interrupted(code, {Scalar(turn), tensor(std::vector<int32_t>(100'000))});
}

TEST_P(Threads, AFailureStopsThoseThatSpin) {
  Builder b("one_fails");
  const Grid x = b.array("x", kI32, 1);
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    b.check(i > 0, {"the first"});
    spin(b, x[i], i > 0);
  });
  EXPECT_THAT([&] { run(b.finish().code(), {tensor(std::vector<int32_t>(100'000))}); },
              Fails(ErrorKind::kAssertion, "the first"));
}

// Each has a different form in generated code.
TEST_P(Threads, CountedLoopsOfAnyShapeCanBeInterrupted) {
  const int64_t huge = int64_t{1} << 60;
  for (const Ints& counts : {Ints{huge}, Ints{huge, 3}, Ints{2, huge}, Ints::filled(5, 3000)}) {
    for (const bool is_constant : {false, true}) {
      Builder b("nest");
      const Expr shift = b.scalar("shift", kI64);
      const Place cell = b.variable(shift);
      const std::function<void(size_t)> nest = [&](size_t level) {
        if (level == counts.size()) return cell = cell * cell + 3;
        const Expr count = b.constant(counts[level], kI64);
        b.serial_for(is_constant ? count : count + shift, [&](const Expr&) { nest(level + 1); });
      };
      nest(0);
      b.result("result", kI64) = cell;
      expect_interrupted(b.finish().code(), {Scalar(0)});
    }
  }
}

TEST_P(Threads, AHugeParallelLoopOfShortTurnsCanBeInterrupted) {
  Builder b("vast");
  const Expr count = b.scalar("count", kI64);
  const Place total = b.result("total", kI64);
  b.parallel_for(count, [&](const Expr& i) { total += i * i ^ 5; });
  expect_interrupted(b.finish().code(), {Scalar(int64_t{1} << 50)});
}

TEST_P(Threads, ALoopThatIsCutIntoStripsTakesEveryTurnOnce) {
  Builder b("strips");
  const Expr first = b.scalar("first", kI32), last = b.scalar("last", kI32);
  const Place hash = b.variable(b.constant(0, DType::kUInt32));
  b.serial_for({first, last}, [&](const Expr& i) { hash = hash * 31 + cast(i, DType::kUInt32); });
  b.result("result", DType::kUInt32) = hash;
  uint32_t expected = 0;
  for (int i = -7; i < 1'000'003; ++i) expected = expected * 31 + i;
  EXPECT_EQ(run(b.finish().code(), {Scalar(-7), Scalar(1'000'003)})[0].item<uint32_t>(), expected);
}

// Whole vectors of totals are in registers at each poll, and at each report.
TEST_P(Threads, SignalsChangeNoRegister) {
  Builder b("totals");
  const Grid x = b.array("x", kI32, 1), picks = b.array("picks", kI32, 1);
  const Expr rounds = b.scalar("rounds", kI32);
  b.parallel_for(x.extent(0), [&](const Expr& i) {
    const Place hash = b.variable(i);
    b.serial_for(rounds, [&](const Expr& j) { hash = hash * 31 + picks[(i + j) & 1023]; });
    x[i] = hash;
  });
  std::vector<uint32_t> expected(37);
  for (uint32_t i = 0; i < expected.size(); ++i) {
    expected[i] = i;
    for (uint32_t j = 0; j < 300'000; ++j)
      expected[i] = expected[i] * 31 + ((i + j) % 1024 < 1000 ? 3 : 0);
  }
  const Tensor hashes = tensor(std::vector<int32_t>(37));
  run(b.finish().code(), {hashes, tensor(std::vector<int32_t>(1000, 3)), Scalar(300'000)});
  EXPECT_EQ(hashes.to_vector<uint32_t>(), expected);
}

TEST_P(Threads, ASpinSeesWhatAnotherLaunchSets) {
  Builder waiter("waiter"), setter("setter");
  const Grid watched = waiter.array("flag", kI32, 1);
  const Place turns = waiter.variable(0);
  watched[1] += 1;
  waiter.while_loop([&] { return watched[0] == 0; }, [&] { turns = turns | 1; });
  watched[2] = watched[0] + 0 * turns;
  const Grid flag = setter.array("flag", kI32, 1);
  // Only read, since an atomic is atomic within its launch alone.
  setter.while_loop([&] { return flag[1] == 0; }, [] {});
  flag[0] += 7;
  const Tensor memory = tensor({0, 0, 0});
  std::jthread other([&] { run(setter.finish().code(), {memory}); });
  run(waiter.finish().code(), {memory});
  other.join();
  EXPECT_THAT(memory.to_vector<int>(), ElementsAre(7, 1, 7));
}

// The stack is far smaller than the locals of the one kernel, or the calls of the other.
TEST_P(Threads, ASmallStackIsEnough) {
  Builder b("roomy");
  const Expr at = b.scalar("at", kI32);
  const Grid table = b.local("table", kI32, {60'000});
  b.serial_for(60'000, [&](const Expr& i) { table[i] = i * at; });
  b.result("result", kI32) = table[at];
  Launcher roomy(b.finish().code(), GetParam()), deep(recursion(1), GetParam());
  std::function<void()> work = [&] {
    EXPECT_EQ(roomy.run(Arguments{Scalar(300)})[0].item<int>(), 90'000);
    EXPECT_EQ(deep.run(Arguments{Scalar(100)})[0].item<int>(), 100);
    EXPECT_THAT([&] { deep.run(Arguments{Scalar(INT32_MAX)}); }, Fails(ErrorKind::kValue, "stack"));
  };
  work();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  pthread_t thread{};
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

INSTANTIATE_TEST_SUITE_P(Devices, Threads, testing::Values("cpu", "cpu:sse2", "cpu:wide"));

}  // namespace
}  // namespace plait::lang
