// Builds a graph in C++: a running mean of points, which keeps its state between runs.
//
//   ./dev build //examples
//   bazel-bin/examples/build_graph
#include <iostream>

#include "plait/plait.h"

using plait::DType;
using plait::Tensor;
namespace ops = plait::ops;

int main() {
  plait::Ir ir;
  {
    // While the scope lasts, ops add nodes to the graph. Outside it, they run at once.
    const plait::GraphScope scope(ir.main_graph());
    const Tensor points = plait::input({"n", 2}, DType::kFloat32, "points");
    const Tensor total = plait::variable(plait::tensor<float>({0, 0}), "total");
    const Tensor count = plait::variable(plait::tensor<float>({0}), "count");

    total += ops::sum(points, 0);  // Writes in place.
    count += points.shape()[0];    // A dimension serves as a number.
    plait::output(total / count, "mean");
  }
  std::cout << ir;

  // One compilation serves every `n`.
  plait::Session session(ir, "cpu");
  for (const Tensor& points : {plait::tensor<float>({1, 2, 3, 6}, {2, 2}),  //
                               plait::tensor<float>({8, 1}, {1, 2})}) {
    const auto mean = session.run({{"points", points}}).at("mean").to_vector<float>();
    std::cout << "mean so far: " << mean[0] << ", " << mean[1] << '\n';
  }
}
