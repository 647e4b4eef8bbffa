// Ops that find the distinct elements: `unique` in ascending order, and `relabel` in order of first
// appearance.
//
// One takes a stable sort, and the other the position at which each id first appears. The rest is
// scans, gathers and scatters to distinct places, all of which a device can run in parallel.
#include <algorithm>

#include "plait/graph/data_sizes.h"
#include "plait/graph/footprints.h"
#include "plait/graph/layout.h"
#include "plait/graph/updates.h"
#include "plait/ops/counting.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"
#include "plait/ops/sort_keys.h"

namespace plait::ops {
namespace {

using Tensors = std::vector<Tensor>;

// From here on, copying an array takes longer than making a few views.
constexpr int64_t kLongArray = 1 << 15;
// Each number of arrays up to this has a program of its own, whose size is its square.
constexpr size_t kFewArrays = 4;

// The runs of equal elements in a vector once it is sorted.
struct Runs {
  // Sorting the values alone is faster, and leaves `order` undefined.
  Runs(const Tensor& vector, bool with_order)
      : order(with_order ? argsort(vector) : Tensor()),
        sorted(with_order ? index_select(vector, order) : sort(vector)) {
    const Tensor place = positions(vector.shape(), 0);
    is_first = (place == 0) | (sorted != index_select(sorted, place - 1));
  }

  // For each sorted element, the number of its run.
  Tensor numbers() const { return cumsum(is_first) - 1; }

