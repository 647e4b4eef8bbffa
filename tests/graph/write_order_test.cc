// Strict aliasing, and writes that nothing observes.
#include <algorithm>
#include <optional>

#include "plait/graph/alias.h"
#include "tests/graph/random_views.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;
using Tensors = std::vector<Tensor>;

// Builds a graph around a variable of 8 elements.
Ir built(const std::function<void(const Tensor&)>& build) {
  const Tensor data = tensor(Ints::range(0, 8));
  Ir ir;
  const GraphScope scope(ir.main_graph());
  build(variable(data, "w"));
  return ir;
}

// The refusal, or nothing.
std::string ambiguity(const Ir& ir) {
  try {
    check_strict_aliasing(ir.main_graph());
    return "";
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), StartsWith("Inplacing ambiguity detected."));
    return error.what();
  }
}

bool refused(const std::function<void(const Tensor&)>& build) {
  return !ambiguity(built(build)).empty();
}

Tensor low(const Tensor& x) { return ops::slice_(x, 0, 4); }
Tensor high(const Tensor& x) { return ops::slice_(x, 4); }

TEST(StrictAliasing, NamesBothOps) {
  const Ir ir = built([](const Tensor& w) {
    {
      const OriginScope origin("model.py:3");
      output(ops::relu(w));
    }
    const OriginScope origin("model.py:4");
    ops::add_(w, 1);
  });
  EXPECT_THAT(ambiguity(ir), HasSubstr("Relu (relu at model.py:3) reads elements of \"w\" that "
                                       "AddInplace (add_ at model.py:4) writes"));
  EXPECT_THAT([&] { Session(ir, "reference", {.strict_aliasing = true}); },
              Fails(ErrorKind::kValue, "Inplacing ambiguity detected."));
  EXPECT_THAT(ambiguity(built([](const Tensor& w) { ops::add_(w, 1), output(w, "after"); })),
              HasSubstr("that output \"after\" at write_order_test.cc"));
}

TEST(StrictAliasing, TakesDataFlowAndSequencesAsOrder) {
  EXPECT_TRUE(refused([](const Tensor& w) { ops::relu_(w), ops::neg_(w); }));
  EXPECT_FALSE(refused([](const Tensor& w) { output(ops::neg_(ops::relu_(w))); }));
  EXPECT_FALSE(refused([](const Tensor& w) { ops::add_(w, ops::sum(w)); }));
  EXPECT_FALSE(refused([](const Tensor& w) {
    const auto pinned = in_sequence();
    output(w), ops::relu_(w), ops::neg_(w), output(w);
  }));
  EXPECT_TRUE(refused([](const Tensor& w) {
    for (int block = 0; block < 2; ++block) {
      const auto pinned = in_sequence();
      ops::neg_(w);
    }
  }));
  // The sum leads into the sequence, and the sequence to the write.
  EXPECT_FALSE(refused([](const Tensor& w) {
    const Tensor total = ops::sum(w);
    const auto pinned = in_sequence();
    output(total), ops::neg_(w);
  }));
}

TEST(StrictAliasing, CountsOnlyTheElementsThatAreAccessed) {
  EXPECT_FALSE(refused([](const Tensor& w) { ops::flip_(w), ops::neg_(w); }));
  EXPECT_FALSE(refused([](const Tensor& w) { output(ops::slice(w, 4)), ops::neg_(low(w)); }));
  EXPECT_TRUE(refused([](const Tensor& w) { output(ops::slice(w, 3)), ops::neg_(low(w)); }));
  EXPECT_FALSE(refused([](const Tensor& w) {
    ops::index_add_(low(w), input({2}, DType::kInt64), 1), ops::neg_(high(w));
  }));
  // A view reads its start when it is made.
  EXPECT_TRUE(refused([](const Tensor& w) {
    ops::dynamic_slice_(input({9}, DType::kInt64), ops::select_(w, {0}), 0, {2}), ops::neg_(w);
  }));
}

