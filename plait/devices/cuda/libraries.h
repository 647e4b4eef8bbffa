// Which regions go to cuBLASLt and cuDNN, and the plans that those have made.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "plait/devices/cuda/blas.h"
#include "plait/devices/cuda/dnn.h"
#include "plait/devices/cuda/stream.h"
#include "plait/devices/device.h"

namespace plait::cuda {

// The bytes that a plan reaches in each slot.
using Spans = std::array<size_t, kWorkspace>;

// Thread-safe.
class Libraries {
 public:
  // Opens those that are installed, if they are `wanted`.
  Libraries(Resources& resources, bool wanted);

  // Each one's version, or why it is not used.
  std::string description() const;
  Claim claim(const Graph& region) const;
  // The problem that a library would be given for the region. Throws `Declined`.
  common::Problem read(const Graph& region) const;

  // A plan with a ReLU passes NaN on. Throws `Declined`.
  std::shared_ptr<const Plan> plan(const Form& form, const Request& request, const Spans& spans);

 private:
  void check_anchor(const Node& anchor) const;
  std::shared_ptr<const Plan> make_plan(const Form& form, const Request& request,
                                        const Spans& spans);
  bool passes_nan(const std::shared_ptr<const Plan>& plan, DType dtype, const Spans& spans);

  Resources& resources_;
  std::optional<Blas> blas_;
  std::optional<Dnn> dnn_;
  std::string without_blas_, without_dnn_;  // Why.

  std::mutex mutex_;
  std::map<std::string, std::variant<std::shared_ptr<const Plan>, Declined>> plans_;
  std::map<std::string, bool> passing_nan_;  // By `Plan::code`.
};

}  // namespace plait::cuda
