// Sparse layouts, their stand-ins within a kernel, and the kernels by which Python reaches them.
#include "plait/lang/levels/levels.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "plait/graph/reserved.h"
#include "plait/lang/levels/stand_ins.h"
#include "plait/lang/levels/transfers.h"
#include "python/bindings/arrays.h"
#include "python/bindings/lang.h"

namespace plait::python {
namespace {

namespace levels = lang::levels;
using lang::CodeBuilder;
using lang::Level;
using levels::StandIns;
using Extents = std::vector<int64_t>;
using Values = std::vector<int>;

struct StoreHandle {
  levels::StorePtr store;
};

StoreHandle handle_of(const levels::Store& store) { return {store.node->tree->share(store)}; }

nb::tuple to_python(const levels::Transfer& transfer) {
  std::vector<StoreHandle> stores;
  for (const levels::Store* store : transfer.stores) stores.push_back(handle_of(*store));
  return nb::make_tuple(CodeHandle{transfer.code}, stores);
}

nb::list stretches(const StoreHandle& self) {
  nb::list found;
  const Tensor data = on_host(self.store->tensor());
  for (const auto& [offset, bytes] : stretches_of(data))
    found.append(nb::make_tuple(offset, nb::bytes(bytes.data(), bytes.size())));
  return found;
}

void restore(const StoreHandle& self, const std::vector<std::pair<uint64_t, nb::bytes>>& given) {
  std::vector<Stretch> stretches;
  for (const auto& [offset, bytes] : given)
    stretches.push_back({offset, {bytes.c_str(), bytes.size()}});
  self.store->tensor().assign(from_stretches(self.store->type(), stretches));
}

void bind_store(nb::module_& module) {
  using Self = const StoreHandle&;
  nb::enum_<levels::Task>(module, "Task")
      .value("read_all", levels::Task::kReadAll)
      .value("write_all", levels::Task::kWriteAll)
      .value("fill", levels::Task::kFill)
      .value("read", levels::Task::kRead)
      .value("write", levels::Task::kWrite);
  nb::class_<StoreHandle>(module, "Store", "One of the tensors of a sparse layout.")
      .def_prop_ro("key", [](Self self) { return reinterpret_cast<uintptr_t>(self.store.get()); })
      .def_prop_ro("name", [](Self self) { return python::to_python(self.store->name()); })
      .def_prop_ro("is_scratch",
                   [](Self self) { return self.store->kind == levels::Store::Kind::kVisits; })
      .def("tensor", [](Self self) { return python::to_python(self.store->tensor()); })
      .def("stretches", stretches)
      .def("restore", restore)
      .def("transfer",
           [](Self self, const Extents& entry, levels::Task task) {
             return to_python(*transfer(task, {*self.store, entry}));
           })
      .def("copying", [](Self self, const Extents& entry, Self source, const Extents& from) {
        return to_python(*levels::copying({*self.store, entry}, {*source.store, from}));
      });
}

void bind_level(nb::module_& module) {
  using Self = const Level&;
  nb::class_<Level>(module, "Level")
      .def_static("root", [](nb::handle device) { return Level::root(to_text(device, "device")); })
      .def("dense", [](Self self, const Extents& extents,
                       const Extents& axes) { return self.dense(extents, axes); })
      .def("bitmasked", [](Self self, const Extents& extents,
                           const Extents& axes) { return self.bitmasked(extents, axes); })
      .def("pointer", [](Self self, const Extents& extents, const Extents& axes,
                         int64_t capacity) { return self.pointer(extents, axes, capacity); })
      .def("dynamic", [](Self self, const Extents& extents,
                         const Extents& axes) { return self.dynamic(extents.at(0), axes.at(0)); })
      .def("place",
           [](Self self, nb::handle name, DType dtype, const Extents& element,
              const Extents& offset) {
             return handle_of(self.place(to_text(name, "a name"), dtype, element, offset).store());
           })
      // What to give `pointer` for another such level.
      .def("capacity",
           [](Self self) {
             const int64_t capacity = capacity_of(*self.node().pointer);
             return self.node().pointer->is_elastic ? 0 : capacity;
           })
      .def("stores",
           [](Self self) {
             std::vector<StoreHandle> all;
             for (const levels::Store& store : self.node().tree->stores)
               all.push_back(handle_of(store));
             return all;
           })
      .def("tidy", [](Self self) { levels::tidy(*self.node().tree); })
      .def("deactivation", [](Self self) { return to_python(*deactivation(self.node())); });
}

nb::tuple lower(const StandIns& self, const CodeHandle& code) {
  const levels::Lowered lowered = self.lower(code.code);
  std::vector<StoreHandle> stores;
  for (const levels::StorePtr& store : lowered.stores) stores.push_back({store});
  std::vector<Level> deactivated;
  for (const levels::Node* node : lowered.deactivated) deactivated.emplace_back(*node);
  return nb::make_tuple(CodeHandle{lowered.code, lowered.seed}, lowered.operands, stores,
                        deactivated, lowered.is_repeatable);
}

void bind_stand_ins(nb::module_& module) {
  using Self = StandIns&;
  nb::class_<StandIns>(module, "StandIns")
      .def(nb::init<>())
      .def("field",
           [](Self self, CodeBuilder& builder, const StoreHandle& field, nb::handle name) {
             return self.field(builder, *field.store, to_text(name, "a name"));
           })
      .def("is_active",
           [](Self self, CodeBuilder& builder, const Level& level, const Values& cell) {
             return self.is_active(builder, level.node(), cell);
           })
      .def("activate", [](Self self, CodeBuilder& builder, const Level& level,
                          const Values& cell) { self.activate(builder, level.node(), cell); })
      .def("deactivate", [](Self self, CodeBuilder& builder, const Level& level,
                            const Values& cell) { self.deactivate(builder, level.node(), cell); })
      .def("length", [](Self self, CodeBuilder& builder, const Level& level,
                        const Values& list) { return self.length(builder, level.node(), list); })
      .def("append", [](Self self, CodeBuilder& builder, const Level& level,
                        const Values& list) { return self.append(builder, level.node(), list); })
      .def("no_activate", [](Self self, const Level& level) { self.no_activate(level.node()); })
      .def("bounds", [](Self self, CodeBuilder& builder,
                        const Level& level) { return self.bounds(builder, level.node()); })
      .def("lower", lower);
}

}  // namespace

void bind_levels(nb::module_& module) {
  bind_store(module);
  bind_level(module);
  bind_stand_ins(module);
  // The same elements, of a tensor that is all of its storage.
  module.def("read_only", [](const TensorHandle& data) {
    const std::shared_ptr<Storage>& storage = data.tensor.storage();
    return python::to_python(
        Tensor::from_storage(Storage::borrow(storage->data(), storage->bytes(), storage,
                                             /*writable=*/false, storage->device()),
                             data.tensor.type()));
  });
}

}  // namespace plait::python
