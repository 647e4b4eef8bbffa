// Matrix products, in tiles of a fixed size, so that the result does not depend on the threads.
#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "plait/core/thread_pool.h"
#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/primitives.h"

namespace plait::reference {
namespace {

constexpr int64_t kTile = 256;

// A rectangle within a row-major matrix.
struct Tile {
  int64_t at(int64_t row, int64_t column) const { return offset + row * stride + column; }

  const Array& array;
  int64_t offset, stride, rows, columns;
};

using Doubles = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Doubles to_doubles(const Tile& tile) {
  const DType dtype = tile.array.dtype;
  Doubles result(tile.rows, tile.columns);
  for (int64_t i = 0; i < tile.rows; ++i) {
    for (int64_t j = 0; j < tile.columns; ++j) {
      result(i, j) = to_double(dtype, load(dtype, tile.array.data, tile.at(i, j)));
    }
  }
  return result;
}

void multiply_floats(const Tile& x, const Tile& w, const Tile& result) {
  Doubles total = Doubles::Zero(result.rows, result.columns);
  for (int64_t k = 0; k < x.columns; k += kTile) {
    const int64_t depth = std::min(kTile, x.columns - k);
    total.noalias() += to_doubles({x.array, x.at(0, k), x.stride, x.rows, depth}) *
                       to_doubles({w.array, w.at(k, 0), w.stride, depth, w.columns});
  }
  const DType dtype = result.array.dtype;
  for (int64_t i = 0; i < result.rows; ++i) {
    for (int64_t j = 0; j < result.columns; ++j) {
      store(dtype, result.array.data, result.at(i, j), from_double(dtype, total(i, j)));
    }
  }
}

// The low bits of a product or sum do not depend on whether the operands are signed.
void multiply_integers(const Tile& x, const Tile& w, const Tile& result) {
  const DType dtype = result.array.dtype;
  for (int64_t i = 0; i < result.rows; ++i) {
    for (int64_t j = 0; j < result.columns; ++j) {
      Bits total = 0;
      for (int64_t k = 0; k < x.columns; ++k) {
        total += load(dtype, x.array.data, x.at(i, k)) * load(dtype, w.array.data, w.at(k, j));
      }
      store(dtype, result.array.data, result.at(i, j), total);
    }
  }
}

// Where each matrix of the result's batch finds its matrix of `operand`.
std::vector<int64_t> matrix_offsets(const Array& operand, const Ints& result) {
  Ints batch = result;
  batch.resize(result.size() - 2);
  std::vector<int64_t> offsets;
  for_each_row<1>(batch, {broadcast_layout(operand.shape, result.size())}, [&](const Row<1>& row) {
    for (int64_t i = 0; i < row.length; ++i) offsets.push_back(row.at(0, i));
  });
  return offsets;
}

}  // namespace

void run_matmul(const Step& step) {
  const Array& x = step.operands[0];
  const Array& w = step.operands[1];
  const Array& result = step.result;
  const int64_t rows = result.shape[result.shape.size() - 2];
  const int64_t columns = result.shape.back();
  const int64_t depth = x.shape.back();
  const std::vector<int64_t> x_offsets = matrix_offsets(x, result.shape);
  const std::vector<int64_t> w_offsets = matrix_offsets(w, result.shape);
  const int64_t down = (rows + kTile - 1) / kTile;
  const int64_t across = (columns + kTile - 1) / kTile;
  const auto multiply = result.dtype.is_float() ? multiply_floats : multiply_integers;
  parallel_for(step.threads, std::ssize(x_offsets) * down * across, [&](int64_t task, int) {
    const int64_t matrix = task / (down * across);
    const int64_t i = task / across % down * kTile;
    const int64_t j = task % across * kTile;
    const int64_t height = std::min(kTile, rows - i);
    const int64_t width = std::min(kTile, columns - j);
    multiply({x, x_offsets[matrix] + i * depth, depth, height, depth},
             {w, w_offsets[matrix] + j, columns, depth, width},
             {result, (matrix * rows + i) * columns + j, columns, height, width});
  });
}

}  // namespace plait::reference
