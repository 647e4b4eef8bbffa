// The form of a product for cooperative matrices: 16-bit operands, and sums in `float32`.
//
// A tile is cut into *patches* of a few matrices, each for one subgroup. There is about a subgroup
// for each patch. If the device makes fewer, the workgroup goes through the depth in several
// rounds.
#include <algorithm>
#include <bit>

#include "plait/codegen/gpu/product.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

using loops::Matrix;
using loops::Opcode;
using loops::Register;

struct MatrixTile {
  // It keeps each row of a block at a multiple of 16 bytes, and out of its neighbours' banks.
  static constexpr int kPadding = 8;

  struct Side {
    int patch() const { return matrix * matrices; }
    int size() const { return patch() * patches; }

    int matrix, matrices = 1, patches = 1;
  };

  int patches() const { return rows.patches * columns.patches; }
  int matrix_size() const { return rows.matrix * columns.matrix; }
  BlockLayout left() const { return {dtype, rows.size(), step, kPadding, copies, true}; }
  BlockLayout right() const { return {dtype, columns.size(), step, kPadding, copies}; }
  int64_t bytes() const {
    return left().bytes() + right().bytes() + int64_t{patches()} * matrix_size() * 4;
  }

  DType dtype;
  Side rows, columns;
  int terms;  // Of a matrix.
  int step, copies = 2;
};

class MatrixProduct {
 public:
  MatrixProduct(TemplateEmitter& out, const Product& product, const MatrixTile& tile,
                const ProductTask& task)
      : out_(out),
        product_(product),
        tile_(tile),
        task_(task),
        left_(out, tile.left()),
        right_(out, tile.right()),
        results_(out.group_array(DType::kFloat32, int64_t{tile.patches()} * tile.matrix_size())) {}

  void emit() {
    const loops::Workgroup group = out_.with_subgroups();
    const int patches = tile_.patches();
    Stager rows(out_, product_.left(task_.item), left_, task_.row_tile);
    Stager columns(out_, product_.right(task_.item), right_, task_.column_tile);
    out_.loop(0, ceil_div(patches, group.subgroups), patches, 1, [&](const Dim& round) {
      const Dim first = out_.let(round * group.subgroups, patches);
      const Dim own = first + group.subgroup;
      sums_.resize(static_cast<size_t>(tile_.rows.matrices) * tile_.columns.matrices);
      for (Register& sum : sums_) {
        sum = out_.local(out_.emit(
            {.opcode = Opcode::kConstant, .result = new_matrix(Matrix::kSum), .constant = 0.0}));
      }
      stage_steps(out_, {&rows, &columns}, task_.steps, task_.step_count, tile_.copies == 2,
                  [&](const Dim& step) {
                    out_.if_below(own, patches, [&] { multiply(corner_of(own), step); });
                  });
      hand_over(own, {first, min(first + group.subgroups, patches)});
    });
  }

 private:
  Register new_matrix(Matrix role) {
    Register made = out_.new_register(role == Matrix::kSum ? DType::kFloat32 : tile_.dtype);
    made.matrix = role;
    return made;
  }

  // A patch's first row and column, within the tile.
  Index corner_of(const Dim& patch) {
    const Index place = out_.unflatten(patch, {tile_.rows.patches, tile_.columns.patches});
    return {place[0] * tile_.rows.patch(), place[1] * tile_.columns.patch()};
  }

  Register load(Matrix role, const Dim& step, const Dim& line, int term) {
    const GroupBlock& block = role == Matrix::kLeft ? left_ : right_;
    return out_.emit({.opcode = Opcode::kLoad,
                      .result = new_matrix(role),
                      .buffer = block.buffer,
                      .index = block.layout.at(step, line, term),
                      .step = block.layout.stride()});
  }

  void multiply(const Index& corner, const Dim& step) {
    const int across = tile_.columns.matrices;
    for (int term = 0; term < tile_.step; term += tile_.terms) {
      Registers right(across);
      for (int j = 0; j < across; ++j)
        right[j] = load(Matrix::kRight, step, corner[1] + j * tile_.columns.matrix, term);
      for (int i = 0; i < tile_.rows.matrices; ++i) {
        const Register left = load(Matrix::kLeft, step, corner[0] + i * tile_.rows.matrix, term);
        for (int j = 0; j < across; ++j) {
          const Register sum = sums_[i * across + j];
          out_.assign(sum, out_.apply(loops::ScalarOp::kMulAdd, {left, right[j], out_.read(sum)}));
        }
      }
    }
  }

