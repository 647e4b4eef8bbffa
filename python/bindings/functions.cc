// Calls any builder function from its description.
#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/ops/function.h"
#include "plait/ops/ops.h"
#include "python/bindings/arrays.h"
#include "python/bindings/origin.h"
#include "python/bindings/signatures.h"

namespace plait::python {
namespace {

using ops::Argument;
using ops::ArgumentKind;
using ops::Function;
using ops::Parameter;

constinit Imported float_class("plait._symbolic", "Float");
constinit Imported record_list("plait._symbolic", "record_list");
constinit Imported numpy_scalar("numpy", "generic");

// An operand whose dtype may still depend on the others.
struct Converted {
  enum class Kind : uint8_t {
    kSettled,
    kFloats,       // Python floats, in a list or given at run time, held as `float64`.
    kHugeInteger,  // Beyond 64 bits, so only a float can hold it.
  };

  Operand operand;
  Kind kind = Kind::kSettled;
  // Data that the caller cannot change later, which a graph takes as a constant.
  bool is_literal = false;
};

Converted convert_integer(nb::handle object, std::string_view what) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return {value};
  const uint64_t large = PyLong_AsUnsignedLongLong(object.ptr());
  if (PyErr_Occurred() == nullptr) return {large};
  PyErr_Clear();
  const double huge = PyLong_AsDouble(object.ptr());
  if (PyErr_Occurred() == nullptr) return {huge, Converted::Kind::kHugeInteger};
  PyErr_Clear();
  fail(ErrorKind::kValue, what, " is an integer too large for any dtype");
}

Converted convert_operand(nb::handle object, Access access, std::string_view what) {
  if (const Tensor* tensor = if_operand(object)) return {*tensor};
  if (is_literal(object)) {
    if (PyBool_Check(object.ptr())) return {object.is(Py_True)};
    if (PyLong_Check(object.ptr())) return convert_integer(object, what);
    if (PyFloat_Check(object.ptr())) return {PyFloat_AsDouble(object.ptr())};
    const nb::object recorded = GraphScope::current() ? (*record_list)(object) : nb::none();
    if (!recorded.is_none()) {
      return {nb::cast<const TensorHandle&>(recorded[0]).tensor,
              nb::cast<bool>(recorded[1]) ? Converted::Kind::kFloats : Converted::Kind::kSettled};
    }
    bool floats = false;
    Tensor data = from_literal_exactly(object, what, &floats);
    return {std::move(data), floats ? Converted::Kind::kFloats : Converted::Kind::kSettled, true};
  }
  if (const std::optional<Dim> dim = if_dim(object)) return {*dim};
  if (float_class.holds(object)) {
    return {nb::cast<const TensorHandle&>(object.attr("_tensor")).tensor, Converted::Kind::kFloats};
  }
  std::optional<Tensor> array = if_array(object, access, what);
  if (!array) fail_type(what, "a tensor, an array or a number", object);
  return {*std::move(array), Converted::Kind::kSettled, numpy_scalar.holds(object)};
}

// The arguments of one call, converted.
class Arguments {
 public:
  Arguments(const Function& function, const std::vector<nb::handle>& given) : function_(function) {
    for (size_t position = 0; position < given.size(); ++position) add(position, given[position]);
  }

  // Gives Python floats the dtype of the floats that they meet, as the builders do for a number.
  std::vector<Argument> settle() && {
    std::optional<DType> met;
    for (const auto& [position, converted] : operands_) {
      const Tensor* tensor = converted.operand.if_tensor();
      if (converted.kind != Converted::Kind::kSettled || tensor == nullptr) continue;
      if (tensor->dtype().is_float()) met = met ? promote(*met, tensor->dtype()) : tensor->dtype();
    }
    for (const auto& [position, converted] : operands_) {
      Operand operand = settled(position, converted, met);
      if (auto* list = std::get_if<std::vector<Tensor>>(&arguments_[position])) {
        list->push_back(operand.to_tensor());
      } else {
        arguments_[position] = std::move(operand);
      }
    }
    return std::move(arguments_);
  }

 private:
  bool is_inplace() const { return function_.name.ends_with('_'); }
  // What a twin aliases or writes, which comes first but in `where_`.
  size_t target() const { return function_.parameters.front().name == "condition" ? 1 : 0; }
  bool compares() const {
    constexpr std::string_view kComparisons[] = {"equal",      "not_equal", "less",
                                                 "less_equal", "greater",   "greater_equal"};
    return std::ranges::count(kComparisons, function_.name) > 0;
  }
  std::string describe(size_t position) const {
    return function_.name + ": " + function_.parameters[position].name;
  }

  void add(size_t position, nb::handle object) {
    const Parameter& parameter = function_.parameters[position];
    if (!object.is_valid() || (object.is_none() && is_empty_list(parameter.default_value))) {
      arguments_.push_back(*parameter.default_value);
    } else if (object.is_none() && parameter.accepts_none) {
      arguments_.emplace_back();
    } else {
      arguments_.push_back(convert_argument(position, object));
    }
  }