  Tensor order, sorted, is_first;
};

// What `unique` gives, cut or padded to `size` unless that is the runs' own number.
Tensors describe_runs(const Runs& runs, const Shape& shape, const UniqueExtras& extras,
                      const Dim& size, const OptionalOperand& fill_value) {
  // With one entry more, where the last run ends.
  const Tensor bounds = repetitions(runs.is_first, extras.return_counts ? size + 1 : size);
  const Tensor starts = extras.return_counts ? first_slices(bounds, size) : bounds;
  const auto at_starts = [&](const Tensor& each, const Operand& padding) {
    return fill_value ? select_or_fill(each, starts, padding) : index_select(each, starts);
  };
  Tensors results = {at_starts(runs.sorted, fill_value.value_or(0))};
  if (extras.return_index) results.push_back(at_starts(runs.order, 0));
  if (extras.return_inverse) {
    results.push_back(
        reshape(index_copy(zeros_like(runs.order), runs.order, runs.numbers()), shape));
  }
  if (extras.return_counts)
    results.push_back(index_select(bounds, IndexRange(1, size + 1)) - starts);
  return results;
}

Runs runs_for(const Operand& x, const UniqueExtras& extras) {
  return {as_vector(x), extras.return_index || extras.return_inverse};
}

const OpDef& unique_op = define(
    OpDef("Unique",
          "The distinct elements of `x` in ascending order, and then whichever are asked for of "
          "their first positions, the inverse and the counts.")
        .operand("x")
        .attribute("index", false)
        .attribute("inverse", false)
        .attribute("counts", false)
        .finds_size("size")
        .infer_list([](Call& call) {
          const Shape distinct = {call.get<Dim>("size")};
          std::vector<TensorType> types = {{call.dtype(0), distinct}};
          if (call.get<bool>("index")) types.push_back({DType::kInt64, distinct});
          if (call.get<bool>("inverse")) types.push_back({DType::kInt64, call.shape(0)});
          if (call.get<bool>("counts")) types.push_back({DType::kInt64, distinct});
          return types;
        })
        .decompose_list([](const Application& in) {
          const UniqueExtras extras = {in.get<bool>("index"), in.get<bool>("inverse"),
                                       in.get<bool>("counts")};
          const Runs runs = runs_for(in[0], extras);
          measure_as(total_of(runs.is_first), in.get<Dim>("size"));
          return describe_runs(runs, in[0].shape(), extras, in.get<Dim>("size"), std::nullopt);
        }));

Tensors unique_to_size(std::string_view function, const Operand& x, const UniqueExtras& extras,
                       const OptionalOperand& size, const Operand& fill_value) {
  if (!size) return unique(x, extras);
  const CallSite site(x);
  const Dim length = size_from(function, "size", *size);
  return describe_runs(runs_for(x, extras), x.shape(), extras, length, fill_value);
}

template <typename Result>
const Function& expose_sized(std::string name,
                             Result (*function)(const Operand&, const OptionalOperand&,
                                                const Operand&),
                             std::string_view doc) {
  return expose(std::move(name), function, cat(doc, kAboutSize),
                {"x", {"size", kNone}, {"fill_value", Operand(0)}});
}

// How many labels, from 0 up, a dtype of at most 32 bits can hold.
int64_t label_count(DType dtype) { return Scalar::highest(dtype).as<int64_t>() + 1; }

// Whether narrower ids have too many labels is checked once they are counted.
void require_labels_for(Call& call, const Dim& ids) {
  if (call.dtype(0) != DType::kInt32) return;
  call.require_at_most(ids, label_count(DType::kInt32),
                       "int32 may not hold labels for so many ids");
}

Tensors label_first_appearances(const Application& in) {
  const Tensor& ids = in[0];
  const Tensor first = first_positions(ids);
  const Tensor is_new = first == positions(ids.shape(), 0);
  const Tensor seen = cumsum(is_new);
  return {cast(index_select(seen, first) - 1, ids.dtype()),
          put(zeros_like(ids), {where(is_new, seen - 1, -1), ids}), total_of(is_new)};
}

const OpDef& factorize_op = define(
    OpDef("Factorize",
          "The label of each of `ids` in order of first appearance, the id of each label, and how "
          "many labels there are. Ids beyond those are unspecified.")
        .internal()
        .operand("ids", DTypes::kIntegers)
        .infer_list([](Call& call) {
          call.check(call.rank(0) == 1 && call.dtype(0).bits() >= 32,
                     "ids must be a vector of 32 or 64 bits");
          require_labels_for(call, call.shape(0)[0]);
          return std::vector<TensorType>{call.type(0), call.type(0), {DType::kInt64, {}}};
        })
        .decompose_list(label_first_appearances));

const OpDef& checked_labels_op =
    define(range_check_op("CheckedLabels").fault([](int64_t count, int64_t most) {
      return cat("there are ", count, " distinct ids, but their dtype holds only ", most,
                 " labels");
    }));

std::vector<TensorType> infer_relabel(Call& call) {
  std::vector<TensorType> types;
  types.reserve(call.count() + 1);
  Dim total = 0;
  for (size_t i = 0; i < call.count(); ++i) {
    types.push_back(call.type(i));
    total = total + call.shape(i).numel();
  }
  types.push_back({call.common_dtype(), {call.get<Dim>("size")}});
  require_labels_for(call, total);
  return types;
}

Tensors relabel_by_factorizing(const Application& in) {
  const DType dtype = in[0].dtype();
  const Dim& size = in.get<Dim>("size");
  const bool narrow = dtype.bits() < 32 || dtype.is_packed();
  Tensors parts;
  for (const Tensor& array : in.operands) parts.push_back(as_vector(array));
  const Tensor ids = parts.size() == 1 ? parts.front() : concat(parts);
  const Tensors found =
      apply_list_op(factorize_op, {with_dtype(ids, narrow ? DType::kInt32 : dtype)});
  Tensor labels = found[0];
  if (narrow) {
    measure_as(apply_op(checked_labels_op, {found[2]}, {{"most", Dim(label_count(dtype))}}), size);
    // This changes no label, but makes each write wait until the count has passed.
    labels = cast(minimum(labels, size), dtype);
  } else {
    measure_as(found[2], size);
  }

  Tensors results;
  Dim start = 0;
  for (const Tensor& array : in.operands) {
    const Dim stop = start + array.numel();
    const Tensor own = parts.size() == 1 ? labels : index_select(labels, IndexRange(start, stop));
    results.push_back(array.rank() == 1 ? own : reshape(own, array.shape()));
    start = stop;
  }
  results.push_back(Operand(first_slices(found[1], size)).to_tensor(dtype));
  return results;
}

const OpDef& relabel_op = define(
    OpDef("Relabel",
          "Labels the ids in `arrays` 0, 1, 2... in order of first appearance, through the arrays "
          "in turn. Gives the labels for each array, and the old id of each label.")
        .operand("arrays", DTypes::kIntegers, OperandDef::Count::kVariadic)
        .finds_size("size")
        .takes_packed()
        .infer_list(infer_relabel)
        .decompose_list(relabel_by_factorizing));

[[noreturn]] void refuse_array(ErrorKind kind, std::string_view function, const Tensors& arrays,
                               size_t position, std::string_view problem) {
  fail(kind, with_origin(OriginScope::provenance().origin, function), ": arrays[", position, "] (",
       arrays[position].type(), ") ", problem);
}

void check_ids(std::string_view function, const Tensors& arrays) {
  if (arrays.empty()) {
    fail(ErrorKind::kValue, with_origin(OriginScope::provenance().origin, function),
         ": needs at least one array");
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i].defined()) fail(ErrorKind::kValue, function, ": arrays[", i, "] is undefined");
    if (!arrays[i].dtype().is_integer())
      refuse_array(ErrorKind::kType, function, arrays, i, "must hold integers");
    if (arrays[i].dtype() != arrays[0].dtype()) {
      refuse_array(ErrorKind::kType, function, arrays, i,
                   cat("must have the dtype of arrays[0], ", arrays[0].dtype()));
    }
  }
}