  // Which thread holds which element of a matrix is not told, so the sums reach the epilogue
  // through the workgroup's memory, one matrix of each patch at a time.
  void hand_over(const Dim& own, const Interval& patches) {
    const int count = static_cast<int>(sums_.size());
    out_.loop(count, [&](const Dim& turn) {
      out_.if_below(own, tile_.patches(), [&] {
        for (int i = 0; i < count; ++i) {
          out_.when(out_.within(turn - i, 1), [&] {
            out_.emit({.opcode = Opcode::kStore,
                       .operands = {out_.read(sums_[i])},
                       .buffer = results_,
                       .index = own * tile_.matrix_size(),
                       .step = tile_.columns.matrix});
          });
        }
      });
      out_.barrier();
      take_matrices(turn, patches);
      out_.barrier();
    });
  }

  void take_matrices(const Dim& matrix, const Interval& patches) {
    constexpr int kRun = Spread::kRun;
    const MatrixTile::Side &rows = tile_.rows, &columns = tile_.columns;
    const int runs = tile_.matrix_size() / kRun;
    const auto take = [&](const Dim& run) {
      const Index place =
          out_.unflatten(run, {tile_.patches(), rows.matrix, columns.matrix / kRun});
      const Index corner = corner_of(place[0]);
      Registers sums(kRun);
      for (int i = 0; i < kRun; ++i) sums[i] = out_.load(results_, run * kRun + i);
      const Dim row = corner[0] + matrix / columns.matrices * rows.matrix + place[1];
      const Dim column = corner[1] + matrix % columns.matrices * columns.matrix;
      task_.take(task_.row_tile * rows.size() + row,
                 (task_.column_tile * columns.size() + column) / kRun + place[2], sums);
    };
    out_.loop(patches.begin * runs + out_.thread(), patches.end * runs, tile_.patches() * runs,
              out_.threads(), take);
  }

  TemplateEmitter& out_;
  const Product& product_;
  const MatrixTile& tile_;
  const ProductTask& task_;
  GroupBlock left_, right_;
  int results_;
  Registers sums_;
};

// Of about `size`, in at least two patches if it has two matrices.
MatrixTile::Side cut_side(int matrix, int size, int most_matrices) {
  const int count = std::max(size / matrix, 1);
  const int matrices = std::clamp(count / 2, 1, most_matrices);
  return {matrix, matrices, count / matrices};
}

}  // namespace

std::optional<ProductForm> matrix_form(const Product& product, int rows, int columns) {
  constexpr int kStep = 32, kFewestThreads = 64, kMostThreads = 256;
  const Gpu& gpu = product.gpu;
  const auto is_usable = [](int extent) {
    return extent >= MatrixTile::kPadding && std::has_single_bit(static_cast<unsigned>(extent));
  };
  const DType dtype = product.anchored.anchor().output()->dtype();
  if (!(dtype == DType::kFloat16 || (dtype == DType::kBFloat16 && gpu.matrix_bfloat16)) ||
      !std::ranges::all_of(gpu.matrix, is_usable))
    return std::nullopt;
  const auto [down, across, terms] = gpu.matrix;
  MatrixTile tile{.dtype = dtype,
                  .rows = cut_side(down, side_for(product.rows.numel(), 1, rows), 4),
                  .columns = cut_side(across, side_for(product.columns, 1, columns), 2),
                  .terms = terms,
                  .step = side_for(product.depth.numel(), terms, std::max(kStep, terms))};
  if (tile.bytes() > gpu.group_bytes) tile.copies = 1;
  if (tile.bytes() > gpu.group_bytes) tile.step = terms;
  if (tile.bytes() > gpu.group_bytes) return std::nullopt;
  const int threads = side_for(tile.patches() * gpu.subgroup_threads, kFewestThreads, kMostThreads);
  return ProductForm{.name = cat("cooperative matrices in tiles of ", tile.rows.size(), " by ",
                                 tile.columns.size()),
                     .rows = tile.rows.size(),
                     .columns = tile.columns.size(),
                     .step = tile.step,
                     .threads = std::min(threads, gpu.most_threads),
                     .emit = [&product, tile](TemplateEmitter& out, const ProductTask& task) {
                       MatrixProduct(out, product, tile, task).emit();
                     }};
}

}  // namespace plait::codegen::gpu