  static bool is_empty_list(const std::optional<Argument>& value) {
    if (!value) return false;
    const auto* ints = std::get_if<Ints>(&*value);
    const auto* bounds = std::get_if<Bounds>(&*value);
    return (ints != nullptr && ints->empty()) || (bounds != nullptr && bounds->empty());
  }

  // `[]` holds floats, but not for a parameter that cannot take those.
  std::optional<DType> dtype_of_empty(size_t position, nb::handle object) const {
    if (!(PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) || nb::len(object) != 0)
      return std::nullopt;
    const std::string& name = function_.parameters[position].name;
    if (name == "mask") return DType::kBool;
    constexpr std::string_view kIntegers[] = {"indices", "indptr", "lengths", "repeats", "sorter"};
    constexpr std::string_view kOnIds[] = {"bincount", "one_hot", "onehot"};
    if (std::ranges::count(kIntegers, name) > 0 ||
        (position == 0 && std::ranges::count(kOnIds, function_.name) > 0))
      return DType::kInt32;
    return std::nullopt;
  }

  // Operands are set aside for `settle`.
  Argument convert_argument(size_t position, nb::handle object) {
    const std::string what = describe(position);
    const Access access = is_inplace() && position == target() ? Access::kShare : Access::kRead;
    switch (function_.parameters[position].kind) {
      case ArgumentKind::kOperand:
        if (const std::optional<DType> dtype = dtype_of_empty(position, object)) {
          operands_.emplace_back(position, Converted{from_literal(object, dtype, what),
                                                     Converted::Kind::kSettled, true});
        } else {
          operands_.emplace_back(position, convert_operand(object, access, what));
        }
        break;
      case ArgumentKind::kTensors:
        if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) {
          fail_type(what, "a list of tensors", object);
        }
        for (size_t index = 0; nb::handle item : object) {
          Converted converted = convert_operand(item, access, entry_of(what, index++));
          if (PyFloat_CheckExact(item.ptr())) {
            converted = {from_literal(item, DType::kFloat64, what), Converted::Kind::kFloats, true};
          }
          operands_.emplace_back(position, std::move(converted));
        }
        return std::vector<Tensor>();
      case ArgumentKind::kBool:
        return Argument(std::in_place_type<bool>, to_bool(object, what));
      case ArgumentKind::kInt:
        return Argument(std::in_place_type<int64_t>, to_integer(object, what));
      case ArgumentKind::kFloat:
        return Argument(std::in_place_type<double>, to_float(object, what));
      case ArgumentKind::kDType:
        dtype_ = to_dtype(object, what);
        return *dtype_;
      case ArgumentKind::kInts: {
        Ints ints;
        for (const nb::object& item : one_or_several(object))
          ints.push_back(to_integer(item, what));
        return ints;
      }
      case ArgumentKind::kShape:
        return to_shape(object, what);
      case ArgumentKind::kBounds: {
        Bounds bounds;
        for (const nb::object& item : one_or_several(object)) {
          bounds.push_back(item.is_none() ? std::nullopt : std::optional(to_dim(item, what)));
        }
        return bounds;
      }
      case ArgumentKind::kSplits:
        return is_several(object) ? Splits(to_shape(object, what))
                                  : Splits(to_integer(object, what));
      case ArgumentKind::kString:
        return to_text(object, what);
      case ArgumentKind::kFloats: {
        Floats floats;
        for (const nb::object& item : one_or_several(object))
          floats.push_back(to_float(item, what));
        return floats;
      }
      case ArgumentKind::kNone:
        break;
    }
    return {};
  }

  Operand settled(size_t position, const Converted& converted, std::optional<DType> met) const {
    if (converted.kind == Converted::Kind::kHugeInteger && !met &&
        !(dtype_ && dtype_->is_float())) {
      // Every integer of 64 bits compares with it as with an infinity.
      if (compares()) return std::copysign(HUGE_VAL, converted.operand.if_scalar()->as<double>());
      fail(ErrorKind::kValue, describe(position), " is an integer that does not fit in 64 bits");
    }
    if (converted.operand.if_tensor() == nullptr) return converted.operand;
    Tensor tensor = *converted.operand.if_tensor();
    // The function itself casts to a dtype that it is given, or to that of integers that it fills.
    const bool fills = is_inplace() || function_.parameters[position].name == "value";
    const bool casts = dtype_ || (fills && position != operands_.front().first && !met);
    if (converted.kind == Converted::Kind::kFloats && !casts) {
      const DType dtype = met.value_or(DType::kFloat32);
      tensor = tensor.has_data() ? convert(tensor, dtype) : Operand(tensor).to_tensor(dtype);
    }
    return converted.is_literal && GraphScope::current() != nullptr ? constant(tensor) : tensor;
  }

  const Function& function_;
  std::vector<Argument> arguments_;
  std::vector<std::pair<size_t, Converted>> operands_;
  std::optional<DType> dtype_;
};

