// Each op has a rule that says whether to claim it, and a kernel, which is a plain struct: it says
// how much workspace it needs for the two `Counts` of a call, and it runs.
#include "plait/devices/cpu/native.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/formula.h"
#include "plait/devices/cpu/native_factorize.h"
#include "plait/devices/cpu/native_scan.h"
#include "plait/devices/cpu/native_sort.h"
#include "plait/graph/region.h"

namespace plait::cpu::native {
namespace {

// Generated code lets operands fuse, which wins on a line that is known to be shorter than these.
constexpr int64_t kLeastSorted = 16;
constexpr int64_t kLeastSummed = 128 << 10;
// More constant candidates than this are better sorted once than put in a table on each run.
constexpr int64_t kMostConstantCandidates = 4 << 10;

struct Counts {
  int64_t first, second;
  int threads;
};

struct Buffers {
  template <typename T>
  const T* operand(size_t position) const {
    return reinterpret_cast<const T*>(operands[position]);
  }
  template <typename T>
  T* result(size_t position) const {
    return reinterpret_cast<T*>(address_of(results[position]));
  }

  std::array<const std::byte*, 2> operands;
  const PlaitBufferView* results;
  std::byte* workspace;
};

int64_t within_a_table(int64_t ids) {
  if (ids <= kMostIds) return ids;
  fail(ErrorKind::kUnsupported, "cpu: cannot put ", ids, " ids in a table, but only ", kMostIds,
       "; cpu:generated has no such limit");
}

template <typename Id>
struct FactorizeKernel {
  size_t workspace_bytes(Counts counts) const {
    return factorize_workspace<Id>(within_a_table(counts.first), counts.threads);
  }
  void run(Counts counts, const Buffers& in) const {
    *in.result<int64_t>(2) = factorize(in.operand<Id>(0), counts.first, in.result<Id>(0),
                                       in.result<Id>(1), in.workspace, counts.threads);
  }
};

template <typename Id>
struct IsinKernel {
  size_t workspace_bytes(Counts counts) const {
    return isin_workspace<Id>(counts.first, within_a_table(counts.second), counts.threads);
  }
  void run(Counts counts, const Buffers& in) const {
    isin(in.operand<Id>(0), counts.first, in.operand<Id>(1), counts.second, in.result<bool>(0),
         in.workspace, counts.threads);
  }
};

struct SortKernel {
  Sorting at(Counts counts) const {
    return {dtype, descending, gives_positions, counts.first, counts.second, counts.threads};
  }
  size_t workspace_bytes(Counts counts) const { return at(counts).workspace_bytes(); }
  void run(Counts counts, const Buffers& in) const {
    at(counts).run(in.operand<void>(0), in.result<void>(0), in.workspace);
  }

  DType dtype;
  bool descending, gives_positions;
};

struct CumsumKernel {
  static size_t workspace_bytes(Counts /*counts*/) { return 0; }
  void run(Counts counts, const Buffers& in) const {
    running_sum(in.operand<void>(0), terms, counts.first, in.result<void>(0), totals,
                counts.threads);
  }

  DType terms, totals;
};

struct RepetitionsKernel {
  static size_t workspace_bytes(Counts /*counts*/) { return 0; }
  void run(Counts counts, const Buffers& in) const {
    repetitions(in.operand<void>(0), dtype, counts.first, in.result<int64_t>(0), counts.second,
                counts.threads);
  }

  DType dtype;
};

// Where a launch's buffers are. An operand is one of the region's inputs, or else a constant.
class Layout {
 public:
  explicit Layout(const Graph& region) : input_count_(region.inputs().size()) {
    for (const Value* operand : region.nodes().front().inputs) {
      const auto input = std::ranges::find(region.inputs(), operand);
      operands_.push_back({static_cast<size_t>(input - region.inputs().begin()), operand->data});
    }
  }

  Buffers of(const PlaitLaunch& launch) const {
    Buffers buffers = {{}, launch.buffers + input_count_, address_of(launch.workspace)};
    std::ranges::transform(operands_, buffers.operands.begin(), [&](const Operand& operand) {
      return operand.input < input_count_ ? address_of(launch.buffers[operand.input])
                                          : operand.constant.raw_data();
    });
    return buffers;
  }

 private:
  struct Operand {
    size_t input;
    Tensor constant;
  };

  size_t input_count_;
  std::vector<Operand> operands_;
};

size_t position_of_size(const std::string& name) {
  size_t position = 0;
  while (size_symbol(position) != Dim(name)) ++position;
  return position;
}

template <typename Kernel>
class Compiled final : public CompiledKernel {
 public:
  Compiled(const Graph& region, Kernel kernel, const Dim& first, const Dim& second)
      : kernel_(kernel),
        layout_(region),
        first_(first, position_of_size),
        second_(second, position_of_size) {}

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<Prepared>(*this,
                                      Counts{first_(sizes), second_(sizes), std::max(threads, 1)});
  }

