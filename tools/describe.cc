#include "tools/describe.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <optional>

namespace plait::tool {
namespace {

constexpr int64_t kMostJsonValues = 1024;

struct Statistics {
  std::optional<Scalar> least, greatest;  // Of the elements other than NaN, if there are any.
  double mean = 0;
  int64_t nans = 0;
};

bool is_less(const Scalar& a, const Scalar& b, DType dtype) {
  if (dtype.is_float()) return a.as<double>() < b.as<double>();
  return dtype.is_signed() ? a.as<int64_t>() < b.as<int64_t>()
                           : a.as<uint64_t>() < b.as<uint64_t>();
}

Statistics measure(const Tensor& tensor) {
  const Tensor codes = tensor.codes();
  const DType dtype = tensor.dtype();
  const int64_t count = codes.numel();
  const std::byte* first = codes.raw_data();
  Statistics result;
  long double sum = 0;
  for (int64_t position = 0; position < count; ++position) {
    const Scalar value = Scalar::load(dtype, first + position * dtype.bytes());
    const auto number = value.as<double>();
    if (std::isnan(number)) {
      ++result.nans;
      continue;
    }
    sum += number;
    if (!result.least || is_less(value, *result.least, dtype)) result.least = value;
    if (!result.greatest || is_less(*result.greatest, value, dtype)) result.greatest = value;
  }
  if (result.least) result.mean = static_cast<double>(sum / (count - result.nans));
  return result;
}

std::string brief(const Scalar& value) {
  return value.is_float() ? cat(std::setprecision(5), value.as<double>()) : cat(value);
}

// Lays out the elements in nested brackets, a row to a line.
class Grid {
 public:
  explicit Grid(const Tensor& tensor) : tensor_(tensor), shape_(tensor.shape().sizes()) {}

  std::string print() {
    // The first pass finds the width of the columns.
    print(0, 0);
    return print(0, 0);
  }

 private:
  // How many entries of an axis are shown at each of its ends. Only the last three axes show both
  // ends, so the text stays short at any rank.
  int64_t edge(size_t axis) const {
    constexpr int64_t kShownWhole = 64;
    const size_t inner_axes = shape_.size() - 1 - axis;
    if (inner_axes == 0) return 4;
    if (tensor_.numel().value() <= kShownWhole) return 8;
    return inner_axes == 1 ? 2 : inner_axes == 2 ? 1 : 0;
  }

  std::string print(size_t axis, int64_t position) {
    if (axis == shape_.size()) {
      const std::string text = brief(tensor_.at(position));
      width_ = std::max(width_, text.size());
      return std::string(width_ - text.size(), ' ') + text;
    }
    const int64_t extent = shape_[axis], tail = edge(axis), head = std::max<int64_t>(tail, 1);
    std::vector<std::string> entries;
    for (int64_t i = 0; i < extent; ++i) {
      if (i == head && extent > head + tail) {
        entries.emplace_back("...");
        i = extent - tail - 1;
      } else {
        entries.push_back(print(axis + 1, position * extent + i));
      }
    }
    const bool is_row = axis + 1 == shape_.size();
    return cat("[", join(entries, is_row ? ", " : cat(",\n", std::string(axis + 3, ' '))), "]");
  }

