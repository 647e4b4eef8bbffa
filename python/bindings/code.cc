// `CodeBuilder` and `Code`, which the front end of `plait.lang` drives.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/lang/text.h"
#include "plait/lang/code_builder.h"
#include "python/bindings/lang.h"

namespace plait::python {
namespace {

using lang::Array;
using lang::CodeBuilder;
using lang::ScalarOp;
using Extents = std::vector<int64_t>;
using Values = std::vector<int>;

std::vector<std::string> to_texts(nb::handle items) {
  std::vector<std::string> texts;
  for (nb::handle item : items) texts.push_back(to_text(item, "a message's text"));
  return texts;
}

template <typename Item>
const Item& item_at(const std::vector<Item>& items, int position, std::string_view what) {
  if (position < 0 || position >= std::ssize(items)) {
    fail(ErrorKind::kValue, "the kernel has no ", what, " ", position);
  }
  return items[position];
}

void bind_scalar_op(nb::module_& module) {
  nb::enum_<ScalarOp> members(module, "ScalarOp");
  for (int number = 0; number <= static_cast<int>(ScalarOp::kMulAdd); ++number) {
    const auto op = static_cast<ScalarOp>(number);
    const bool is_keyword = op == ScalarOp::kAnd || op == ScalarOp::kOr || op == ScalarOp::kNot;
    members.value(cat(loops::name_of(op), is_keyword ? "_" : "").c_str(), op);
  }
}

void bind_code_class(nb::module_& module) {
  using Self = const CodeHandle&;
  nb::class_<CodeHandle>(module, "Code", "What a kernel node runs. `str` gives its text form.")
      .def_prop_ro("name", [](Self self) { return to_python(self.code->name); })
      .def_prop_ro("operands",
                   [](Self self) { return self.code->arrays_of(Array::Kind::kOperand); })
      .def_prop_ro("seed",
                   [](Self self) {
                     return self.code->seed < 0 ? std::nullopt : std::optional(self.code->seed);
                   })
      .def_prop_ro("has_results",
                   [](Self self) { return !self.code->arrays_of(Array::Kind::kResult).empty(); })
      .def(
          "__eq__", [](Self a, Self b) { return a.code == b.code; }, nb::is_operator())
      .def("__hash__", [](Self self) { return reinterpret_cast<intptr_t>(self.code.get()) / 8; })
      .def("__str__", [](Self self) { return to_python(lang::to_text(*self.code)); })
      .def("__repr__", [](Self self) { return to_python(cat("<Code ", self.code->name, ">")); });
}

// Each pair is a local, and the array that is to be accessed wherever it was.
CodeHandle finish(CodeBuilder& builder, const std::vector<std::pair<int, int>>& replacements) {
  if (replacements.empty()) return {builder.finish()};
  lang::Code code = *builder.finish();
  lang::walk(code.body, [&](lang::Instruction& instruction) {
    if (instruction.opcode == lang::Opcode::kDeclare) return;
    for (const auto& [local, replacement] : replacements) {
      if (instruction.array == local) instruction.array = replacement;
    }
  });
  return {lang::seal(std::move(code))};
}

void bind_builder(nb::module_& module) {
  using Self = CodeBuilder&;
  nb::class_<CodeBuilder>(module, "CodeBuilder", nb::is_weak_referenceable())
      .def(
          "__init__",
          [](CodeBuilder* self, nb::handle name, bool strict) {
            new (self) CodeBuilder(to_text(name, "a kernel's name"), strict);
          },
          nb::arg("name"), nb::arg("strict") = false)
      .def("set_origin",
           [](Self self, nb::handle origin) { self.set_origin(to_text(origin, "an origin")); })
      .def(
          "add_operand",
          [](Self self, nb::handle name, DType dtype, const Extents& extents,
             const Extents& first_index, bool unchecked) {
            return self.add_array({.kind = Array::Kind::kOperand,
                                   .name = to_text(name, "a name"),
                                   .dtype = dtype,
                                   .extents = extents,
                                   .first_index = first_index,
                                   .unchecked = unchecked});
          },
          nb::arg("name"), nb::arg("dtype"), nb::arg("extents"),
          nb::arg("first_index") = nb::tuple(), nb::arg("unchecked") = false)
      .def(
          "add_result",
          [](Self self, nb::handle name, DType dtype, const Extents& extents) {
            return self.add_array({.kind = Array::Kind::kResult,
                                   .name = to_text(name, "a name"),
                                   .dtype = dtype,
                                   .extents = extents});
          },
          nb::arg("name"), nb::arg("dtype"), nb::arg("extents"))
      .def("declare",
           [](Self self, DType dtype, const Extents& extents, nb::handle name) {
             return self.declare(dtype, extents, to_text(name, "a name"));
           })
      .def("declare_outside",
           [](Self self, int blocks, DType dtype, const Extents& extents, nb::handle name) {
             return self.declare_outside(blocks, dtype, extents, to_text(name, "a name"));
           })
      .def("dtype_of",
           [](Self self, int value) {
             return to_python(item_at(self.code().values, value, "value"));
           })
      .def("constant", [](Self self, nb::handle number,
                          DType dtype) { return self.constant(to_scalar(number, dtype), dtype); })
      .def("extent", &CodeBuilder::extent)
      .def("apply", &CodeBuilder::apply)
      .def("cast", &CodeBuilder::cast)
      .def("bitcast", &CodeBuilder::bitcast)
      .def("floor_divide", &CodeBuilder::floor_divide)
      .def("floor_modulo", &CodeBuilder::floor_modulo)
      .def("random", &CodeBuilder::random)
      .def("load", &CodeBuilder::load)
      .def("store", &CodeBuilder::store)
      .def("atomic", &CodeBuilder::atomic)
      .def("exchange", &CodeBuilder::exchange)
      .def("begin_for", &CodeBuilder::begin_for, nb::arg("bounds"), nb::arg("parallel"),
           nb::arg("in_words") = false)
      .def("begin_loop", &CodeBuilder::begin_loop)
      .def("begin_if", &CodeBuilder::begin_if)
      .def("begin_else", &CodeBuilder::begin_else)
      .def("end", &CodeBuilder::end)
      .def("emit_break", &CodeBuilder::emit_break)
      .def("emit_continue", &CodeBuilder::emit_continue)
      .def("begin_function",
           [](Self self, nb::handle name, const std::vector<DType>& parameters,
              std::vector<DType> results) {
             return self.begin_function(to_text(name, "a name"), parameters, std::move(results));
           })
      .def("parameters",
           [](Self self, int function) {
             return item_at(self.code().functions, function, "function").parameters;
           })
      .def("call", &CodeBuilder::call)
      .def("emit_return", &CodeBuilder::emit_return)
      .def("print",
           [](Self self, nb::handle texts, const Values& values, nb::handle formats) {
             self.print(to_texts(texts), values, to_texts(formats));
           })
      .def("fail",
           [](Self self, nb::handle texts, const Values& values, nb::handle formats) {
             self.fail(to_texts(texts), values, to_texts(formats));
           })
      .def("finish", finish);
}

}  // namespace

Scalar to_scalar(nb::handle number, DType dtype) {
  PyObject* raw = number.ptr();
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (!PyLong_Check(raw)) fail_type("a kernel's scalar", "an int or a float", number);
  if (dtype.is_bool()) return PyObject_IsTrue(raw) == 1;
  if (dtype.is_integer()) return uint64_t{PyLong_AsUnsignedLongLongMask(raw)};
  int overflow = 0;
  const int64_t exact = PyLong_AsLongLongAndOverflow(raw, &overflow);
  return overflow == 0 ? Scalar(exact) : Scalar(to_float(number, "a kernel's scalar"));
}

void bind_code(nb::module_& module) {
  bind_scalar_op(module);
  bind_code_class(module);
  bind_builder(module);
}

}  // namespace plait::python
