// The primitives behind sparse matrices.
#include <numeric>
#include <vector>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/primitives.h"

namespace plait::reference {
namespace {

using loops::ScalarOp;

int64_t id_at(const Array& ids, int64_t position) {
  return to_signed(ids.dtype, load(ids.dtype, ids.data, position));
}

class SplitMix {
 public:
  explicit SplitMix(uint64_t key) : state_(key) {}

  int64_t below(int64_t bound) {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    bits ^= bits >> 31;
    return static_cast<int64_t>((__uint128_t{bits} * static_cast<uint64_t>(bound)) >> 64);
  }

 private:
  uint64_t state_;
};

// `count` places in a row of `length`.
std::vector<int64_t> draw(SplitMix random, int64_t count, int64_t length, bool replace) {
  std::vector<int64_t> picks;
  if (replace) {
    while (std::ssize(picks) < count) picks.push_back(random.below(length));
  } else if (count >= length) {
    picks.resize(count);
    std::iota(picks.begin(), picks.end(), 0);
  } else if (length - count <= __int128_t{count} * count / 16) {
    for (int64_t place = 0; std::ssize(picks) < count; ++place) {
      if (random.below(length - place) < count - std::ssize(picks)) picks.push_back(place);
    }
  } else {
    while (std::ssize(picks) < count) {
      int64_t place = random.below(length - std::ssize(picks));
      auto next = picks.begin();
      for (; next != picks.end() && *next <= place; ++next) ++place;
      picks.insert(next, place);
    }
  }
  return picks;
}

}  // namespace

void run_check(const Step& step) {
  for (int64_t i = 0; i < step.result.size(); ++i) {
    if (load(DType::kBool, step.operands[0].data, i) == 0)
      record_fault(step.fault, /*site=*/0, id_at(step.operands[1], i), id_at(step.operands[2], i));
    store(DType::kInt64, step.result.data, i, 0);
  }
}

// This device stops at the first fault, so these two are given spans that have passed their checks.

void run_scan_rows(const Step& step) {
  const Array& result = step.result;
  const int64_t cols = step.get<Dim>("cols").evaluate(step.sizes);
  const int64_t queries = result.shape[0];
  const int64_t width = result.size() / queries;
  const DType wide = result.dtype.is_float() ? DType::kFloat64 : result.dtype;
  for (int64_t query = 0; query < queries; ++query) {
    const int64_t begin = id_at(step.operands[1], query);
    std::vector<int64_t> matches;
    for (int64_t entry = begin; entry < begin + id_at(step.operands[2], query); ++entry) {
      const int64_t col = id_at(step.operands[0], entry);
      if (col < 0 || col >= cols) record_fault(step.fault, /*site=*/0, col, cols);
      if (col == id_at(step.operands[3], query)) matches.push_back(entry);
    }
    if (step.operands.size() == 4) {
      store(DType::kInt64, result.data, query, matches.empty() ? -1 : matches.front());
      continue;
    }
    for (int64_t k = 0; k < width; ++k) {
      Bits total = 0;
      for (const int64_t entry : matches) {
        const Bits value = load(result.dtype, step.operands[4].data, entry * width + k);
        total = apply(wide.is_bool() ? ScalarOp::kMax : ScalarOp::kAdd, wide, wide, total,
                      apply(ScalarOp::kCast, result.dtype, wide, value));
      }
      store(result.dtype, result.data, query * width + k,
            apply(ScalarOp::kCast, wide, result.dtype, total));
    }
  }
}

void run_draw_entries(const Step& step) {
  const Array& offsets = step.operands[2];
  const Array& seeds = step.operands[4];
  for (int64_t i = 0; i < seeds.size(); ++i) {
    int64_t slot = id_at(offsets, i);
    const SplitMix random(load(DType::kUInt64, step.operands[3].data, i));
    for (const int64_t place : draw(random, id_at(offsets, i + 1) - slot,
                                    id_at(step.operands[1], i), step.get<bool>("replace"))) {
      store(DType::kInt64, step.result.data, slot, id_at(step.operands[0], i) + place);
      store(seeds.dtype, step.further_results[0].data, slot++, load(seeds.dtype, seeds.data, i));
    }
  }
}

void run_follow_seeds(const Step& step) {
  const Array& seeds = step.operands[0];
  const Array& row = step.operands[1];
  int64_t edge = 0;
  store(DType::kInt64, step.result.data, 0, 0);
  for (int64_t i = 0; i < seeds.size(); ++i) {
    while (edge < row.size() && id_at(row, edge) == id_at(seeds, i)) ++edge;
    store(DType::kInt64, step.result.data, i + 1, edge);
  }
}

}  // namespace plait::reference
