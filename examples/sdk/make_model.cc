// Builds a graph in C++, runs it once, and saves it.
#include <iostream>

#include "plait/plait.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: make_model OUT.plait\n";
    return 2;
  }
  try {
    plait::Ir ir;
    {
      const plait::GraphScope scope(ir.main_graph());
      const plait::Tensor x = plait::input({"n", 2}, plait::DType::kFloat32, "x");
      const plait::Tensor weights = plait::constant(plait::tensor<float>({1, 10, -1, 100}, {2, 2}));
      plait::output(plait::ops::relu(plait::ops::matmul(x, weights)), "y");
    }
    plait::Session session(ir);
    std::cout << session.run({{"x", plait::tensor<float>({3, 1}, {1, 2})}}).at("y") << '\n';
    plait::save(ir, argv[1]);
  } catch (const plait::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
