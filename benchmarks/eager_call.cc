// The program of the `eager` benchmark: ops that run at once on `int64` ids, each beside a plain
// loop that allocates its result.
//
//   eager_call [-l SHORTEST LONGEST] [OP...]
//
// The lengths are drawn anew for each call, and are all 100 by default. It checks each op against
// its loop, and then prints a row: the op's name, and the seconds that a call of each takes.
#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "plait/plait.h"

namespace plait {
namespace {

// More than any cache of exact sizes would hold.
constexpr size_t kDraws = 2000;
constexpr DType kIds = DType::kInt64;

// What one call is given. `ids` and `others` are positions in a vector of that length.
struct Draw {
  int64_t length;
  Tensor ids, others;
  const int64_t *a, *b;  // Their elements.
  int64_t number;
};

// The result of a plain loop, which is not even zeroed first.
template <typename T>
struct Array {
  explicit Array(int64_t length) : data(new T[length]), length(length) {}

  std::unique_ptr<T[]> data;
  int64_t length;
};

template <typename T = int64_t, typename Element>
Array<T> generate(int64_t length, const Element& element) {
  Array<T> result(length);
  for (int64_t i = 0; i < length; ++i) result.data[i] = static_cast<T>(element(i));
  return result;
}

Array<int64_t> copy_of(const int64_t* ids, int64_t length) {
  return generate(length, [&](int64_t i) { return ids[i]; });
}

class Bench {
 public:
  Bench(int64_t shortest, int64_t longest, std::span<const std::string_view> wanted)
      : wanted_(wanted) {
    std::mt19937_64 random(1);
    // The draws share their memory, so that neither side waits for it.
    const auto ids_below = [&](int64_t bound) {
      std::vector<int64_t> ids(longest);
      for (int64_t& id : ids) id = static_cast<int64_t>(random() % bound);
      return tensor(ids).storage();
    };
    std::unordered_map<int64_t, std::array<std::shared_ptr<Storage>, 2>> by_bound;
    for (size_t i = 0; i < kDraws; ++i) {
      const int64_t length = std::uniform_int_distribution(shortest, longest)(random);
      const auto bound =
          std::max(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length))), shortest);
      auto& [first, second] = by_bound[bound];
      if (first == nullptr) {
        first = ids_below(bound);
        second = ids_below(bound);
      }
      const Tensor ids = Tensor::from_storage(first, {kIds, {length}});
      const Tensor others = Tensor::from_storage(second, {kIds, {length}});
      draws_.push_back({length, ids, others, ids.data<const int64_t>(),
                        others.data<const int64_t>(), static_cast<int64_t>(2 + random() % 9)});
    }
  }

  template <typename Op, typename Loop>
  void compare(std::string_view name, const Op& op, const Loop& loop) {
    if (!wanted_.empty() && std::ranges::count(wanted_, name) == 0) return;
    for (const Draw& draw : std::span(draws_).first(20)) {
      const auto expected = loop(draw);
      const std::vector<int64_t> values = op(draw).template to_vector<int64_t>();
      if (!std::ranges::equal(values, std::span(expected.data.get(), expected.length)))
        fail(ErrorKind::kInternal, name, " differs from its loop at length ", draw.length);
    }
    rows_.push_back({name, [this, op, loop](Row& row) {
                       row.ours.time(draws_, op);
                       row.theirs.time(draws_, loop);
                     }});
  }

  // The ops take turns, so that a busy spell of the machine does not fall on one of them alone.
  void report() {
    constexpr int kTurns = 10;
    for (int turn = 0; turn < kTurns; ++turn) {
      for (Row& row : rows_) {
        const auto end = Clock::now() + std::chrono::milliseconds(20);
        do row.time(row);
        while (Clock::now() < end);
      }
    }
    for (const Row& row : rows_)
      std::cout << row.name << '\t' << row.ours.seconds() << '\t' << row.theirs.seconds() << '\n';
  }

 private:
  using Clock = std::chrono::steady_clock;

  // The least time of each batch of draws, which is short enough to pass undisturbed now and then.
  class Fastest {
   public:
    template <typename Call>
    void time(std::span<const Draw> draws, const Call& call) {
      for (size_t batch = 0; batch < least_.size(); ++batch) {
        const auto start = Clock::now();
        for (const Draw& draw : draws.subspan(batch * kBatch, kBatch)) {
          const auto result = call(draw);
          asm volatile("" : : "r"(&result) : "memory");
        }
        const std::chrono::duration<double> taken = Clock::now() - start;
        least_[batch] = std::min(least_[batch], taken.count());
      }
    }
    double seconds() const { return std::reduce(least_.begin(), least_.end()) / kDraws; }

   private:
    static constexpr size_t kBatch = 50;
    std::vector<double> least_ = std::vector<double>(kDraws / kBatch, 1e9);
  };

  struct Row {
    std::string_view name;
    std::function<void(Row&)> time;
    Fastest ours{}, theirs{};
  };

  std::span<const std::string_view> wanted_;
  std::vector<Row> rows_;
  std::vector<Draw> draws_;
};

