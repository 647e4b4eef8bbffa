// The colours and the words that all formats share.
#pragma once

#include <array>

#include "plait/runtime/drawing/diagram.h"

namespace plait::drawing {

struct Colour {
  const char* strong;  // White text can be read on it.
  const char* medium;
  const char* pale;
};

inline constexpr Colour kNeutral = {"#475569", "#cbd5e1", "#eef2f6"};
// Neighbours differ for the colour-blind too. Devices past the last start again.
inline constexpr std::array<Colour, 6> kDeviceColours = {{{"#2563b8", "#a9c8f0", "#e4eefb"},
                                                          {"#b45309", "#f3c48b", "#fdf0dd"},
                                                          {"#15803d", "#9fd9b2", "#e3f6e9"},
                                                          {"#9d2f8f", "#e3aedb", "#f9e8f6"},
                                                          {"#0e7490", "#9ad6e3", "#e0f5f9"},
                                                          {"#6b6412", "#d9d38d", "#f6f4dc"}}};

inline const Colour& colour_of(int device) {
  return device < 0 ? kNeutral : kDeviceColours[device % kDeviceColours.size()];
}

struct EdgeLook {
  const char* name;
  const char* meaning;
  const char* colour;
};

// In the order of `Edge::Kind`.
inline constexpr std::array<EdgeLook, 4> kEdgeLooks = {{{"order", "waits for", "#8a94a3"},
                                                        {"data", "data", "#64748b"},
                                                        {"view", "alias", "#7c3aed"},
                                                        {"write", "in place", "#d6336c"}}};

inline const EdgeLook& look_of(Edge::Kind kind) { return kEdgeLooks[static_cast<size_t>(kind)]; }

inline const char* name_of(Box::Kind kind) {
  constexpr std::array kNames = {"input",  "variable", "output",  "op",  "view",
                                 "kernel", "transfer", "control", "note"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace plait::drawing