 private:
  class Prepared final : public PreparedKernel {
   public:
    Prepared(const Compiled& compiled, Counts counts) : compiled_(compiled), counts_(counts) {}

    size_t workspace_bytes() const override { return compiled_.kernel_.workspace_bytes(counts_); }
    void launch(const PlaitLaunch& launch) const override {
      compiled_.kernel_.run(counts_, compiled_.layout_.of(launch));
    }

   private:
    const Compiled& compiled_;
    Counts counts_;
  };

  Kernel kernel_;
  Layout layout_;
  Formula first_, second_;
};

using Result = std::unique_ptr<CompiledKernel>;

template <typename Kernel>
Result make(const Graph& region, Kernel kernel, const Dim& first, const Dim& second = 0) {
  return std::make_unique<Compiled<Kernel>>(region, kernel, first, second);
}

bool is_below(const Dim& count, int64_t bound) { return provably_at_most(count, bound - 1); }

bool is_wide_integer(DType dtype) { return dtype.is_integer() && dtype.bits() >= 32; }

template <template <typename> class Kernel>
Result with_table(const Graph& region, const Node& node) {
  const Value &ids = *node.inputs.front(), &entered = *node.inputs.back();
  const Dim first = ids.shape().numel(), second = entered.shape().numel();
  if (!is_wide_integer(ids.dtype()) || provably_at_most(kMostIds + 1, second)) return nullptr;
  return ids.dtype().bits() == 64 ? make(region, Kernel<uint64_t>(), first, second)
                                  : make(region, Kernel<uint32_t>(), first, second);
}

Result for_isin(const Graph& region, const Node& node) {
  const Value& candidates = *node.inputs.back();
  if (candidates.is_constant() && candidates.shape().numel() > kMostConstantCandidates)
    return nullptr;
  return with_table<IsinKernel>(region, node);
}

// The lines along a node's axis.
struct Lines {
  explicit Lines(const Node& node) {
    const Shape& shape = node.output()->shape();
    const auto axis = node.attributes.get<int64_t>("axis");
    count = shape.with(axis, 1).numel();
    length = shape[axis];
    contiguous = shape.slice(axis + 1, shape.rank()).numel() == 1;
  }

  Dim count, length;
  bool contiguous;
};

Result for_sort(const Graph& region, const Node& node) {
  const DType dtype = node.inputs.front()->dtype();
  const Lines lines(node);
  if (dtype.bits() < 32 || !lines.contiguous || is_below(lines.length, kLeastSorted))
    return nullptr;
  const SortKernel kernel = {dtype, node.attributes.get<bool>("descending"), node.is("Argsort")};
  return make(region, kernel, lines.count, lines.length);
}

// `cumsum` widens its terms first, which the kernel does as it reads them.
Result for_cumsum(const Graph& region, const Node& node) {
  const Node& first = region.nodes().front();
  const DType terms = first.inputs.front()->dtype(), totals = node.output()->dtype();
  if (&first != &node && (terms.is_float() || totals.bits() != 64)) return nullptr;
  const Lines lines(node);
  if (!is_wide_integer(totals) || lines.count != 1 || is_below(lines.length, kLeastSummed))
    return nullptr;
  return make(region, CumsumKernel{terms, totals}, lines.length);
}

Result for_repetitions(const Graph& region, const Node& node) {
  const Value& counts = *node.inputs.front();
  return make(region, RepetitionsKernel{counts.dtype()}, counts.shape().numel(),
              node.output()->shape().numel());
}

}  // namespace
}  // namespace plait::cpu::native

namespace plait::cpu {

std::unique_ptr<CompiledKernel> compile_native(const Graph& region) {
  const Node &first = region.nodes().front(), &node = region.nodes().back();
  const size_t nodes = region.nodes().size();
  if (node.is("Cumsum") &&
      (nodes == 1 || (nodes == 2 && first.is("Cast") && node.inputs.front() == first.output())))
    return native::for_cumsum(region, node);
  if (nodes != 1) return nullptr;
  if (node.is("Factorize")) return native::with_table<native::FactorizeKernel>(region, node);
  if (node.is("Isin")) return native::for_isin(region, node);
  if (node.is("Sort") || node.is("Argsort")) return native::for_sort(region, node);
  return node.is("Repetitions") ? native::for_repetitions(region, node) : nullptr;
}

Claim claim_native(const Graph& region) {
  if (compile_native(region) == nullptr) return {};
  const bool in_place = region.nodes().front().is("Cumsum") && !region.inputs().empty();
  return {.kind = Claim::Kind::kLibrary, .reusable_input = in_place ? 0 : -1, .reason = "native"};
}

}  // namespace plait::cpu
