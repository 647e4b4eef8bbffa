// Fusion decides which values are stored. Every other value is computed inside the kernels that use
// it.
#pragma once

#include <climits>
#include <string>
#include <vector>

#include "plait/codegen/lower.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {

// The nodes of one kernel, in program order. The last one's result is stored. A node that is free
// to compute, such as a view, may be in several groups.
struct Group {
  std::vector<const Node*> nodes;
  int device = 0;
  Claim claim;
  codegen::Nest nest;            // For a generated kernel.
  const Node* anchor = nullptr;  // The one that a template runs, if any. The rest are its hooks.
  std::string reason;            // Why the result is stored.
};

inline constexpr int kFusionDepth = 128;

// Gives the groups in an order in which they can run. A blank is in none, nor is a stored reshape,
// which shares its operand's memory. Every node must be placed, and no read moves past a write of
// what it reads. No node joins a generated kernel from more than `depth` steps above its result,
// which bounds the recursion of lowering.
std::vector<Group> fuse(const Graph& graph, Targets targets, int depth = kFusionDepth);

// What a value's operands of its own size, and theirs, say of computing it again.
struct Lineage {
  bool follows_reduction = false;
  // An element takes much work or several loads, or all of some operand is computed anyway.
  bool heavy = false;
  // It is made of gathered or repeated elements alone, so nothing as large need be stored.
  bool spread = false;
  // If it comes from a reduction through values that are all read for the last time by some node:
  // the earliest such. A user up to there had better not take it from that reduction's kernel.
  int ends_reduction_at = INT_MAX;
};

// By value.
std::vector<Lineage> trace_lineages(const Graph& graph);

// The groups of the nodes that libraries claimed, each grown as far as its device accepts: along
// the users of its result that leave one result in turn, then over the casts or views that make its
// operands.
std::vector<Group> grow_library_groups(const Graph& graph, Targets targets,
                                       const Versions& versions);

}  // namespace plait::passes
