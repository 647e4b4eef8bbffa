// Runs cases on a device, with guard bytes round every buffer, and compares it with the reference.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tests/conformance/case.h"

namespace plait::conformance {

struct Failure {
  std::string name;
  std::string report;  // What differed, at which sizes, and the case's graph as text.
};

// Several cases share a session, so that their kernels compile in parallel. If anything in it
// fails, each runs again alone.
std::vector<Failure> run_cases(std::span<const Case> cases, const std::string& device);

// The cases of a quick run: always the same ones.
Cases sample(Cases cases);

// Each op that a user's graph may hold, and each dtype that its first operand accepts, that none of
// `cases` has.
std::vector<std::string> missing_from(std::span<const Case> cases);

}  // namespace plait::conformance
