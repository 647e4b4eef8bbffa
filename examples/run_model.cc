// Runs a saved graph or an ONNX model from C++, on inputs in a NumPy archive.
//
//   ./dev build //examples
//   bazel-bin/examples/run_model model.onnx inputs.npz outputs.npz
#include <iostream>

#include "plait/plait.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: run_model MODEL INPUTS.npz OUTPUTS.npz\n";
    return 2;
  }
  try {
    plait::Session session(plait::load(argv[1]), "cpu");

    const plait::NamedTensors inputs = plait::load_npz(argv[2]);
    const plait::TensorMap outputs = session.run({inputs.begin(), inputs.end()});

    for (const auto& [name, tensor] : outputs) std::cout << name << ": " << tensor.type() << '\n';
    plait::save_npz({outputs.begin(), outputs.end()}, argv[3]);
  } catch (const plait::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
