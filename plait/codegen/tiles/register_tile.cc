#include "plait/codegen/tiles/register_tile.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {

using loops::Register;
using loops::ScalarOp;

namespace {

// A number that divides every value of `dim`.
int64_t common_factor(const Dim& dim) {
  int64_t factor = 0;
  for (const Term& term : dim.terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

}  // namespace

// A turn of a tile loads a vector for each row and each of its vectors. A processor starts about as
// many loads a cycle as multiply-adds, and fewer from its second cache.
TileShape choose_tile(const TileEmitter& out, const Dim& columns) {
  constexpr int kMostVectors = 4;
  // Each row may need a pointer, and a cache line in the same set as the others.
  constexpr int kMostRows = 8;
  // With no more sums than this, any delay leaves a multiplier waiting for its last result.
  constexpr int kSumsInFlight = 8;
  constexpr double kCostOfLoad = 0.25;
  const int registers = out.processor().vector_registers;
  TileShape best{};
  double least = 0;
  for (int vectors = 1; vectors <= kMostVectors; ++vectors) {
    // The factors of a turn take a register for each vector, and one for the row.
    const int rows = std::min((registers - vectors - 1) / vectors, kMostRows);
    const int64_t width = int64_t{vectors} * out.lanes();
    double cost = 1 + kCostOfLoad * (rows + vectors) / (rows * vectors);
    if (rows * vectors <= kSumsInFlight) cost += kCostOfLoad;
    if (columns.is_static()) {
      cost *= static_cast<double>(ceil_div(columns, width).value() * width);
    } else if (!std::has_single_bit(static_cast<unsigned>(vectors))) {
      continue;  // Extents are often powers of two.
    }
    if (rows > 0 && (best.rows == 0 || cost <= least)) {
      best = {rows, vectors};
      least = cost;
    }
  }
  return best;
}

void cover_rows(TileEmitter& out, const Interval& rows, const Dim& extent, int height,
                const EmitTile& tile, const std::function<void(const Interval&)>& after) {
  constexpr int64_t kManyCells = 8;
  const Dim rest = extent % height;
  const auto cover = [&](const Dim& first) {
    const Dim count = rest == 0        ? Dim(height)
                      : rest == extent ? extent
                                       : out.let("count", min(extent - first, height), height);
    const Interval cell{first, first + count};
    out.if_equal(count, height, [&] { tile(cell, first, height); });
    out.if_less(count, height, [&] {
      if (rest.is_static()) return tile(cell, first, static_cast<int>(rest.value()));
      // Beside many whole cells the last counts for little, so one low tile will do for it.
      if (const int64_t factor = common_factor(extent); factor >= kManyCells * height) {
        const auto low = static_cast<int>(std::gcd(factor, height));
        return out.loop("first", cell, extent, low, [&](const Dim& row) { tile(cell, row, low); });
      }
      // A tile for each bit of the count.
      for (auto bit = static_cast<int>(std::bit_floor(height - 1U)); bit > 0; bit /= 2) {
        out.if_less(0, count / bit % 2, [&] {
          tile(cell, out.let("first", first + count / (2 * bit) * (2 * bit), extent - 1), bit);
        });
      }
    });
    if (after) after(cell);
  };
  out.loop("row", rows, extent, height, cover);
}

RegisterTile::RegisterTile(TileEmitter& out, TileShape shape) : out_(out), shape_(shape) {
  const Register zero = out.vector_of(0);
  for_each([&](int /*row*/, int /*vector*/) { sums_.push_back(out.local(zero)); });
}

void RegisterTile::add_product(const Factor& left, const Factor& right) {
  std::vector<Register> rights(shape_.vectors);
  for (int vector = 0; vector < shape_.vectors; ++vector) rights[vector] = right(vector);
  for (int row = 0; row < shape_.rows; ++row) {
    const Register factor = left(row);
    for (int vector = 0; vector < shape_.vectors; ++vector)
      set(row, vector, out_.apply(ScalarOp::kMulAdd, {factor, rights[vector], get(row, vector)}));
  }
}

void RegisterTile::for_each(const std::function<void(int, int)>& visit) const {
  for (int row = 0; row < shape_.rows; ++row) {
    for (int vector = 0; vector < shape_.vectors; ++vector) visit(row, vector);
  }
}

void RegisterTile::add_from(int buffer, const Dim& start, const Dim& stride) {
  for_each([&](int row, int vector) {
    const Register other = out_.load_vector(buffer, start + stride * row + vector * out_.lanes());
    set(row, vector, out_.apply(ScalarOp::kAdd, {get(row, vector), other}));
  });
}

void RegisterTile::store_to(int buffer, const Dim& start, const Dim& stride) {
  for_each([&](int row, int vector) {
    out_.store_vector(buffer, start + stride * row + vector * out_.lanes(), get(row, vector));
  });
}

}  // namespace plait::codegen
