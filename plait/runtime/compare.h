// Checks a device against "reference", and finds the node at which they part.
//
// Making every value an output would stop fusion, and so hide the faults that are hardest to find.
// So the graph runs as it is first. If it differs, a bisection runs prefixes of it, each of which
// exposes only the values that the rest of the graph would read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/runtime/session.h"

namespace plait {

// How two tensors of one dtype differ.
struct Difference {
  int64_t count = 0;  // The elements that are out of tolerance.
  // The largest error, within tolerance or not, and the element that has it.
  double error = 0;
  Ints index;
  Scalar got, expected;
  DType dtype;
  // Set if the shapes differ, as those that depend on data can. The error is then infinite, every
  // element counts, and none is singled out.
  struct Shapes {
    Shape got, expected;
  };
  std::optional<Shapes> shapes{};
};

// A float's error is |got - expected| / (|expected| + m), where m is the median magnitude of the
// finite, nonzero expected values, or 1 if there are none: a sum that nearly cancels is judged by
// the size of its neighbours. NaN matches NaN. Any other mismatch of values that are not both
// finite floats is an infinite error.
Difference compare_tensors(const Tensor& got, const Tensor& expected, double tolerance);

// What rounding can explain, in the narrowest float dtype in which the graph computes.
double default_tolerance(const Ir& ir);

struct Comparison {
  struct Result {
    std::string name;
    TensorType type;
    Difference difference;
  };
  // The graph agrees when it is cut before `node`, and differs when it is cut after it.
  struct Culprit {
    const Node* node;  // In the graph that was compared.
    Difference difference;
  };

  bool agrees() const;

  // Each output, and then each input and variable that the graph writes.
  std::vector<Result> results;
  std::optional<Culprit> culprit;
};

// Runs on copies of `inputs`. `devices` are in order of preference, as for a session.
Comparison compare_with_reference(const Ir& ir, const TensorMap& inputs,
                                  const std::vector<std::string>& devices, double tolerance,
                                  const SessionOptions& options = {});

}  // namespace plait
