// The descriptors of cuDNN's graph API.
#pragma once

#include <cudnn_graph.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/devices/stand_in/machine.h"
#include "tests/devices/stand_in/numbers.h"

namespace stand_in {

struct Descriptor;
using DescriptorPtr = std::shared_ptr<Descriptor>;

// One way to run a graph.
struct Engine {
  int64_t number = 0;
  std::vector<cudnnBackendNumericalNote_t> notes{};
  std::vector<cudnnBackendBehaviorNote_t> behaviours{};
  void* real = nullptr;  // Its configuration in the real cuDNN, if that offered it.
};

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type{};
    int64_t count = 0;
    std::string bytes;
    std::vector<DescriptorPtr> parts;
  };

  bool has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }
  const Attribute& at(cudnnBackendAttributeName_t name) const {
    expect(has(name), "a descriptor lacks attribute " + std::to_string(name));
    return attributes.at(name);
  }
  template <typename T>
  std::vector<T> all(cudnnBackendAttributeName_t name) const {
    const Attribute& attribute = at(name);
    expect(attribute.bytes.size() == attribute.count * sizeof(T),
           "an attribute has the wrong type");
    std::vector<T> values;
    for (int64_t i = 0; i < attribute.count; ++i)
      values.push_back(bytes_as<T>(&attribute.bytes[i * sizeof(T)]));
    return values;
  }
  template <typename T>
  T one(cudnnBackendAttributeName_t name) const {
    return all<T>(name).at(0);
  }
  const Descriptor& part(cudnnBackendAttributeName_t name) const { return *at(name).parts.at(0); }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes{};
  bool is_final = false;
  std::vector<Engine> engines{};  // Of heuristics. A configuration and an engine have one.
  mutable void* real = nullptr;   // Its twin in the real cuDNN, once that has been made.
};

// Runs the operations of a graph, in the order given.
struct Execution {
  void run(const Gpu& gpu) const;

  std::vector<DescriptorPtr> operations;
  std::map<int64_t, uint64_t> addresses{};  // By the tensors' ids.
  std::map<int64_t, double> numbers{};      // Likewise, of those passed by value.
  bool as_tf32 = false, loses_nan = false;
  bool is_rough = false;  // It rounds products to 5 bits.
};

// With STAND_IN_CUDNN, the real cuDNN is asked what it would do on such a GPU. It cannot run
// anything.
std::vector<Engine> real_engines(const Descriptor& heuristics);
cudnnStatus_t finalize_real_plan(const Descriptor& plan);

}  // namespace stand_in