// What would stop a write to `array`, or null.
const char* obstacle_to_writing(const Tensor& array) {
  if (GraphScope::current() == nullptr) {
    return array.has_data() ? write_obstacle(array.held())
                            : "a graph's tensor while no graph is open";
  }
  const Value& value = *GraphScope::value_of(array);
  check_within_reach(value, "relabel_");
  if (std::ranges::any_of(roots_of(value), &Value::is_constant))
    return "a constant; make it a variable, or clone it";
  std::vector<const Value*> cleared;
  return value.repeats && Footprints().may_repeat(value, cleared)
             ? "a view that may show one element twice, such as a broadcast"
             : nullptr;
}

// Stands for `op` where errors and explanations say what the user wrote.
const OpDef& part_of_relabelling(const OpDef& op) { return (new OpDef(op))->called("relabel_"); }

Tensors record_as(const OpDef& op, const OpDef& source, const Tensors& operands) {
  if (GraphScope::current() == nullptr) return record(source, operands);
  Provenance provenance = OriginScope::provenance();
  provenance.source = &source;
  const OriginScope scope(std::move(provenance));
  return record(op, operands);
}

bool is_better_in_views(const Tensors& arrays) {
  if (GraphScope::current() != nullptr || arrays.size() == 1) return false;
  if (!std::ranges::all_of(arrays, &Tensor::has_data)) return false;
  const auto is_long = [](const Tensor& array) { return array.numel().value() >= kLongArray; };
  return arrays.size() > kFewArrays || std::ranges::any_of(arrays, is_long);
}

// Run at once, `Relabel` would copy each array's labels out of the one vector that holds them all.
// For long arrays or many, views of that vector cost less.
Tensors relabel_into_views(const OpDef& op, const Tensors& arrays) {
  Tensors parts;
  for (const Tensor& array : arrays) parts.push_back(flatten_(array));
  const Tensors joined = record(op, {concat(parts)});
  Tensors results;
  Dim start = 0;
  for (const Tensor& array : arrays) {
    results.push_back(reshape_(slice_(joined[0], start, start + array.numel()), array.shape()));
    start = start + array.numel();
  }
  results.push_back(joined[1]);
  return results;
}

}  // namespace

Tensor unique(const Operand& x) { return unique_values(x); }

Tensors unique(const Operand& x, const UniqueExtras& extras) {
  return apply_list_op(unique_op, {x},
                       {{"index", extras.return_index},
                        {"inverse", extras.return_inverse},
                        {"counts", extras.return_counts}});
}

Tensor unique_values(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  return unique_to_size("unique_values", x, {}, size, fill_value).front();
}

Tensors unique_counts(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  return unique_to_size("unique_counts", x, {.return_counts = true}, size, fill_value);
}

Tensors unique_inverse(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  return unique_to_size("unique_inverse", x, {.return_inverse = true}, size, fill_value);
}

Tensors unique_all(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  return unique_to_size("unique_all", x, {true, true, true}, size, fill_value);
}

static const Function& unique_values_function =
    expose_sized("unique_values", unique_values,
                 "The distinct elements of `x`, in ascending order. Each NaN is distinct.");
static const Function& unique_counts_function = expose_sized(
    "unique_counts", unique_counts, "`unique_values`, and how often each occurs (0 for padding).");
static const Function& unique_inverse_function =
    expose_sized("unique_inverse", unique_inverse,
                 "`unique_values`, and in the shape of `x`, which of them each element is.");
static const Function& unique_all_function = expose_sized(
    "unique_all", unique_all,
    "`unique_values`, their first positions in the flattened `x`, the inverse and the counts.");

Tensors relabel(const Tensors& arrays) {
  check_ids("relabel", arrays);
  if (arrays.size() <= kFewArrays || !is_better_in_views(arrays)) return record(relabel_op, arrays);
  Tensors results = relabel_into_views(relabel_op, arrays);
  for (size_t i = 0; i < arrays.size(); ++i) results[i] = clone(results[i]);
  return results;
}

// Every array is read before any is written, and an id gets one label wherever it stands, so arrays
// that share elements agree on what to write there.
Tensor relabel_(const Tensors& arrays) {
  static const OpDef& write = op_named("CopyInplace");
  static const OpDef& named_relabel = part_of_relabelling(relabel_op);
  static const OpDef& named_write = part_of_relabelling(write);
  check_ids("relabel_", arrays);
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (const char* obstacle = obstacle_to_writing(arrays[i]))
      refuse_array(ErrorKind::kValue, "relabel_", arrays, i,
                   cat("cannot be written: it is ", obstacle));
  }
  const Tensors results = is_better_in_views(arrays) ? relabel_into_views(named_relabel, arrays)
                                                     : record_as(relabel_op, named_relabel, arrays);
  for (size_t i = 0; i < arrays.size(); ++i) record_as(write, named_write, {arrays[i], results[i]});
  return results.back();
}

static const Function& relabel_function = expose("relabel", relabel, relabel_op.doc(), {"arrays"});
static const Function& relabel_inplace_function =
    expose("relabel_", relabel_,
           "Overwrites each of `arrays` with its labels from `relabel`, and gives the old id of "
           "each label. If one cannot be written, none is.",
           {"arrays"});

}  // namespace plait::ops
