// The C interface between Plait and a device plugin. docs/plugins.md explains it.
//
// A plugin exports one function, `plait_device_plugin`. Every struct starts with its own size and
// only ever grows at its end, so either side may be the newer: read no field that lies past
// `struct_size`. A function that can fail returns a `PlaitStatus`, after calling `set_error`. No
// exception crosses this interface, and every function may be called from any thread.
#ifndef PLAIT_DEVICES_PLUGIN_H_
#define PLAIT_DEVICES_PLUGIN_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// One buffer of a launch.
typedef struct PlaitBufferView {
  void* buffer;     // For host memory, an address.
  uint64_t offset;  // In bytes.
  // Nonzero for a variable: the same number means the same contents, so a packed copy can be kept.
  uint64_t version;
} PlaitBufferView;

typedef struct PlaitLaunch {
  size_t struct_size;
  void* stream;  // Null is the device's default.
  // The region's inputs, then its outputs: row-major, and aligned to their element size.
  const PlaitBufferView* buffers;
  size_t buffer_count;
  const int64_t* sizes;  // Those that the kernel was prepared for.
  size_t size_count;
  PlaitBufferView workspace;  // Of the size that `prepare` asked for, aligned to 64 bytes.
  // Four words that start as zeros: raised, the node's position in the region, index, extent.
  int64_t* fault;
} PlaitLaunch;

#ifdef __cplusplus
}
#endif

#endif  // PLAIT_DEVICES_PLUGIN_H_
