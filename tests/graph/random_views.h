// Random chains of views, and the elements that each shows according to the pure ops.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "plait/plait.h"

namespace plait {

// A few roots, and then views, each of earlier tensors.
class RandomViews {
 public:
  using Tensors = std::vector<Tensor>;
  using Elements = std::vector<int64_t>;

  // With `dynamic`, one of the views may be a `dynamic_slice_`.
  RandomViews(std::mt19937& random, int views, bool dynamic);

  // Roots with data, whose elements count on from one root to the next.
  Tensors numbered_roots() const;
  // Inputs of the open graph, of those types.
  Tensors input_roots() const;
  // `roots`, and then all the views of them, or with `aliasing` false, the values of the pure
  // twins.
  Tensors build(Tensors roots, const Tensor& start, bool aliasing = true) const;

  // The start of the dynamic slice lies in [0, starts()).
  int64_t starts() const { return starts_; }
  // For each start and each tensor, the numbers of the elements that it shows.
  std::vector<std::vector<Elements>> shown() const;

 private:
  using Step = std::function<Tensor(const Tensors&, const Tensor& start, bool aliasing)>;

  Step random_step(std::mt19937& random, const Tensors& made, bool& dynamic);

  std::vector<Shape> roots_;
  std::vector<Step> steps_;
  int64_t starts_ = 1;
};

bool intersect(const RandomViews::Elements& a, const RandomViews::Elements& b);
bool has_repeats(const RandomViews::Elements& elements);

}  // namespace plait
