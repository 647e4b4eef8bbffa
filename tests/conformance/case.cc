#include "tests/conformance/case.h"

#include <utility>

#include "plait/graph/builder.h"

namespace plait::conformance {

double epsilon(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-10;
  if (dtype == DType::kBFloat16) return 0x1p-7;
  return dtype == DType::kFloat32 ? 0x1p-23 : 0x1p-52;
}

Bound accumulated(DType dtype, double terms) {
  return {.relative = 1,
          .absolute = terms * epsilon(dtype.arithmetic()) / epsilon(dtype),
          .signed_zeros = false};
}

Dim Builder::dimension(const std::array<int64_t, kRuns>& sizes) {
  const std::string name = cat("n", program_.sizes[0].size());
  for (int run = 0; run < kRuns; ++run) program_.sizes[run][name] = sizes[run];
  // A run learns its sizes from its inputs, and the case may have none with this dimension.
  input({name, 0}, DType::kBool);
  return name;
}

Tensor Builder::input(const Shape& shape, DType dtype, Samples samples) {
  const std::string name = cat("x", program_.feeds.size());
  program_.feeds.emplace_back([shape, dtype, samples = std::move(samples), seed = random_.bits()](
                                  int run, const Sizes& sizes) {
    const Tensor data = Tensor::empty({dtype, shape.evaluate(sizes)});
    Random random(seed + run);
    samples(data, sizes, random);
    return data;
  });
  return plait::input(shape, dtype, name);
}

Tensor Builder::constant(const Shape& shape, DType dtype, const Samples& samples) {
  const Tensor data = Tensor::empty({dtype, shape});
  samples(data, {}, random_);
  return plait::constant(data);
}

Tensor Builder::operand(bool is_constant, const Shape& shape, DType dtype, Samples samples) {
  return is_constant ? constant(shape, dtype, samples) : input(shape, dtype, std::move(samples));
}

void Builder::check(const Tensor& result, Bound bound) { expect(result, nullptr, bound); }

void Builder::expect(const Tensor& result, Samples expected, Bound bound) {
  output(result, cat("y", program_.checks.size()));
  program_.checks.push_back({bound, std::move(expected)});
}

void for_dtypes(Cases& cases, const std::string& name, DTypes set, int rarity,
                const std::function<void(Builder&, DType)>& build) {
  for (const DType dtype : DType::all()) {
    if (!accepts(set, dtype)) continue;
    cases.push_back({cat(name, " ", dtype), [build, dtype](Builder& b) { build(b, dtype); },
                     dtype == DType::kFloat32 ? 1 : rarity});
  }
}

// FNV-1a, which unlike `std::hash` is the same everywhere.
uint64_t seed_of(const Case& one) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : one.name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return Random(hash).bits();
}

void build(const Case& one, Program& program) {
  const GraphScope scope(program.ir.main_graph());
  Builder builder(program, seed_of(one));
  one.build(builder);
}

}  // namespace plait::conformance
