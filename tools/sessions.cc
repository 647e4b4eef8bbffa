#include "tools/sessions.h"

#include <iostream>
#include <utility>

#include "plait/runtime/explanation.h"
#include "tools/inputs.h"

namespace plait::tool {

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings)
    std::cerr << "plait: warning: " << printable_text(warning) << '\n';
}

void quieten_kernels() {
  set_print_handler([](std::string_view /*text*/) {});
  set_warning_handler([](std::string_view message) {
    static bool warned = false;
    if (!std::exchange(warned, true)) warn({std::string(message)});
  });
}

Session open_session(const Ir& ir, const Options& options) {
  Session session(ir, options.devices, options.session);
  warn(session.warnings());
  return session;
}

bool asks_for_run(const Options& options) {
  return options.random || !options.inputs.empty() || !options.dims.empty();
}

Session open_sized_session(const Ir& ir, const Options& options) {
  quieten_kernels();
  Session session = open_session(ir, options);
  if (asks_for_run(options)) {
    Options filled = options;
    filled.random = true;
    session.run(gather_inputs(ir.main_graph(), filled));
  }
  return session;
}

}  // namespace plait::tool
