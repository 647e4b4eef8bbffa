// Writes a loop kernel in C++, and uses it both at once and as a node of a graph.
//
//   ./dev build //examples
//   bazel-bin/examples/find_peaks
#include <iostream>

#include "plait/plait.h"

using plait::DType;
using plait::Tensor;
namespace lang = plait::lang;
namespace ops = plait::ops;

namespace {

// Keeps the samples that are above `floor` and both their neighbours, and counts them.
lang::Kernel make_find_peaks() {
  lang::Builder b("find_peaks");
  const lang::Grid signal = b.array("signal", DType::kFloat32, 1);
  const lang::Expr floor = b.scalar("floor", DType::kFloat32);
  const lang::Grid peaks = b.array("peaks", DType::kFloat32, 1);
  const lang::Place count = b.result("count", DType::kInt32);
  b.parallel_for({1, signal.extent(0) - 1}, [&](const lang::Expr& i) {
    b.if_then(signal[i] > max(floor, max(signal[i - 1], signal[i + 1])), [&] {
      peaks[i] = signal[i];
      count += 1;  // Atomic.
    });
  });
  return b.finish();
}

}  // namespace

int main() {
  const lang::Kernel find_peaks = make_find_peaks();
  const Tensor samples = plait::tensor<float>({0, 3, 1, 2, 0, -6, 0, 5, 4});

  const Tensor found = ops::zeros(samples.shape());
  std::cout << "peaks above 2.5: " << find_peaks(samples, 2.5, found)[0].item<int>() << '\n';

  plait::Ir ir;
  {
    const plait::GraphScope scope(ir.main_graph());
    const Tensor magnitude = ops::abs(plait::input({"n"}, DType::kFloat32, "samples"));
    const Tensor peaks = ops::zeros(magnitude.shape());
    const Tensor count = find_peaks(magnitude, ops::mean(magnitude), peaks)[0];
    plait::output(ops::sum(peaks) / count, "height");
  }
  plait::Session session(ir, "cpu");
  const Tensor height = session.run({{"samples", samples}}).at("height");
  std::cout << "mean height of the magnitude's peaks: " << height.item<float>() << '\n';
}
