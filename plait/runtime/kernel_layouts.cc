// The constructor, which runs on every launch, and `graph` must name the sizes in one order: for
// each argument its extents, and if it is a view, its strides from the last, its offset, and the
// length of the memory that it leads.
#include "plait/runtime/kernel_layouts.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "plait/graph/alias.h"
#include "plait/graph/builder.h"
#include "plait/lang/nodes.h"

namespace plait {
namespace {

// What the graph knows of a stride.
enum Stride : uint8_t {
  kPacked,  // It and all after it are row-major.
  kOneForward,
  kOneBackward,
  kForward,  // A name, which may be 0.
  kBackward,
};

// The bytes from its lowest element to the end of its highest.
std::pair<std::byte*, std::byte*> span_of(const TensorData& data) {
  const auto [first, last] = bytes_under(data);
  return {first, last + 1};
}

// Whether one memory can hold the elements of both.
bool are_as_wide(DType a, DType b) {
  return a.is_packed() || b.is_packed() ? a == b : a.bytes() == b.bytes();
}

// Whether the two lie in different parts of a pattern that repeats, as the members of records do,
// or blocks of columns. Strides from some size up make the period, and the lesser ones the part.
bool are_interleaved(const KernelArgument& a, const KernelArgument& b) {
  struct Axis {
    int64_t step, extent;  // The step is in bytes.
    bool is_first;
  };
  if (a.data->type.dtype.shares_words() || b.data->type.dtype.shares_words()) return false;
  std::array<Axis, size_t{2} * kMaxRank> all;  // NOLINT(*-member-init)
  size_t count = 0;
  for (const TensorData* data : {a.data, b.data}) {
    const Shape& shape = data->type.shape;
    int64_t inner = 1;
    for (int axis = shape.rank() - 1; axis >= 0; inner *= shape[axis--].value()) {
      if (shape[axis] == 1) continue;
      all[count++] = {std::abs(data->layout.offset(shape, inner)) * data->type.dtype.bytes(),
                      shape[axis].value(), data == a.data};
    }
  }
  const std::span axes(all.data(), count);
  return std::ranges::any_of(axes, [&](const Axis& least) {
    int64_t period = 0, first = a.data->type.dtype.bytes(), second = b.data->type.dtype.bytes();
    for (const auto& [step, extent, is_first] : axes) {
      if (step >= least.step) {
        period = std::gcd(period, step);
      } else {
        (is_first ? first : second) += step * (extent - 1);
      }
    }
    if (period == 0) return false;
    const int64_t apart = ((b.low - a.low) % period + period) % period;
    return apart >= first && apart + second <= period;
  });
}

}  // namespace

std::vector<KernelParameter> parameters_of(const lang::Code& code) {
  const lang::Uses uses = lang::uses_of(code);
  std::vector<KernelParameter> parameters;
  for (const int array : code.arrays_of(lang::Array::Kind::kOperand))
    parameters.push_back({&code.arrays[array], array, uses.reads[array], uses.writes[array]});
  return parameters;
}

void fail_overlap(const lang::Code& code, const KernelParameter& a, const KernelParameter& b,
                  const char* reason) {
  fail(ErrorKind::kValue, quote(code.name), " writes memory that ", quote(a.array->name), " and ",
       quote(b.array->name), " share, but ", reason, "; pass a copy of one");
}

KernelLayout::KernelLayout(const lang::Code& code, std::span<const KernelParameter> parameters,
                           std::span<KernelArgument> places)
    : parameters_(parameters), places_(places) {
  group(code);
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i].data == nullptr) continue;
    const Ints& extents = parameters[i].array->extents;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (extents[axis] != lang::kAnyExtent) continue;
      // With a pool's rows known, its indices are proved to be in range.
      (axis == 0 && parameters[i].array->is_pool ? key_ : sizes_)
          .add(places[i].data->type.shape[axis].value());
    }
    if (is_view(i)) describe_view(i);
  }
}

bool KernelLayout::has_input(size_t argument) const {
  return parameters_[argument].is_used() && places_[argument].leader == argument;
}

bool KernelLayout::is_view(size_t argument) const {
  const KernelArgument& place = places_[argument];
  return place.data != nullptr && parameters_[argument].is_used() &&
         (place.is_shared || !place.data->layout.is_row_major() || place.data->first != 0 ||
          place.data->shares_last_word);
}

