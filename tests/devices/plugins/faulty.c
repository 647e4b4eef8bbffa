// Libraries that the loader must refuse, one for each macro.
#include "plait/devices/plugin.h"

#ifdef STRANGER

int something_else(void) { return 0; }

#else

const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
#ifdef STALLED
  host->set_error(PLAIT_ERROR_DEVICE, "the driver is not installed");
  return NULL;
#else
  static PlaitPlugin table;
  table.struct_size = offsetof(PlaitPlugin, open);
  table.abi_version = host->abi_version;
#ifdef NEWER
  table.abi_version += 1;
#endif
  return &table;
#endif
}

#endif
