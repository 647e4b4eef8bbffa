// Every primitive op, on whole arrays. These use no element rule, view map or loop IR, so that a
// fault in any of those shows as a difference from this device.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "plait/devices/device.h"
#include "plait/devices/reference/arrays.h"
#include "plait/graph/op.h"

namespace plait::reference {

// One node, about to run. Its domain is not empty, though a procedure's result may be.
struct Step {
  template <typename T>
  const T& get(std::string_view name) const {
    return attributes.get<T>(name);
  }
  Ints extents(std::string_view name) const { return get<Shape>(name).evaluate(sizes); }

  const OpDef& op;
  const Attributes& attributes;
  const Sizes& sizes;
  int threads;
  std::vector<Array> operands;
  Array result;
  int64_t* fault;
  std::vector<Array> further_results{};
};

using Primitive = void (*)(const Step&);

// Null for a composite.
Primitive find_primitive(const OpDef& op);

void run_matmul(const Step& step);
void run_dequantize(const Step& step);
void run_scan(const Step& step, loops::ScalarOp op);
void run_argsort(const Step& step);
void run_first_positions(const Step& step);
void run_searchsorted(const Step& step);
void run_checked_ids(const Step& step);
void run_segment_ids(const Step& step);
void run_segment_lengths(const Step& step);
void run_segment_reduce(const Step& step);
void run_check(const Step& step);
void run_scan_rows(const Step& step);
void run_draw_entries(const Step& step);
void run_follow_seeds(const Step& step);
void run_copysign(const Step& step);
void run_nextafter(const Step& step);
void run_threefry(const Step& step);

// `region` is one node, for which there is a primitive.
std::unique_ptr<CompiledKernel> compile_primitive(const Graph& region);

}  // namespace plait::reference
