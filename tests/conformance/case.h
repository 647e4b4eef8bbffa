// A case is a small graph, its operands' data, and how near each result must be. Cases use no test
// framework and know no device.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/graph/op.h"
#include "tests/conformance/samples.h"

namespace plait::conformance {

// Every graph is compiled once and run this many times, with other sizes and data.
inline constexpr int kRuns = 4;

// The gap between 1 and the next float.
double epsilon(DType dtype);

// A float may differ from `expected` by (`relative` * |expected| + `absolute`) * epsilon, and may
// be 0 if that is below twice the least normal number. NaN matches NaN alone. Other dtypes must be
// equal.
struct Bound {
  double relative = 0;
  double absolute = 0;
  bool signed_zeros = true;  // Whether two zeros must have the same sign.
};

// For adding, in any order, `terms` numbers of random sign that are at most 1 in magnitude.
Bound accumulated(DType dtype, double terms);

struct Check {
  Bound bound;
  Samples expected;  // If empty, whatever the reference device gives.
};

// What one or more cases have built.
struct Program {
  Ir ir;
  std::array<Sizes, kRuns> sizes;
  std::vector<std::function<Tensor(int run, const Sizes&)>> feeds;  // One for each input.
  std::vector<Check> checks;                                        // One for each output.
};

// What a case builds with, while the program's graph is open.
class Builder {
 public:
  Builder(Program& program, uint64_t seed) : program_(program), random_(seed) {}

  // A named dimension, with its size in each run.
  Dim dimension(const std::array<int64_t, kRuns>& sizes);
  Tensor input(const Shape& shape, DType dtype, Samples samples = uniform());
  Tensor constant(const Shape& shape, DType dtype, const Samples& samples = uniform());
  Tensor operand(bool is_constant, const Shape& shape, DType dtype, Samples samples = uniform());

  // These make `result` an output.
  void check(const Tensor& result, Bound bound = {});
  void expect(const Tensor& result, Samples expected, Bound bound = {});

  Random& random() { return random_; }

 private:
  Program& program_;
  Random random_;
};

struct Case {
  std::string name;  // Unique. It also seeds the data.
  std::function<void(Builder&)> build;
  // A quick run takes about one in this many of such cases.
  int rarity = 1;
};

using Cases = std::vector<Case>;

// Adds a case for each dtype of `set`. A quick run has them all if `rarity` is 1; else it has
// `float32`, and a sample of the others.
void for_dtypes(Cases& cases, const std::string& name, DTypes set, int rarity,
                const std::function<void(Builder&, DType)>& build);

uint64_t seed_of(const Case& one);
// Adds the case to the program.
void build(const Case& one, Program& program);

// The families.
Cases elementwise_cases();
Cases structure_cases();
Cases write_cases();
Cases ordering_cases();
Cases segment_cases();
Cases sparse_cases();
Cases control_cases();
Cases kernel_cases();
Cases reduction_cases();
Cases network_cases();
Cases tile_cases();
Cases packed_cases();
Cases library_cases();
Cases known_answers();
Cases random_graphs();

}  // namespace plait::conformance