void elementwise(Bench& bench) {
  // `element` is given the two ids at a position, and the number.
  const auto each = [&](std::string_view name, const auto& op, const auto& element) {
    bench.compare(name, op, [element](const Draw& d) {
      using T = decltype(element(d.number, d.number, d.number));
      return generate<T>(d.length, [&](int64_t i) { return element(d.a[i], d.b[i], d.number); });
    });
  };
  each(
      "add", [](const Draw& d) { return ops::add(d.ids, d.others); },
      [](int64_t a, int64_t b, int64_t) { return a + b; });
  each(
      "add_number", [](const Draw& d) { return ops::add(d.ids, d.number); },
      [](int64_t a, int64_t, int64_t k) { return a + k; });
  each(
      "number_add", [](const Draw& d) { return ops::add(d.number, d.ids); },
      [](int64_t a, int64_t, int64_t k) { return k + a; });
  each(
      "div_number", [](const Draw& d) { return ops::div(d.ids, d.number); },
      [](int64_t a, int64_t, int64_t k) { return a / k; });
  each(
      "number_div", [](const Draw& d) { return ops::div(d.number, d.ids); },
      [](int64_t a, int64_t, int64_t k) { return a == 0 ? 0 : k / a; });
  each(
      "less_number", [](const Draw& d) { return ops::less(d.ids, d.number); },
      [](int64_t a, int64_t, int64_t k) { return a < k; });
  each(
      "number_less", [](const Draw& d) { return ops::less(d.number, d.ids); },
      [](int64_t a, int64_t, int64_t k) { return k < a; });
  each(
      "cast", [](const Draw& d) { return ops::cast(d.ids, DType::kInt32); },
      [](int64_t a, int64_t, int64_t) { return static_cast<int32_t>(a); });
  each(
      "clone", [](const Draw& d) { return ops::clone(d.ids); },
      [](int64_t a, int64_t, int64_t) { return a; });
  each(
      "zeros", [](const Draw& d) { return ops::zeros({d.length}, kIds); },
      [](int64_t, int64_t, int64_t) { return int64_t{0}; });
  each(
      "full", [](const Draw& d) { return ops::full({d.length}, d.number, kIds); },
      [](int64_t, int64_t, int64_t k) { return k; });
}

