// What `Session.profile` gives.
#include "python/bindings/profile.h"

#include "plait/runtime/profile.h"
#include "python/bindings/signatures.h"

namespace plait::python {
namespace {

constinit Imported parse_json("json", "loads");

// Through JSON, so that it has the keys of the tool's `--json`.
nb::object to_dict(const Profile& profile) { return (*parse_json)(to_python(to_json(profile))); }

nb::object to_table(const Profile& profile) { return to_python(to_text(profile)); }

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile",
                      "Where the time of some runs went. It prints as a table, slowest step first.")
      .def_ro("runs", &Profile::runs)
      .def_prop_ro(
          "steps", [](const Profile& self) -> nb::object { return to_dict(self)["steps"]; },
          "A dict for each kernel and transfer, in the order of `Session.explain`: `label`,\n"
          "`kind`, `name`, `device`, `method`, `ops`, `origins`, `gflops`, `gb_per_second`, and\n"
          "over all the runs `calls`, `total_ms`, `operations` and `bytes`. What is unknown is\n"
          "None. Unless `operations_exact` and `bytes_exact`, those counts are upper bounds.")
      .def("to_dict", to_dict, "`runs`, their `total_ms`, and `steps`, as plain data.")
      .def(
          "save_trace",
          [](const Profile& self, nb::handle path) {
            const std::string file = to_path(path);
            without_gil([&] { save_trace(self, file); });
          },
          nb::arg("path").none(), "Writes the timeline as JSON, which ui.perfetto.dev opens.")
      .def("save_trace", mismatch("save_trace", {"path"}))
      .def("__repr__", to_table);
}

}  // namespace plait::python
