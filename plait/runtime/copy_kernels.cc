#include "plait/runtime/copy_kernels.h"

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "plait/core/strings.h"
#include "plait/graph/layout.h"
#include "plait/lang/builder.h"
#include "plait/runtime/launcher.h"

namespace plait {
namespace {

// `kind` tells one kernel for these elements from another.
Launcher& launcher_for(const Tensor& tensor, int kind,
                       const std::function<void(lang::Builder&)>& write) {
  // Never destroyed: their kernels belong to plugins, whose own static objects may go first.
  static auto& launchers = *new std::map<std::string, std::unique_ptr<Launcher>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::unique_ptr<Launcher>& known =
      launchers[cat(tensor.dtype(), ' ', kind, ' ', tensor.device())];
  if (known == nullptr) {
    lang::Builder builder("copy");
    write(builder);
    known = std::make_unique<Launcher>(builder.finish().code(), tensor.device());
  }
  return *known;
}

// Its elements as integers of their width, so that few kernels serve all dtypes and keep all bits.
Tensor as_bits(const Tensor& tensor) {
  TensorData data = tensor.held();
  DType& dtype = data.type.dtype;
  if (dtype.shares_words()) return tensor;
  dtype = DType::integer(dtype.bytes(), false);
  return Tensor(std::make_shared<const TensorData>(std::move(data)));
}

}  // namespace

void launch_strided_copy(const Tensor& from, const Tensor& to) {
  const Tensor source = as_bits(from);
  const int rank = source.rank();
  const auto write = [&](lang::Builder& b) {
    const lang::Grid read = b.array("from", source.dtype(), rank);
    const lang::Grid written = b.array("to", source.dtype(), rank);
    const auto copy = [&](const std::vector<lang::Expr>& at) { written.at(at) = read.at(at); };
    std::vector<lang::Turns> axes;
    for (int axis = 0; axis < rank; ++axis) axes.emplace_back(written.extent(axis));
    rank == 0 ? copy({}) : b.parallel_for(axes, copy);
  };
  launcher_for(source, rank, write).run(std::array<Launcher::Argument, 2>{source, as_bits(to)});
}

void launch_listed_copy(const Tensor& from, const Tensor& to, const Tensor& pairs) {
  const Tensor source = as_bits(from);
  const auto write = [&](lang::Builder& b) {
    const lang::Grid read = b.array("from", source.dtype(), 1);
    const lang::Grid written = b.array("to", source.dtype(), 1);
    const lang::Grid listed = b.array("pairs", DType::kInt64, 2);
    b.parallel_for(listed.extent(0),
                   [&](const lang::Expr& i) { written(listed(i, 1)) = read(listed(i, 0)); });
  };
  launcher_for(source, -1, write)
      .run(std::array<Launcher::Argument, 3>{source, as_bits(to), pairs});
}

}  // namespace plait