  const Tensor& tensor_;
  Ints shape_;
  size_t width_ = 0;
};

template <typename Item, typename Convert>
Json array_of(const std::vector<Item>& items, const Convert& convert) {
  std::vector<Json> converted;
  converted.reserve(items.size());
  for (const Item& item : items) converted.push_back(convert(item));
  return Json::array(converted);
}

Json strings(const std::vector<std::string>& all) { return Json::array({all.begin(), all.end()}); }
Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(const std::optional<int64_t>& number) { return number ? Json(*number) : Json(); }

Json copy_json(const Explanation::Copy& copy) {
  return Json::object({{"of", copy.of}, {"bytes", or_null(copy.bytes)}, {"reason", copy.reason}});
}

Json wait_json(const Explanation::Wait& wait) {
  return Json::object({{"size", wait.size}, {"value", or_null(wait.value)}});
}

Json result_json(const Explanation::Result& result) {
  Json::Members members = members_of(result.type);
  members.emplace(members.begin(), "name", result.name);
  members.emplace_back("in_place_on", or_null(result.in_place_on));
  return Json::object(members);
}

Json step_json(const Explanation::Step& step) {
  Json::Members members = {{"label", step.label},
                           {"kind", step.kind},
                           {"inputs", strings(step.inputs)},
                           {"results", array_of(step.results, result_json)},
                           {"origins", strings(step.origins)},
                           {"live_bytes", or_null(step.live_bytes)}};
  if (step.transfer) {
    members.insert(members.end(), {{"from", step.transfer->from},
                                   {"to", step.transfer->to},
                                   {"bytes", or_null(step.transfer->bytes)}});
    return Json::object(members);
  }
  if (step.bodies.empty()) {
    members.insert(members.end(), {{"device", step.device},
                                   {"placed_because", or_null(step.placed_because)},
                                   {"method", step.method},
                                   {"gpu_method", or_null(step.gpu_method)},
                                   {"chosen_because", or_null(step.chosen_because)},
                                   {"ops", strings(step.ops)},
                                   {"part_of", strings(step.part_of)},
                                   {"code", strings(step.code)},
                                   {"stored_because", or_null(step.stored_because)},
                                   {"copy", step.copy ? copy_json(*step.copy) : Json()},
                                   {"wait", step.wait ? wait_json(*step.wait) : Json()}});
    return Json::object(members);
  }
  Json::Members bodies;
  for (const auto& [role, steps] : step.bodies)
    bodies.emplace_back(role, array_of(steps, step_json));
  members.emplace_back("bodies", Json::object(bodies));
  return Json::object(members);
}

}  // namespace

std::string printable(const std::string& name) { return is_identifier(name) ? name : quote(name); }

std::string describe(const Tensor& tensor) {
  std::string text = cat(tensor.type());
  if (tensor.numel() == 0) return text;
  if (tensor.rank() == 0) return cat(text, " = ", tensor.item().to_string(tensor.dtype()));
  const Statistics statistics = measure(tensor);
  if (statistics.least) {
    text += cat("  min ", brief(*statistics.least), "  max ", brief(*statistics.greatest),
                "  mean ", brief(statistics.mean));
  }
  if (statistics.nans > 0) text += cat("  ", statistics.nans, " NaN");
  return cat(text, "\n  ", Grid(tensor).print());
}

Json to_json(const Shape& shape) {
  std::vector<Json> extents;
  for (const Dim& extent : shape) {
    const Atom* atom = extent.atom();
    if (extent.is_static()) {
      extents.emplace_back(extent.value());
    } else {
      extents.emplace_back(atom != nullptr && atom->is_symbol() ? atom->name : extent.to_string());
    }
  }
  return Json::array(extents);
}

Json::Members members_of(const TensorType& type) {
  return {{"dtype", type.dtype.name()}, {"shape", to_json(type.shape)}};
}

Json to_json(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const Statistics statistics = measure(tensor);
  const bool has_range = statistics.least.has_value();
  Json::Members members = members_of(tensor.type());
  members.emplace_back("min", has_range ? Json(*statistics.least, dtype) : Json());
  members.emplace_back("max", has_range ? Json(*statistics.greatest, dtype) : Json());
  members.emplace_back("mean", has_range ? Json(statistics.mean) : Json());
  members.emplace_back("nans", statistics.nans);
  if (const int64_t count = tensor.numel(); count <= kMostJsonValues) {
    std::vector<Json> values;
    for (int64_t i = 0; i < count; ++i) values.emplace_back(tensor.at(i), dtype);
    members.emplace_back("values", Json::array(values));
  }
  return Json::object(members);
}

Json to_json(const Report& report) {
  return Json::object({
      {"kernels", report.kernels},
      {"compilations", report.compilations},
      {"arena_bytes", report.arena_bytes},
      {"live_bytes", report.live_bytes},
      {"copied_bytes", report.copied_bytes},
      {"transferred_bytes", report.transferred_bytes},
      {"devices", Json::object({report.devices.begin(), report.devices.end()})},
      {"op_by_op", report.op_by_op},
  });
}

Json to_json(const Explanation& explanation) {
  return Json::object({
      {"report", to_json(explanation.report)},
      {"steps", array_of(explanation.steps, step_json)},
      {"copies", array_of(explanation.copies, copy_json)},
      {"explanation", to_text(explanation)},
  });
}

}  // namespace plait::tool