void moving(Bench& bench) {
  bench.compare(
      "arange", [](const Draw& d) { return ops::arange(d.number, d.number + d.length, kIds); },
      [](const Draw& d) { return generate(d.length, [&](int64_t i) { return d.number + i; }); });
  bench.compare(
      "concat", [](const Draw& d) { return ops::concat({d.ids, d.others}); },
      [](const Draw& d) {
        Array<int64_t> result(2 * d.length);
        std::copy_n(d.b, d.length, std::copy_n(d.a, d.length, result.data.get()));
        return result;
      });
  bench.compare(
      "slice", [](const Draw& d) { return ops::slice(d.ids, d.length / 4, d.length); },
      [](const Draw& d) { return copy_of(d.a + d.length / 4, d.length - d.length / 4); });
  bench.compare(
      "index_select", [](const Draw& d) { return ops::index_select(d.ids, d.others); },
      [](const Draw& d) { return generate(d.length, [&](int64_t i) { return d.a[d.b[i]]; }); });
  bench.compare(
      "index_number", [](const Draw& d) { return ops::index_select(d.ids, d.length / 2); },
      [](const Draw& d) { return copy_of(d.a + d.length / 2, 1); });
  bench.compare(
      "index_range",
      [](const Draw& d) {
        return ops::index_select(d.ids, ops::IndexRange(d.length / 4, d.length));
      },
      [](const Draw& d) { return copy_of(d.a + d.length / 4, d.length - d.length / 4); });
  bench.compare(
      "scatter", [](const Draw& d) { return ops::scatter(d.ids, d.others, d.ids); },
      [](const Draw& d) {
        Array<int64_t> result = copy_of(d.a, d.length);
        for (int64_t i = 0; i < d.length; ++i) result.data[d.b[i]] = d.a[i];
        return result;
      });
}

Array<int64_t> relabel_by_map(const Draw& d) {
  const Array<int64_t> ids = copy_of(d.a, d.length);
  Array<int64_t> distinct(d.length);
  std::unordered_map<int64_t, int64_t> labels(d.length);
  for (int64_t& id : std::span(ids.data.get(), d.length)) {
    const auto [entry, is_new] = labels.try_emplace(id, labels.size());
    if (is_new) distinct.data[entry->second] = id;
    id = entry->second;
  }
  distinct.length = std::ssize(labels);
  return distinct;
}

void ordering(Bench& bench) {
  bench.compare(
      "cumsum", [](const Draw& d) { return ops::cumsum(d.ids); },
      [](const Draw& d) {
        int64_t sum = 0;
        return generate(d.length, [&](int64_t i) { return sum += d.a[i]; });
      });
  bench.compare(
      "sort", [](const Draw& d) { return ops::sort(d.ids); },
      [](const Draw& d) {
        Array<int64_t> result = copy_of(d.a, d.length);
        std::stable_sort(result.data.get(), result.data.get() + d.length);
        return result;
      });
  bench.compare(
      "nonzero", [](const Draw& d) { return ops::nonzero(d.ids).front(); },
      [](const Draw& d) {
        Array<int64_t> result(d.length - std::count(d.a, d.a + d.length, 0));
        for (int64_t i = 0, found = 0; i < d.length; ++i) {
          if (d.a[i] != 0) result.data[found++] = i;
        }
        return result;
      });
  // Each side relabels a copy.
  bench.compare(
      "relabel_", [](const Draw& d) { return ops::relabel_({d.ids.copy()}); }, relabel_by_map);
}

void run(std::span<const std::string_view> arguments) {
  int64_t shortest = 100, longest = 100;
  if (arguments.size() >= 3 && arguments[0] == "-l") {
    shortest = std::stoll(std::string(arguments[1]));
    longest = std::stoll(std::string(arguments[2]));
    arguments = arguments.subspan(3);
  }
  if (shortest < 1 || longest < shortest)
    fail(ErrorKind::kValue, "there are no lengths from ", shortest, " to ", longest);
  Bench bench(shortest, longest, arguments);
  elementwise(bench);
  moving(bench);
  ordering(bench);
  bench.report();
}

}  // namespace
}  // namespace plait

int main(int argc, char** argv) {
  try {
    plait::run(std::vector<std::string_view>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::cerr << "eager_call: " << error.what() << '\n';
    return 1;
  }
}
