// The form of a product for an emulated GPU, whose threads are the lanes of vectors.
//
// A load is dear where each lane has an address of its own. So each thread has a row or two, and
// multiplies each of their elements by many columns, which all threads load from one address.
#include <algorithm>

#include "plait/codegen/gpu/product.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

constexpr int kRun = Spread::kRun;
constexpr int kColumns = 32, kStep = 4, kDrained = 16;

class LaneProduct {
 public:
  LaneProduct(TemplateEmitter& out, const Product& product, const Spread& rows,
              const ProductTask& task)
      : out_(out),
        product_(product),
        spread_(rows),
        task_(task),
        left_(product.left(task.item)),
        right_(product.right(task.item)),
        sums_(out, rows.each, lane_columns(product.columns)) {
    for (int i = 0; i < rows.each; ++i) {
      const Dim row = rows.at(task.row_tile, out.thread(), i);
      rows_.push_back(out.unflatten(min(row, product.rows.numel() - 1), product.rows));
    }
    const int width = sums_.columns();
    if (product.packed >= 0) {
      for (int i = 0; i < width; ++i) columns_.push_back({task.column_tile, i});
      return;
    }
    for (const Dim& column : out.nearest_run(task.column_tile, width, product.columns))
      columns_.push_back({column});
  }

  void emit() {
    const Shape& depth = product_.depth;
    const Dim count = depth.numel(), whole = count / kStep;
    if (whole != 0) {
      out_.loop(task_.steps.begin, min(task_.steps.end, whole), whole, 1, [&](const Dim& step) {
        if (depth.back() % kStep == 0) return multiply(out_.run_at(step, kStep, depth), true);
        std::vector<Index> terms(kStep);
        for (int i = 0; i < kStep; ++i) terms[i] = out_.unflatten(step * kStep + i, depth);
        multiply(terms, false);
      });
    }
    if (count % kStep != 0) {
      out_.loop(max(task_.steps.begin, whole) * kStep, min(task_.steps.end * kStep, count), count,
                1, [&](const Dim& term) { multiply({out_.unflatten(term, depth)}, true); });
    }
    sums_.drain(kRun, kDrained,
                [&](const Dim& row, const Dim& run, std::span<const loops::Register> some) {
                  task_.take(spread_.at(task_.row_tile, out_.thread(), row),
                             task_.column_tile * (sums_.columns() / kRun) + run, some);
                });
  }

 private:
  // By term, and then by row. The terms of a run lie in the padding together or not at all.
  std::vector<Registers> load_left(std::span<const Index> terms, bool is_run) {
    std::vector<Registers> elements(terms.size());
    const size_t together = is_run ? terms.size() : 1;
    for (const Index& row : rows_) {
      for (size_t first = 0; first < terms.size(); first += together) {
        Registers held(together);
        for (loops::Register& one : held) one = out_.local(out_.zero());
        out_.hook([&](Hook& hook) {
          assign_where(hook,
                       left_.exists ? left_.exists(hook, row, terms[first]) : loops::Register(),
                       held, [&](int i) { return left_.element(hook, row, terms[first + i]); });
        });
        for (size_t i = 0; i < together; ++i) elements[first + i].push_back(out_.read(held[i]));
      }
    }
    return elements;
  }

  // The sums outnumber the processor's registers, so a few at a time take all the terms.
  void multiply(const std::vector<Index>& terms, bool is_run) {
    const std::vector<Registers> left = load_left(terms, is_run);
    for (int first = 0; first < sums_.columns(); first += kRun) {
      std::vector<Registers> right(terms.size());
      out_.hook([&](Hook& hook) {
        for (size_t term = 0; term < terms.size(); ++term) {
          for (int i = 0; i < kRun; ++i)
            right[term].push_back(right_.element(hook, columns_[first + i], terms[term]));
        }
      });
      for (size_t term = 0; term < terms.size(); ++term)
        sums_.add_products(left[term], right[term], first);
    }
  }

  TemplateEmitter& out_;
  const Product& product_;
  Spread spread_;
  const ProductTask& task_;
  Lines left_, right_;
  ThreadTile sums_;
  std::vector<Index> rows_, columns_;
};

}  // namespace

int lane_columns(const Dim& columns) {
  return columns.is_static() ? static_cast<int>(rounded_up(even_part(columns, kColumns), kRun))
                             : kColumns;
}

ProductForm lane_form(const Product& product, int each) {
  const Spread rows{std::min(product.gpu.subgroup_threads, product.gpu.most_threads), each};
  return {.name = each == 1 ? "a row for each thread" : cat(each, " rows for each thread"),
          .rows = rows.side(),
          .columns = lane_columns(product.columns),
          .step = kStep,
          .threads = rows.threads,
          .emit = [&product, rows](TemplateEmitter& out, const ProductTask& task) {
            LaneProduct(out, product, rows, task).emit();
          }};
}

}  // namespace plait::codegen::gpu
