// What `vectorize` makes of the loops that users write, with four lanes of 32 bits.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/graph/loops/emitter.h"
#include "plait/graph/region.h"

namespace plait::codegen {
namespace {

using loops::Opcode;
using loops::Register;
using loops::ScalarOp;
using ::testing::HasSubstr;
using ::testing::Not;
using Role = loops::Buffer::Role;

class Lanes : public ::testing::Test {
 protected:
  static constexpr int kX = 0, kY = 1, kOwn = 2;

  Lanes() {
    kernel_.handwritten = true;
    kernel_.size_count = 1;
    kernel_.buffers = {{Role::kInput, DType::kInt32, 192},
                       {Role::kOutput, DType::kInt32, 192},
                       {Role::kPrivate, DType::kInt32, 4}};
  }

  std::string vectorized(const std::function<void(const Dim&)>& body, const Dim& turns = 64) {
    const Dim i = Dim::index("i", turns);
    kernel_.body = {{.opcode = Opcode::kFor,
                     .variable = i,
                     .end = turns,
                     .parallel = true,
                     .body = out_.collect([&] { body(i); })}};
    loops::verify(kernel_);
    vectorize(kernel_, 16);
    loops::verify(kernel_);
    return loops::to_text(kernel_);
  }

  Register number(int value) { return out_.constant(value, DType::kInt32); }
  Register less(Register a, Register b) { return out_.apply(ScalarOp::kLess, {a, b}); }
  Register add(Register a, Register b) { return out_.apply(ScalarOp::kAdd, {a, b}); }
  // Enough arithmetic that lanes are worth having.
  Register worked(Register value, int steps = 24) {
    for (int k = 0; k < steps; ++k) value = out_.apply(ScalarOp::kMul, {value, value});
    return value;
  }
  Dim picked_by(Register value, int extent) {
    return bind_variable(out_, "pick", out_.cast(value, DType::kInt64), extent);
  }
  void repeat_while(const std::function<Register()>& condition, const std::function<void()>& body) {
    const Register running = out_.local(out_.constant(true, DType::kBool));
    out_.emit_while(running, [&] {
      const Register holds = condition();
      out_.assign(running, holds);
      emit_if(out_, holds, body);
    });
  }