nb::object call(const Function& function, const nb::tuple& positional, const nb::dict& keywords) {
  const bool recording = GraphScope::current() != nullptr;
  std::optional<OriginScope> origin;
  if (recording) origin.emplace(callers_line());
  const std::vector<Argument> arguments =
      Arguments(function, match(function.name, function.parameters, positional, keywords)).settle();
  std::vector<Tensor> results;
  try {
    // While recording, the GIL is what guards the graph.
    std::optional<ReleasedGil> released;
    if (!recording) released.emplace();
    results = function.call(arguments);
  } catch (const Error& error) {
    // What many builders share, such as the conversion of a number, cannot name its caller.
    if (std::string_view(error.what()).find(": ") != std::string_view::npos) throw;
    fail(error.kind(), with_origin(OriginScope::provenance().origin, function.name), ": ",
         error.what());
  }
  return function.returns_list ? nb::list(to_tuple(results)) : to_python(results.at(0));
}

struct DefaultToPython {
  nb::object operator()(std::monostate /*unused*/) const { return nb::none(); }
  nb::object operator()(const Operand& operand) const {
    PLAIT_CHECK(operand.if_scalar() != nullptr);
    return to_python(*operand.if_scalar());
  }
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(int64_t value) const { return to_python(value); }
  nb::object operator()(double value) const { return nb::float_(value); }
  nb::object operator()(DType dtype) const { return to_python(dtype); }
  nb::object operator()(const Ints& ints) const {
    if (ints.empty()) return nb::none();
    return ints.size() == 1 ? to_python(ints[0]) : to_tuple(ints);
  }
  nb::object operator()(const std::string& text) const { return to_python(text); }
  nb::object operator()(const Floats& floats) const {
    PLAIT_CHECK(floats.size() == 1);
    return nb::float_(floats[0]);
  }
  nb::object operator()(const Shape& shape) const { return to_tuple(shape); }
  nb::object operator()(const std::vector<Tensor>& tensors) const { return to_tuple(tensors); }
  nb::object operator()(const Splits& splits) const {
    return splits.parts ? (*this)(*splits.parts) : (*this)(splits.sizes);
  }
  nb::object operator()(const Bounds& bounds) const {
    PLAIT_CHECK(bounds.empty());
    return nb::none();
  }
};

// (name, kind, whether it takes None), and then the default if there is one.
nb::object describe_parameter(const Parameter& parameter) {
  constexpr const char* kKinds[] = {"none",   "operand", "tensors", "bool",  "int",
                                    "float",  "dtype",   "ints",    "shape", "bounds",
                                    "splits", "string",  "floats"};
  static_assert(std::size(kKinds) == std::variant_size_v<Argument>);
  const nb::object name = to_python(parameter.name);
  const char* kind = kKinds[static_cast<size_t>(parameter.kind)];
  if (!parameter.default_value) return nb::make_tuple(name, kind, parameter.accepts_none);
  const nb::object value = std::visit(DefaultToPython(), *parameter.default_value);
  return nb::make_tuple(name, kind, parameter.accepts_none || value.is_none(), value);
}

}  // namespace

Operand read_operand(nb::handle object, std::string_view what) {
  const auto [operand, kind, is_literal] = convert_operand(object, Access::kRead, what);
  if (operand.if_tensor() == nullptr) return operand;
  Tensor tensor = *operand.if_tensor();
  if (kind == Converted::Kind::kFloats) {
    tensor =
        tensor.has_data() ? convert(tensor, DType::kFloat32) : operand.to_tensor(DType::kFloat32);
  }
  return is_literal && GraphScope::current() != nullptr ? constant(tensor) : tensor;
}

void bind_functions(nb::module_& module) {
  nb::class_<Function>(module, "Function")
      .def_prop_ro("name", [](const Function& self) { return to_python(self.name); })
      .def_prop_ro("doc", [](const Function& self) { return to_python(self.doc); })
      .def_prop_ro("same_as", [](const Function& self) { return to_python(self.same_as); })
      .def_prop_ro("other_keywords",
                   [](const Function& self) {
                     nb::dict keywords;
                     for (const Parameter& parameter : self.parameters) {
                       for (const std::string& other : parameter.other_names) {
                         keywords[to_python(other)] = to_python(parameter.name);
                       }
                     }
                     return keywords;
                   })
      .def_ro("returns_list", &Function::returns_list)
      .def_prop_ro("parameters",
                   [](const Function& self) {
                     nb::list parameters;
                     for (const Parameter& parameter : self.parameters) {
                       parameters.append(describe_parameter(parameter));
                     }
                     return parameters;
                   })
      .def("call", call);
  module.def("all_functions", [] {
    nb::list functions;
    for (const Function* function : ops::all_functions()) {
      functions.append(nb::cast(function, nb::rv_policy::reference));
    }
    return functions;
  });
  module.def(
      "output",
      [](nb::handle object, nb::handle name) {
        std::string text = name.is_none() ? "" : to_text(name, "output: name");
        const OriginScope origin(callers_line());
        output(read_operand(object, "output: tensor").to_tensor(), std::move(text));
      },
      nb::arg().none(), nb::arg().none());
}

}  // namespace plait::python
