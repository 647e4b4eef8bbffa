// Runs the GraphSAGE network that graphsage.py saves, and prints each node's class and scores.
//
//   ./dev python examples/graphsage.py sage.plait
//   ./dev build //examples
//   bazel-bin/examples/classify_nodes sage.plait 0 17 42
#include <charconv>
#include <cstdint>
#include <iostream>
#include <string_view>
#include <vector>

#include "plait/plait.h"

namespace ops = plait::ops;

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: classify_nodes MODEL.plait [NODE...]\n";
    return 2;
  }
  std::vector<int64_t> nodes;
  for (const std::string_view word : std::vector<std::string_view>(argv + 2, argv + argc)) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), nodes.emplace_back());
    if (error != std::errc() || end != word.end()) {
      std::cerr << "a node must be an integer, but one is " << word << '\n';
      return 2;
    }
  }
  try {
    plait::Session session(plait::load(argv[1]), "cpu");

    // With no graph open, ops run at once. The network wants distinct seeds, so this leaves each
    // node's row among them in `rows`.
    const plait::Tensor rows = plait::tensor(nodes);
    const plait::Tensor seeds = ops::relabel_({rows});
    const plait::Tensor random_seed = ops::zeros({}, plait::DType::kInt64);
    const plait::Tensor scores =
        session.run({{"seeds", seeds}, {"random_seed", random_seed}}).at("scores");

    for (size_t i = 0; const int64_t row : rows.to_vector<int64_t>()) {
      const plait::Tensor own = ops::index_select(scores, row);
      std::cout << "node " << nodes[i++] << ", class " << ops::argmax(own).item<int64_t>() << ':';
      for (const float score : own.to_vector<float>()) std::cout << ' ' << score;
      std::cout << '\n';
    }
  } catch (const plait::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