  loops::Kernel kernel_;
  loops::BlockEmitter out_{kernel_};
};

std::string body_of(const std::string& text) { return text.substr(text.find('\n')); }

int count(const std::string& text, const std::string& word) {
  int found = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

TEST_F(Lanes, BlendOnlyTheLocalsThatAreReadAfterALoop) {
  const std::string text = vectorized([&](const Dim& i) {
    const Register value = out_.local(out_.load(kX, i)), steps = out_.local(number(0));
    repeat_while([&] { return less(out_.read(value), number(99)); },
                 [&] {
                   out_.assign(value, worked(out_.read(value), 1));
                   out_.assign(steps, add(out_.read(steps), number(1)));
                 });
    out_.store(kY, i, out_.read(steps));
  });
  EXPECT_EQ(body_of(text), R"(
  parallel for i < 64 from 0 to 64 step 8 {
    %0: i32x8 = load b0[i]
    %1: i32x8 = local %0
    %2: i32 = constant 0
    %3: i32x8 = splat %2
    %4: i32x8 = local %3
    %5: bool = constant true
    %6: boolx8 = splat %5
    %7: boolx8 = local %6
    %8: boolx8 = read %7
    %9: boolx8 = local %8
    %10: bool = reduce_lanes or %8
    %11: bool = local %10
    while %11 {
      %12: boolx8 = read %9
      %13: i32 = constant 99
      %14: i32x8 = read %1
      %15: i32x8 = splat %13
      %16: boolx8 = less %14 %15
      assign %7 %16
      %17: boolx8 = and %12 %16
      %18: i32x8 = read %1
      %19: i32x8 = mul %18 %18
      assign %1 %19
      %20: i32 = constant 1
      %21: i32x8 = read %4
      %22: i32x8 = splat %20
      %23: i32x8 = add %21 %22
      %24: i32x8 = read %4
      %25: i32x8 = select %17 %23 %24
      assign %4 %25
      %26: boolx8 = read %7
      %27: boolx8 = and %12 %26
      assign %9 %27
      %28: bool = reduce_lanes or %27
      assign %11 %28
    }
    %29: i32x8 = read %4
    store b1[i] %29
  }
}
)");
}

TEST_F(Lanes, MoveTheEntriesOfElementsTogether) {
  const std::string text = vectorized([&](const Dim& i) {
    const Register first = out_.load(kX, 3 * i), last = out_.load(kX, 3 * i + 2);
    out_.store(kY, 2 * i + 1, first);
    out_.store(kY, 2 * i, worked(last, 2));
  });
  EXPECT_EQ(body_of(text), R"(
  parallel for i < 64 from 0 to 64 step 4 {
    %0: i32x12 = load b0[3*i]
    %1: i32x4 = every_nth from 0 step 3 %0
    %2: i32x12 = load b0[3*i]
    %3: i32x4 = every_nth from 2 step 3 %2
    %4: i32x4 = mul %3 %3
    %5: i32x4 = mul %4 %4
    %6: i32x8 = interleave %5 %1
    store b1[2*i] %6
  }
}
)");
}

TEST_F(Lanes, RunAtomicsInOneLoopAfterTheArithmetic) {
  const std::string text = vectorized([&](const Dim& i) {
    const Register value = worked(out_.load(kX, i));
    const Dim pick = picked_by(value, 190);
    out_.atomic(ScalarOp::kAdd, kY, pick, value);
    out_.atomic(ScalarOp::kAdd, kY, pick + 1, worked(value));
  });
  EXPECT_EQ(count(text, "for i_lane"), 1) << text;
  EXPECT_EQ(count(text.substr(text.find("for i_lane")), "atomic"), 2) << text;
  EXPECT_THAT(text, Not(HasSubstr("i64x4")));
}

TEST_F(Lanes, AreCombinedBeforeAnAtomicThatTheyShare) {
  const std::string text =
      vectorized([&](const Dim& i) { out_.atomic(ScalarOp::kMax, kY, 7, out_.load(kX, i)); });
  EXPECT_THAT(text, HasSubstr("reduce_lanes max"));
  EXPECT_THAT(text, Not(HasSubstr("i_lane")));
}

TEST_F(Lanes, ShareOneTestForAllReports) {
  const std::string text = vectorized([&](const Dim& i) {
    Register value = out_.load(kX, i);
    for (int site = 0; site < 3; ++site) {
      value = worked(value);
      out_.report(loops::Report::kOnce, site, {out_.cast(value, DType::kInt64)},
                  less(value, number(0)));
    }
    out_.store(kY, i, value);
  });
  EXPECT_EQ(count(text, "reduce_lanes or"), 1) << text;
  EXPECT_EQ(count(text, "report"), 3) << text;
}

TEST_F(Lanes, HaveTheirOwnCopiesOfAPrivateBuffer) {
  const std::string text = vectorized([&](const Dim& i) {
    out_.store(kOwn, 2, worked(out_.load(kX, i)));
    out_.store(kY, i, out_.load(kOwn, 2));
  });
  EXPECT_THAT(text, HasSubstr("private b3: i32[16]"));
  EXPECT_THAT(text, HasSubstr("i32x4 = load b3[8]"));
}

class Segments : public Lanes {
 protected:
  // One sum, whose count of terms comes from data.
  std::string summed(const std::function<Register(const Dim&)>& term) {
    const auto body = [&](const Dim& i) {
      const Dim end = bind_variable(out_, "end", out_.cast(out_.load(kX, i), DType::kInt64), 193);
      const Dim k = Dim::index("k", end);
      const Register total = out_.local(number(0));
      loops::Block turn = out_.collect([&] { out_.accumulate(ScalarOp::kAdd, total, term(k)); });
      out_.emit({.opcode = Opcode::kFor,
                 .variable = k,
                 .end = end,
                 .typical = 32,
                 .body = std::move(turn)});
      out_.store(kY, i, out_.read(total));
    };
    return vectorized(body, 1);
  }
};

TEST_F(Segments, TakeAMaskOnlyForTheirRest) {
  const std::string text = summed([&](const Dim& k) { return worked(out_.load(kX, k), 8); });
  EXPECT_THAT(text, HasSubstr("i32x16 = load b0[k]\n"));
  EXPECT_THAT(text, HasSubstr("i32x4 = load b0[k] where"));
}

TEST_F(Segments, GatherOnlyWholeVectors) {
  const std::string text =
      summed([&](const Dim& k) { return worked(out_.load(kX, picked_by(out_.load(kX, k), 192))); });
  EXPECT_EQ(count(text, "gather"), 1) << text;
  EXPECT_THAT(text, HasSubstr("i32 = load b0[pick]"));
  EXPECT_THAT(text, Not(HasSubstr("where")));
}

TEST_F(Lanes, CountInThirtyTwoBits) {
  const std::string text = vectorized([&](const Dim& i) {
    const Register turn = out_.cast(out_.index(i + size_symbol(0)), DType::kInt32);
    out_.store(kY, i, worked(turn), out_.within(i - 1, size_symbol(0)));
  });
  EXPECT_THAT(text, HasSubstr("i32x4 = lane_ids"));
  EXPECT_THAT(text, Not(HasSubstr("i64x4")));
}

TEST_F(Lanes, GiveALongBodyOneCopy) {
  const std::string text = vectorized(
      [&](const Dim& i) { out_.store(kY, i, worked(out_.load(kX, i), 200)); }, size_symbol(0));
  EXPECT_EQ(count(text, "step 4"), 1) << text;
  EXPECT_EQ(count(text, "= mul"), 200);
}

TEST_F(Lanes, AreNotForALoopThatPrints) {
  const std::string text = vectorized([&](const Dim& i) {
    out_.report(loops::Report::kAlways, 0, {out_.cast(worked(out_.load(kX, i)), DType::kInt64)});
  });
  EXPECT_THAT(text, Not(HasSubstr("x4")));
}

TEST_F(Lanes, AreNotForALoopThatMayWaitForAnotherTurn) {
  const std::string text = vectorized([&](const Dim& i) {
    repeat_while([&] { return less(worked(out_.load(kY, i)), number(1)); }, [] {});
    out_.store(kY, i + 1, number(1));
  });
  EXPECT_THAT(text, Not(HasSubstr("x4")));
}

}  // namespace
}  // namespace plait::codegen