TEST(StrictAliasing, SeesThroughBodies) {
  using Run = std::function<Tensors(const Subgraph&, const Tensors&)>;
  const Run runs[] = {
      [](const Subgraph& body, const Tensors& in) { return ops::call(body, in); },
      [](const Subgraph& body, const Tensors& in) { return ops::repeat(body, 3, in); },
      [](const Subgraph& body, const Tensors& in) {
        return ops::conditional(input({}, DType::kBool), body, body, in, in);
      },
      [](const Subgraph& body, const Tensors& in) {
        const Tensor go = input({}, DType::kBool);
        const Subgraph outer =
            create_graph([&](const Tensors& all) { return ops::call(body, all); }, in);
        return ops::while_loop(create_graph([&](const Tensors&) { return go; }, in), outer, in);
      },
  };
  for (const Run& run : runs) {
    const auto refuses = [&](const auto& body, const auto& arguments, const auto& after) {
      const Ir ir = built([&](const Tensor& w) {
        const Tensors in = arguments(w);
        after(w, run(create_graph(body, in), in));
      });
      const bool refusal = !ambiguity(ir).empty();
      if (!refusal) {
        EXPECT_NO_THROW(Session(ir, "reference", {.strict_aliasing = true}));
      }
      return refusal;
    };
    const auto nothing = [](const Tensor&, const Tensors&) {};
    const auto both = [](const Tensors& in) { ops::neg_(in[0]), ops::relu_(in[1]); };
    EXPECT_FALSE(refuses(both, [](const Tensor& w) { return Tensors{low(w), high(w)}; }, nothing));
    EXPECT_TRUE(refuses(both, [](const Tensor& w) { return Tensors{low(w), w}; }, nothing));

    const auto backwards = [](const Tensor& w) {
      return Tensors{input({}, w.dtype()), ops::flip_(w)};
    };
    const auto half = [](const Tensors& in) { return ops::neg_(low(in[1])), in[0] + 1; };
    const auto reads = [](auto part) {
      return [=](const Tensor& w, const Tensors&) { output(part(w)); };
    };
    EXPECT_FALSE(refuses(half, backwards, reads(low)));
    EXPECT_TRUE(refuses(half, backwards, reads(high)));
    // All that a body does comes before its results, even those that it did not work on.
    EXPECT_FALSE(
        refuses(half, backwards, [](const Tensor& w, const Tensors& out) { output(w + out[0]); }));
    EXPECT_FALSE(
        refuses([](const Tensors& in) { return ops::neg_(low(in[1])), in; }, backwards, nothing));
  }
}

TEST(StrictAliasing, CopesWithJoinsInNestedBodies) {
  // At each level both arguments show both of those of the level above.
  const std::function<void(const Tensor&, const Tensor&, int)> nest =
      [&](const Tensor& a, const Tensor& b, int levels) {
        if (levels == 0) return void((ops::neg_(a), ops::neg_(b)));
        const Tensors joined = {ops::concat_({low(a), low(b)}), ops::concat_({high(a), high(b)})};
        ops::call(create_graph([&](const Tensors& in) { nest(in[0], in[1], levels - 1); }, joined),
                  joined);
      };
  EXPECT_FALSE(refused([&](const Tensor& w) { nest(w, w + 1, 30); }));
  EXPECT_TRUE(refused([&](const Tensor& w) { nest(w, ops::flip_(w), 30); }));
}

TEST(StrictAliasing, CopesWithLargeGraphs) {
  constexpr int kCount = 5000;
  const auto step = [](bool last_is_ordered) {
    return refused([&](const Tensor& w) {
      Tensors weights;
      Tensor x = w + 1;
      for (int layer = 0; layer < kCount; ++layer) {
        weights.push_back(input(w.shape(), w.dtype()));
        x = x * weights.back() + ops::relu(ops::neg(x));
      }
      const Tensor table = input({2, kCount}, w.dtype());
      Tensors rows = ops::split_(input({2, 8}, w.dtype()), 2);
      for (int layer = 0; layer < kCount; ++layer) {
        ops::sub_(weights[layer], x);
        ops::neg_(ops::select_(table, {layer}, 1));
        rows[layer % 2] = ops::neg_(rows[layer % 2]);
      }
      ops::sub_(w, last_is_ordered ? x : input({}, w.dtype()));
    });
  };
  EXPECT_FALSE(step(true));
  EXPECT_TRUE(step(false));
}

// A random program of reads and writes through views, beside what brute force says of it.
struct Program {
  explicit Program(std::mt19937& random) {
    const RandomViews views(random, 8, /*dynamic=*/false);
    std::vector<RandomViews::Elements> shown = views.shown().front();
    const GraphScope scope(ir.main_graph());
    Tensors roots = views.input_roots();
    for (Tensor& root : roots) root = ops::clone(root);
    Tensors all = views.build(roots, Tensor());
    std::optional<InSequence> pinned;
    Tensor total = input({}, DType::kInt64);
    for (size_t count = 2 + random() % 7; accesses.size() < count;) {
      if (random() % 3 == 0) pinned ? pinned.reset() : void(pinned.emplace());
      const size_t k = all.size() - 1 - random() % std::min<size_t>(all.size(), 8);
      const bool writes = random() % 2 == 0 && !has_repeats(shown[k]);
      const OriginScope origin(cat("access ", accesses.size()));
      const Tensor result = !writes             ? ops::sum(all[k])
                            : random() % 3 == 0 ? ops::neg_(all[k])
                                                : ops::add_(all[k], total);
      accesses.push_back({result.value()->producer, shown[k], writes});
      if (!writes && random() % 4 > 0) total = total + result;
      if (!writes) continue;
      all.push_back(result);
      shown.push_back(shown[k]);
    }
  }

