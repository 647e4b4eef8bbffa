// A graph in rows, in which every link joins one row to the next. An edge that is longer has a
// waypoint in each row that it passes.
#pragma once

#include <vector>

namespace plait::drawing {

struct Rows {
  struct Item {
    int row;
    double width;
    bool is_waypoint;
    std::vector<int> above{}, below{};  // The items that it is linked to.
    int position = 0;                   // In its row.
    double x = 0;                       // Of its middle.
  };

  int add(int row, double width, bool is_waypoint) {
    items.push_back({row, width, is_waypoint});
    return static_cast<int>(items.size()) - 1;
  }
  void link(int upper, int lower) {
    items[upper].below.push_back(lower);
    items[lower].above.push_back(upper);
  }

  std::vector<Item> items;
  std::vector<std::vector<int>> rows;  // Items, from the left.
};

// Fills `rows` and each `position`, so that few links cross.
void order_rows(Rows& graph);
// Sets each `x`, so that the longest paths run straight down and nothing lies left of 0. Gives the
// width of the whole.
double space_rows(Rows& graph);

}  // namespace plait::drawing
