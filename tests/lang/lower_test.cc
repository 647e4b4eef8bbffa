#include "plait/lang/lower.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "plait/graph/lang/rules.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/region.h"
#include "plait/lang/builder.h"
#include "plait/lang/simplify.h"
#include "plait/runtime/launcher.h"
#include "tests/lang/listener.h"

namespace plait::lang {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr DType kI32 = DType::kInt32;

// Of a kernel of one stage, whose arrays are whole operands.
loops::Kernel lowered(const CodePtr& code) {
  loops::Kernel kernel;
  std::vector<Binding> bindings(code->arrays.size());
  std::vector<int> buffers;
  for (const int array : code->arrays_of(Array::Kind::kOperand)) {
    Shape shape;
    for (const int64_t extent : code->arrays[array].extents) {
      shape.push_back(extent == kAnyExtent ? size_symbol(kernel.size_count++) : Dim(extent));
    }
    buffers.push_back(static_cast<int>(buffers.size()));
    bindings[array] = Binding::whole(buffers.back(), shape);
    kernel.buffers.push_back(
        {loops::Buffer::Role::kOutput, code->arrays[array].dtype, shape.numel()});
  }
  const CodePtr simple = seal(simplify(*code, bindings));
  bindings.resize(simple->arrays.size());
  lower({simple, bindings}, buffers, kernel);
  loops::verify(kernel);
  return kernel;
}

int count(const loops::Kernel& kernel, loops::Opcode opcode) {
  int found = 0;
  loops::walk(kernel, [&](const loops::Instruction& one) { found += one.opcode == opcode; });
  return found;
}

// What the kernels below are written over. `x` is read, `y` is written, and `k` is a number.
struct Frame {
  // y[i] = value(i), over all of `x`.
  void map(const std::function<Expr(const Expr&)>& value) {
    b.parallel_for(n, [&](const Expr& i) { y[i] = value(i); });
  }