  bool leads(const Node& from, const Node& to) const {
    std::vector<bool> reached(to.id + 1);
    reached[from.id] = true;
    for (int id = from.id + 1; id <= to.id; ++id) {
      const Node& node = ir.main_graph().nodes()[id];
      for (int earlier = from.id; earlier < id; ++earlier) {
        const Node& other = ir.main_graph().nodes()[earlier];
        const bool edge = std::ranges::count(node.inputs, other.output()) > 0 ||
                          (node.sequence != 0 && node.sequence == other.sequence);
        if (edge && reached[earlier]) reached[id] = true;
      }
    }
    return reached[to.id];
  }

  struct Access {
    const Node* node;
    RandomViews::Elements elements;
    bool writes;
  };

  Ir ir;
  std::vector<Access> accesses;
};

TEST(WriteOrder, MatchesBruteForce) {
  std::mt19937 random(1);
  int refusals = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const Program program(random);
    bool ambiguous = false;
    std::vector<testing::Matcher<std::string>> warnings;
    for (size_t i = 0; i < program.accesses.size(); ++i) {
      const Program::Access& first = program.accesses[i];
      bool observed = first.elements.empty();
      for (const Program::Access& second : std::span(program.accesses).subspan(i + 1)) {
        if (!intersect(first.elements, second.elements)) continue;
        observed = true;
        if ((first.writes || second.writes) && !program.leads(*first.node, *second.node))
          ambiguous = true;
      }
      if (first.writes && !observed) warnings.push_back(StartsWith(cat("access ", i, ':')));
    }
    ASSERT_EQ(!ambiguity(program.ir).empty(), ambiguous) << to_text(program.ir);
    ASSERT_THAT(unobservable_writes(program.ir.main_graph()), testing::ElementsAreArray(warnings))
        << to_text(program.ir);
    refusals += ambiguous ? 1 : 0;
  }
  EXPECT_GT(refusals, 150);
  EXPECT_LT(refusals, 450);
}

std::vector<std::string> warnings(const std::function<void(const Tensor&)>& build) {
  return Session(built(build), "reference").warnings();
}

TEST(UnobservableWrites, AreThoseThatNothingReads) {
  EXPECT_THAT(warnings([](const Tensor& w) {
                const OriginScope origin("model.py:7");
                ops::add_(ops::reshape(w, {2, 4}), 1), output(w);
              }),
              ElementsAre(AllOf(StartsWith("model.py:7: add_: nothing can observe"),
                                HasSubstr("reshape_"))));
  EXPECT_THAT(warnings([](const Tensor& w) { ops::neg_(w), ops::neg_(input({2}, w.dtype())); }),
              IsEmpty());
  EXPECT_THAT(warnings([](const Tensor& w) { ops::neg_(ops::concat_({w + 1, w})); }), IsEmpty());
  EXPECT_THAT(warnings([](const Tensor& w) {
                const Tensor t = w + 1;
                output(t), ops::neg_(low(t)), ops::relu_(high(t)), output(high(t));
              }),
              ElementsAre(HasSubstr("neg_:")));
  // A copy does not read what it overwrites.
  EXPECT_THAT(warnings([](const Tensor& w) { ops::copy_(ops::neg_(w + 1), w); }),
              ElementsAre(HasSubstr("neg_:"), HasSubstr("copy_:")));
}

TEST(UnobservableWrites, AreFoundInAndAroundBodies) {
  EXPECT_THAT(warnings([](const Tensor& w) {
                const Subgraph body =
                    create_graph([](const Tensor& x) { ops::neg_(x + 1), ops::relu_(x); }, w);
                ops::repeat(body, 2, w + 1), ops::call(body, w + 1);
              }),
              ElementsAre(HasSubstr("neg_:")));
  EXPECT_THAT(warnings([](const Tensor& w) {
                const Tensor t = w + 1;
                ops::neg_(low(t)), ops::relu_(high(t));
                output(ops::call(create_graph([&] { return ops::sum(low(t)); }))[0]);
              }),
              ElementsAre(HasSubstr("relu_:")));
  // With no turns, a loop gives its arguments' values.
  EXPECT_THAT(warnings([](const Tensor& w) {
                const Subgraph body = create_graph([&](const Tensor&) { return w + 1; }, w);
                output(ops::repeat(body, input({}, DType::kInt64), ops::neg_(w + 1))[0]);
              }),
              IsEmpty());
}

}  // namespace
}  // namespace plait