void KernelLayout::group(const lang::Code& code) {
  for (size_t i = 0; i < places_.size(); ++i) {
    KernelArgument& place = places_[i];
    place.leader = i;
    if (place.data != nullptr && parameters_[i].is_used())
      std::tie(place.low, place.high) = span_of(*place.data);
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    for (size_t j = 0; parameters_[i].is_written && j < places_.size(); ++j) {
      const KernelArgument &a = places_[i], &b = places_[j];
      if (std::max(a.low, b.low) >= std::min(a.high, b.high) ||
          (j <= i && parameters_[j].is_written) || !a.data->storage->is_beside(*b.data->storage) ||
          are_interleaved(a, b))
        continue;
      // Views of one span are right whether or not they meet, so only others need the slow test.
      if (are_as_wide(a.data->type.dtype, b.data->type.dtype)) {
        join_groups(i, j);
      } else if (aliases(*a.tensor, *b.tensor)) {
        fail_overlap(code, parameters_[std::min(i, j)], parameters_[std::max(i, j)],
                     "their elements differ in width");
      }
    }
  }
  for (const KernelArgument& place : places_) {
    KernelArgument& leader = places_[place.leader];
    leader.low = std::min(leader.low, place.low);
    leader.high = std::max(leader.high, place.high);
  }
}

void KernelLayout::join_groups(size_t a, size_t b) {
  const size_t first = std::min(places_[a].leader, places_[b].leader);
  const size_t second = std::max(places_[a].leader, places_[b].leader);
  for (KernelArgument& place : places_) {
    if (place.leader == second) place.leader = first;
  }
  places_[a].is_shared = places_[b].is_shared = true;
}

void KernelLayout::describe_view(size_t argument) {
  const KernelArgument& place = places_[argument];
  const Shape& shape = place.data->type.shape;
  key_.add(static_cast<int64_t>(argument));
  key_.add(static_cast<int64_t>(place.leader));
  bool is_packed = true;
  int64_t inner = 1;
  for (int axis = shape.rank() - 1; axis >= 0; inner *= shape[axis--].value()) {
    const int64_t stride = shape[axis] == 1 ? 0 : place.data->layout.offset(shape, inner);
    is_packed = is_packed && (shape[axis] == 1 || stride == inner);
    const Stride kind = is_packed      ? kPacked
                        : stride == 1  ? kOneForward
                        : stride == -1 ? kOneBackward
                        : stride >= 0  ? kForward
                                       : kBackward;
    key_.add(kind);
    if (kind == kForward || kind == kBackward) sizes_.add(std::abs(stride));
  }
  const KernelArgument& leader = places_[place.leader];
  const DType dtype = place.data->type.dtype;
  const auto elements_to = [&](const std::byte* address) {
    return (address - leader.low) / dtype.word_bytes() * dtype.per_word();
  };
  sizes_.add(elements_to(place.data->origin) + place.data->first);
  if (has_input(argument)) sizes_.add(elements_to(leader.high));
}

void KernelLayout::locate_inputs(std::span<std::byte*> addresses) const {
  auto next = addresses.begin();
  for (size_t i = 0; i < places_.size(); ++i) {
    KernelArgument& place = places_[i];
    if (has_input(i))
      *next++ = place.data != nullptr ? place.low : reinterpret_cast<std::byte*>(&place.number);
  }
}

GraphPtr KernelLayout::graph(const lang::CodePtr& code) const {
  size_t names = 0;
  const auto new_name = [&] { return size_symbol(names++); };
  auto next_word = key().begin();
  lang::BoundCode bound{code, std::vector<lang::Binding>(code->arrays.size())};
  std::vector<TensorType> inputs;
  for (size_t i = 0; i < places_.size(); ++i) {
    const lang::Array& array = *parameters_[i].array;
    Shape shape;
    for (const int64_t extent : array.extents) {
      const bool is_rows = shape.empty() && array.is_pool;
      shape.push_back(is_rows                      ? Dim(*next_word++)
                      : extent == lang::kAnyExtent ? new_name()
                                                   : Dim(extent));
    }
    const int operand = has_input(i)
                            ? static_cast<int>(inputs.size())
                            : bound.bindings[parameters_[places_[i].leader].position].operand;
    lang::Binding& binding = bound.bindings[parameters_[i].position];
    binding = lang::Binding::whole(operand, shape);
    if (is_view(i)) {
      next_word += 2;
      for (Dim& stride : binding.strides | std::views::reverse) {
        const int64_t kind = *next_word++;
        if (kind == kPacked) continue;
        stride = kind == kForward || kind == kBackward ? new_name() : Dim(1);
        if (kind == kOneBackward || kind == kBackward) stride = -stride;
      }
      binding.offset = new_name();
      if (has_input(i)) shape = {new_name()};
    }
    if (has_input(i)) inputs.push_back({array.dtype, shape});
    // Memory of `bool`s would not keep the bits of another view.
    if (operand >= 0 && inputs[operand].dtype.is_bool()) inputs[operand].dtype = array.dtype;
  }
  PLAIT_CHECK(names == sizes().size());

  auto graph = std::make_shared<Graph>();
  const GraphScope scope(*graph);
  const OnDevice unpinned(nullptr);
  std::vector<Tensor> memory;
  for (const TensorType& type : inputs) memory.emplace_back(graph->add_input(type, ""));
  for (const Tensor& result : lang::call_on_memory(bound, memory))
    graph->add_output(result.value(), "");
  return graph;
}

}  // namespace plait