  Builder b{"k"};
  Grid x = b.array("x", kI32, 1), y = b.array("y", kI32, 1);
  Expr k = b.scalar("k", kI32), n = x.extent(0);
};

// Runs it with several extents and numbers, and expects what `reference` gives.
loops::Kernel checked(const std::function<void(Frame&)>& write) {
  Frame frame;
  write(frame);
  const CodePtr code = frame.b.finish().code();
  Launcher oracle(code, "reference");
  Launcher launcher(code, "reference:loops");
  for (const int size : {0, 1, 2, 37}) {
    for (const int32_t k : {0, 1, -3, 40, INT32_MAX, INT32_MIN}) {
      std::vector<int32_t> values(size);
      std::iota(values.begin(), values.end(), -2);
      const auto outcome = [&](Launcher& device) {
        const Listener listener;
        const Tensor y = tensor(std::vector<int32_t>(size, 77));
        device.run(std::vector<Launcher::Argument>{tensor(values), y, Scalar(k)});
        return std::pair(y.to_vector<int32_t>(), listener.warnings.size());
      };
      EXPECT_EQ(outcome(launcher), outcome(oracle)) << "size " << size << ", k " << k << '\n'
                                                    << to_text(*code);
    }
  }
  return lowered(code);
}

// The reports of loads: `y` has an extent of its own, so a store to it always has one.
int load_reports(const loops::Kernel& kernel) { return count(kernel, loops::Opcode::kReport) - 1; }

TEST(LowerCode, ALoopOverAnArrayNeedsNoCheck) {
  EXPECT_EQ(to_text(lowered(parse_code(R"(kernel @k {
    operand x: f32[_, 3]
    %zero: i32 = constant 0
    %n: i32 = extent x axis=0
    %m: i32 = extent x axis=1
    parallel for %i in range(%zero, %n), %j in range(%zero, %m) {
      %v: f32 = load x[%i, %j]
      %w: f32 = sqrt(%v)
      store x[%i, %j], %w
    }
  })"))),
            R"(kernel(1 sizes, output b0: f32[3*s0]), handwritten {
  parallel for v0 < s0 from 0 to s0 {
    parallel for v1 < 3 from 0 to 3 {
      %0: f32 = load b0[3*v0 + v1]
      %1: f32 = sqrt %0
      store b0[3*v0 + v1] %1
    }
  }
}
)");
}

TEST(LowerCode, ProvesChecksFromRanges) {
  EXPECT_EQ(load_reports(checked([](Frame& f) {
              f.b.parallel_for({1, f.n - 1}, [&](const Expr& i) {
                f.y[i] = f.x[i - 1] + f.x[i + 1] + f.x[f.n - 1 - i] + f.x[floor_divide(i, 2)];
              });
            })),
            0);
}

TEST(LowerCode, ProvesChecksFromConditions) {
  EXPECT_EQ(load_reports(checked([](Frame& f) {
              f.map([&](const Expr& i) {
                const Place sum = f.b.variable(0);
                f.b.if_then(i > 0, [&] { sum += f.x[i - 1]; });
                f.b.if_then(i == f.n - 1, [&] { sum += 5; }, [&] { sum += f.x[i + 1]; });
                const Expr j = f.x[i] * f.k;
                f.b.if_then((j >= 0) & (j < f.n), [&] { sum += f.x[j]; });
                return Expr(sum);
              });
            })),
            0);
}

TEST(LowerCode, ProvesClampsAndRemainders) {
  EXPECT_EQ(load_reports(checked([](Frame& f) {
              f.map([&](const Expr& i) {
                const auto clamp = [&](const Expr& j) { return max(0, min(j, f.n - 1)); };
                return f.x[clamp(i + 2)] + 3 * f.x[clamp(i - f.k)] + 5 * f.x[(i + f.n - 1) % f.n] +
                       7 * f.x[(i + f.k) % f.n] + 11 * f.x[clamp(f.x[i] * 3)];
              });
            })),
            0);
}

TEST(LowerCode, AClampHasAPlainWayThroughTheInterior) {
  const loops::Kernel kernel =
      checked([](Frame& f) { f.map([&](const Expr& i) { return f.x[min(i + 1, f.n - 1)]; }); });
  EXPECT_THAT(to_text(kernel), testing::ContainsRegex(R"(load b0\[v[0-9]+ \+ 1\] where)"));
}

TEST(LowerCode, AClampToOneElementHasNoOtherWay) {
  Frame f;
  const Grid one = f.b.result("one", kI32, {1});
  f.map([&](const Expr& i) { return one[min(i, 0)] + one[max(0, min(f.n - 3 - i, 0))]; });
  Code code = *f.b.finish().code();
  code.arrays[3].kind = Array::Kind::kOperand;
  EXPECT_THAT(to_text(lowered(seal(code))), Not(testing::ContainsRegex(R"(load b3\[[^0])")));
}

TEST(LowerCode, AnIndexThatWrapsIntoRangeStaysWithinTheArray) {
  checked([](Frame& f) {
    f.map([&](const Expr& i) {
      const Place sum = f.b.variable(f.x[(f.x[i] + f.k) * 2] + f.x[(i * 1103515245 + f.k) % 7]);
      const Expr j = i + f.k * 2;
      f.b.if_then((j >= 0) & (j < f.n), [&] { sum += f.x[j]; });
      return Expr(sum);
    });
  });
}

TEST(LowerCode, ComparisonsWrap) {
  checked([](Frame& f) {
    f.map([&](const Expr& i) {
      return cast(i + INT32_MAX > 0, kI32) + 2 * cast(i + 2 < f.n, kI32) +
             4 * cast(i + f.k < 3, kI32) + 8 * cast(i != 1, kI32) + 16 * cast(i + 3 == f.n, kI32);
    });
  });
}

TEST(LowerCode, NeighboursShareOneVariableAndTheirChecks) {
  Builder b("scatter");
  const Grid at = b.array("at", kI32, 2), grid = b.array("grid", kI32, 3);
  b.parallel_for(at.extent(0), [&](const Expr& p) {
    const Expr i = at(p, 0), j = at(p, 1);
    for (int turn = 0; turn < 18; ++turn) grid(i + turn / 6, j + turn / 2 % 3, turn % 2) += 1;
  });
  const loops::Kernel kernel = lowered(b.finish().code());
  EXPECT_EQ(count(kernel, loops::Opcode::kAtomic), 18);
  EXPECT_EQ(count(kernel, loops::Opcode::kBind), 2);
  EXPECT_EQ(count(kernel, loops::Opcode::kReport), 2 + 6);
}

TEST(LowerCode, UncheckedArraysHaveNoMasksAndStrictCodeStops) {
  Builder b("k", /*strict=*/true);
  const Grid x = b.array("x", kI32, 1);
  x[x[0]] = 1;
  Code code = *b.finish().code();
  EXPECT_THAT(to_text(lowered(seal(code))), HasSubstr("report fatal"));
  code.arrays[0].unchecked = true;
  EXPECT_THAT(to_text(lowered(seal(code))), Not(HasSubstr("where")));
}

TEST(LowerCode, ASumMayBeRegroupedUnlessTheLoopReadsIt) {
  for (const bool reads : {false, true}) {
    const loops::Kernel kernel = checked([&](Frame& f) {
      f.map([&](const Expr& i) {
        const Place sum = f.b.variable(0);
        f.b.serial_for(i, [&](const Expr& j) { sum += reads ? f.x[j] ^ sum : f.x[j]; });
        return Expr(sum);
      });
    });
    EXPECT_EQ(count(kernel, loops::Opcode::kAccumulate), reads ? 0 : 1);
  }
}

TEST(LowerCode, LocalsTakeAnyIndex) {
  for (const int64_t rows : {2, 40}) {
    const loops::Kernel kernel = checked([&](Frame& f) {
      f.map([&](const Expr& i) {
        const Grid m = f.b.local("m", kI32, {rows, 3});
        m(i, f.k) = 5;
        m(1, i % 3) += i;
        return m(f.x[i], 1) + m(1, f.k);
      });
    });
    EXPECT_EQ(kernel.buffers.size(), rows == 2 ? 3 : 4);
  }
}

TEST(LowerCode, AHugeLocalWithConstantIndicesTakesNoMemory) {
  const loops::Kernel kernel = checked([](Frame& f) {
    f.b.parallel_for(min(f.n, 1), [&](const Expr& i) {
      const Grid huge = f.b.local("huge", kI32, {1 << 18});
      huge[7] = f.k;
      huge[-1] = 3;
      f.y[i] = huge[7] + huge[1 << 18] + huge[8];
    });
  });
  EXPECT_EQ(kernel.buffers.size(), 3);
}

TEST(LowerCode, ManyJumpsInOneBlockDoNotNest) {
  const loops::Kernel kernel = checked([](Frame& f) {
    f.map([&](const Expr& i) {
      const Place sum = f.b.variable(0);
      f.b.serial_for(3, [&](const Expr& j) {
        Expr carried = i + j;
        for (int step = 0; step < 300; ++step) {
          f.b.if_then(carried % 211 == step % 5,
                      [&] { step % 3 == 0 ? f.b.break_loop() : f.b.continue_loop(); });
          carried = carried * 5 + f.x[i];
          sum = sum + carried;
        }
      });
      return Expr(sum);
    });
  });
  EXPECT_THAT(to_text(kernel), Not(HasSubstr(std::string(40, ' '))));
}

TEST(LowerCode, TheDeepestLoopsMayAllJump) {
  checked([](Frame& f) {
    const std::function<void(int)> nest = [&](int depth) {
      f.b.serial_for(min(f.n, 1), [&](const Expr& i) {
        for (int step = 0; step < 9; ++step) {
          f.b.if_then(f.k + i == depth + 1000 * step, [&] { f.b.continue_loop(); });
        }
        depth + 1 < kMostLoopDepth ? nest(depth + 1) : f.y[i] = 5;
      });
    };
    nest(0);
  });
}

TEST(LowerCode, ProvesAWindowFromItsBounds) {
  EXPECT_EQ(load_reports(checked([](Frame& f) {
              f.map([&](const Expr& i) {
                const Place sum = f.b.variable(0);
                f.b.serial_for({max(0, i - 20), min(f.n, i + 21)},
                               [&](const Expr& j) { sum += f.x[j]; });
                return Expr(sum);
              });
            })),
            0);
}

TEST(LowerCode, AFlattenedIndexIsAlgebra) {
  const loops::Kernel kernel = checked([](Frame& f) {
    // An index that overflows may count as out of range, so this is small, but not provably.
    const Expr width = select((f.k < -50) | (f.k > 50), 2, f.k);
    f.b.parallel_for({2, 2, f.n}, [&](const std::vector<Expr>& at) {
      f.y[at[2]] += f.x[(at[0] * width + at[1]) * width + at[2]];
    });
  });
  EXPECT_EQ(count(kernel, loops::Opcode::kBind), 1);
  EXPECT_EQ(count(kernel, loops::Opcode::kWithin), 2);
}

TEST(LowerCode, ViewsOfOneOperandMayDifferInDType) {
  Builder b("k");
  const Grid whole = b.array("whole", kI32, 1), real = b.array("real", DType::kFloat32, 1);
  b.parallel_for(100, [&](const Expr& i) {
    real[i % 2] += 0.5f;
    whole[2 + i % 2] += 1;
  });
  b.parallel_for(1, [&](const Expr&) { real[4] = real[0] + cast(whole[2], DType::kFloat32); });
  const CodePtr code = b.finish().code();
  for (const char* device : {"reference:loops", "cpu"}) {
    std::vector<float> memory(5);
    const auto storage = Storage::borrow(memory.data(), memory.size() * sizeof(float));
    Launcher(code, device)
        .run(
            std::vector<Launcher::Argument>{Tensor::from_storage(storage, {kI32, {5}}),
                                            Tensor::from_storage(storage, {DType::kFloat32, {5}})});
    EXPECT_EQ(memory[4], 75) << device;
  }
}

TEST(LowerCode, LoopsTakeBoundsOfAnyKind) {
  checked([](Frame& f) {
    f.b.parallel_for(f.n * f.n, [&](const Expr& i) {
      const Expr wide = cast(f.k, DType::kInt64) * INT32_MAX;
      f.b.serial_for({wide, wide + 2}, [&](const Expr& j) { f.y[i % f.n] += j - wide; });
      f.b.serial_for({f.k, f.k + 2}, [&](const Expr& j) { f.y[i % f.n] += j & 3; });
    });
  });
}

TEST(LowerCode, ALongChainOfSumsNeedsNoDeepStack) {
  Frame f;
  f.map([&](const Expr& i) {
    Expr index = i;
    for (int step = 0; step < 20'000; ++step) index = index + (step % 2 == 0 ? f.k : i);
    return f.x[index];
  });
  EXPECT_EQ(load_reports(lowered(f.b.finish().code())), 1);
}

}  // namespace
}  // namespace plait::lang
