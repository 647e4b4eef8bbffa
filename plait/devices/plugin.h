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

// NOLINTBEGIN(modernize-*, performance-enum-size): this is C.
#ifdef __cplusplus
extern "C" {
#endif

// Changes only if something here changes its meaning. Growth does not change it.
#define PLAIT_ABI_VERSION 1

// Whether the struct that `pointer`, a `type*`, points to is long enough to have `field`.
#define PLAIT_HAS_FIELD(type, pointer, field) \
  ((pointer)->struct_size >= offsetof(type, field) + sizeof((pointer)->field))

typedef int32_t PlaitStatus;
enum {
  PLAIT_OK = 0,
  PLAIT_ERROR_VALUE = 1,
  PLAIT_ERROR_TYPE = 2,
  PLAIT_ERROR_INDEX = 3,
  PLAIT_ERROR_MEMORY = 4,
  PLAIT_ERROR_FILE = 5,
  PLAIT_ERROR_UNSUPPORTED = 6,
  PLAIT_ERROR_DEVICE = 7,  // Also what an unknown status counts as.
  PLAIT_ERROR_INTERNAL = 8,
  PLAIT_ERROR_ASSERTION = 9,
};

// The host's objects, which a plugin reads through `PlaitHost`.
typedef struct PlaitRegion PlaitRegion;  // Some nodes, cut out as a graph of their own.
typedef struct PlaitNode PlaitNode;
typedef struct PlaitValue PlaitValue;  // Two handles to one value are equal pointers.
typedef struct PlaitLoops PlaitLoops;  // A kernel in the loop IR.
typedef struct PlaitHold PlaitHold;    // Keeps a region alive.

// The plugin's objects, which the host never looks into.
typedef struct PlaitDevice PlaitDevice;
typedef struct PlaitKernel PlaitKernel;
typedef struct PlaitPrepared PlaitPrepared;
typedef struct PlaitAllocation PlaitAllocation;

// One buffer of a launch.
typedef struct PlaitBufferView {
  void* buffer;     // An address, in the host's memory or the device's. It may point into a buffer.
  uint64_t offset;  // In bytes.
  // Nonzero for a variable that the graph does not write: the same number means the same contents,
  // so a packed copy can be kept.
  uint64_t version;
} PlaitBufferView;

// How a kernel that a user wrote talks to the host while it runs. Any of its threads may use this.
typedef struct PlaitSignals {
  size_t struct_size;
  // The host sets these, and they are read atomically. With the first, the launch should end as
  // soon as it can. With the second, a report that is made once has been.
  int64_t stopped;
  int64_t warned;
  void (*report)(struct PlaitSignals* signals, int64_t site, const uint64_t* words, size_t count);
  // Lets the host decide to stop. The thread that launched should call it many times a second.
  void (*poll)(struct PlaitSignals* signals);
} PlaitSignals;

typedef struct PlaitLaunch {
  size_t struct_size;
  void* stream;  // Null is the calling thread's own.
  // The region's inputs, then its outputs: row-major, and aligned to their element size. An op
  // that overwrites its first operand, such as `Put`, is given the same memory as that input and as
  // its output, and so is a kernel that works in place. Otherwise no output overlaps an input.
  // But the buffer of a user's strided array spans its gaps, which must not be written.
  const PlaitBufferView* buffers;
  size_t buffer_count;
  const int64_t* sizes;  // Those that the kernel was prepared for.
  size_t size_count;
  PlaitBufferView workspace;  // Of the size that `prepare` asked for, aligned to 64 bytes.
  // Four words that start as zeros: raised, the node's position in the region, index, extent. They
  // and `signals` last until `synchronize` returns, and a device may leave them alone until then.
  int64_t* fault;
  PlaitSignals* signals;
} PlaitLaunch;

// A processor that runs workgroups. `Gpu`, in plait/core/processor.h, explains the fields.
typedef struct PlaitGpuInfo {
  size_t struct_size;
  int32_t most_threads, subgroup_threads;
  int64_t group_bytes, busy_threads;
  int32_t emulated, float64;
  int32_t matrix[3];
  int32_t matrix_bfloat16;
} PlaitGpuInfo;

// The host zeroes this, and the plugin fills it in.
typedef struct PlaitDeviceInfo {
  size_t struct_size;
  const char* description;  // For people. The host copies it at once.
  int32_t device_memory;    // Nonzero if its buffers are not host addresses.
  int32_t literal;          // Nonzero to be given the graph as written, one node a kernel.
  int32_t vector_bytes;     // With 0, generated kernels stay at the portable level.
  // For the tiles of products, convolutions and attention. With 0, the host assumes a small one.
  int32_t vector_registers;
  int64_t cache_bytes;
  const PlaitGpuInfo* gpu;  // If set, generated kernels are scheduled for workgroups.
  // If set, this variant is only another name for that one, and the two share their memory.
  const char* same_as;
  // Rough figures, by which nodes are placed. With 0, the host assumes those of a small CPU.
  double operations_per_second, bytes_per_second, launch_seconds;
  double transfer_bytes_per_second, transfer_seconds;  // To or from the host.
  int64_t most_allocation_bytes;                       // With 0, there is no limit.
} PlaitDeviceInfo;

enum {
  PLAIT_CLAIM_NONE = 0,       // A composite then expands and is offered again.
  PLAIT_CLAIM_GENERATED = 1,  // It runs the region's loop IR.
  PLAIT_CLAIM_LIBRARY = 2,    // It runs the region its own way, and is then offered larger ones.
};

// The host sets this to a refusal, and the plugin changes what it needs to.
typedef struct PlaitClaim {
  size_t struct_size;
  int32_t kind;
  int32_t channels_last;   // Nonzero if it would rather have that attribute of the node set.
  int32_t reusable_input;  // An input whose buffer may also be the output's, or -1.
  const char* reason;      // Why not, or which library. May be null. The host copies it at once.
  const char* choice;      // Where it had several ways: why this one. As `reason` otherwise.
  // Of a library claim: nonzero to be given the region's loop IR too, for the sizes that the
  // library declines. Every node must then have an element rule.
  int32_t backed;
} PlaitClaim;

enum {
  PLAIT_PRECISION_FULL = 0,
  PLAIT_PRECISION_TF32 = 1,  // Products may round `float32` operands to 11 significant bits.
};

// Valid until `compile` returns.
typedef struct PlaitKernelSource {
  size_t struct_size;
  const PlaitRegion* region;
  const PlaitLoops* loops;  // Null for a library claim that is not backed.
  int32_t precision;        // The least that the user allows.
  // Nonzero for a claim that is. Its region's constants of more than one element are then inputs.
  int32_t backed;
} PlaitKernelSource;

enum {
  PLAIT_COPY_TO_DEVICE = 0,
  PLAIT_COPY_TO_HOST = 1,
  PLAIT_COPY_WITHIN_DEVICE = 2,
};

// What a plugin offers. It lives as long as the process, and so does each device that it opens.
typedef struct PlaitPlugin {
  size_t struct_size;
  uint32_t abi_version;  // `PLAIT_ABI_VERSION`. These two fields are the same in every version.

  // `variant` is what follows the colon of the device's name, or "". Once it has succeeded for a
  // variant, it is not called for that one again.
  PlaitStatus (*open)(const char* variant, PlaitDevice** device);
  PlaitStatus (*describe)(PlaitDevice* device, PlaitDeviceInfo* info);
  PlaitStatus (*claim)(PlaitDevice* device, const PlaitRegion* region, PlaitClaim* claim);
  // Makes a kernel of each source, for all sizes, on up to `threads` threads. If it fails, it
  // releases those that it made.
  PlaitStatus (*compile)(PlaitDevice* device, const PlaitKernelSource* const* sources, size_t count,
                         int32_t threads, PlaitKernel** kernels);
  // Readies a kernel for the values of its region's named dimensions, and for a thread count.
  PlaitStatus (*prepare)(PlaitKernel* kernel, const int64_t* sizes, size_t size_count,
                         int32_t threads, PlaitPrepared** prepared, size_t* workspace_bytes);
  // Several threads may launch one kernel at once, each with its own workspace. Neither this nor
  // `prepare` is called when there is nothing to do: no element to compute or, for a write to part
  // of a tensor, none to write. A write into an empty tensor is launched, and must raise its fault.
  PlaitStatus (*launch)(PlaitPrepared* prepared, const PlaitLaunch* launch);
  void (*release_prepared)(PlaitPrepared* prepared);
  // Comes after the release of all that was prepared from it.
  void (*release_kernel)(PlaitKernel* kernel);

  // The rest may be null, but a device with memory of its own needs the next three.

  // `buffer` is aligned to 64 bytes and goes into launches. `allocation` goes to `free`.
  PlaitStatus (*allocate)(PlaitDevice* device, size_t bytes, void** buffer,
                          PlaitAllocation** allocation);
  void (*free)(PlaitDevice* device, PlaitAllocation* allocation);
  // Follows what was launched on `stream`, and is done with host memory when it returns. It need
  // wait only for what touches the same bytes.
  PlaitStatus (*copy)(PlaitDevice* device, void* stream, int32_t direction,
                      const PlaitBufferView* to, const PlaitBufferView* from, size_t bytes);
  // Waits for everything launched on `stream`.
  PlaitStatus (*synchronize)(PlaitDevice* device, void* stream);
  // Starts what was launched on `stream`, if the device holds launches back, and does not wait.
  PlaitStatus (*flush)(PlaitDevice* device, void* stream);
  // Sets each byte of the device's memory, in order with the launches on `stream`.
  PlaitStatus (*fill)(PlaitDevice* device, void* stream, const PlaitBufferView* to, size_t bytes,
                      uint8_t value);
  // For `explain`: how it runs at its sizes, or null. The host copies the text at once.
  const char* (*method)(PlaitPrepared* prepared);

  // A device whose memory other libraries use too has these three. They name streams as DLPack
  // does.

  // The stream that another library is to have wait for its work on memory that it hands over.
  PlaitStatus (*receiving_stream)(PlaitDevice* device, int64_t* stream);
  // Comes after that. Checks that the memory is the device's, and has every later launch and copy,
  // of any thread, follow what that stream waits for.
  PlaitStatus (*receive)(PlaitDevice* device, const PlaitBufferView* memory, size_t bytes);
  // Has another library's stream wait for the pending work on `memory`. That library's own work on
  // it may still be pending when it is freed.
  PlaitStatus (*lend)(PlaitDevice* device, const PlaitBufferView* memory, int64_t stream);
} PlaitPlugin;

// Is given bytes that last only until it returns, with a zero byte after them.
typedef void (*PlaitReader)(void* context, const char* bytes, size_t size);
// `worker` is below the call's `threads`, and no two tasks of one call run at once with the same.
typedef void (*PlaitTask)(void* context, int64_t task, int worker);

// What the host offers. It lives as long as the process. A function that fails has already called
// `set_error`, so a plugin can return its status as it is.
typedef struct PlaitHost {
  size_t struct_size;
  uint32_t abi_version;

  // Copies the message for the failure that this thread is about to return. Returns `status`. This
  // field and those above are the same in every version.
  PlaitStatus (*set_error)(PlaitStatus status, const char* message);

  // Runs tasks 0 to `count` - 1 on the process's one pool. A task must not wait for another.
  PlaitStatus (*parallel_for)(int32_t threads, int64_t count, PlaitTask task, void* context);
  // The disk cache, which all plugins share: a key must name the plugin, its build and its target.
  // `read` is called only if there is an entry.
  PlaitStatus (*cache_get)(const char* key, size_t key_size, PlaitReader read, void* context);
  PlaitStatus (*cache_put)(const char* key, size_t key_size, const char* bytes, size_t size);

  // A region, and its nodes, values and constants, last for the call that is given it, or from
  // `hold_region` until `release_region`.
  PlaitStatus (*hold_region)(const PlaitRegion* region, PlaitHold** hold);
  void (*release_region)(PlaitHold* hold);

  // Lists, each of which gives null for a position past its end. Nodes are in program order.
  const PlaitNode* (*region_node)(const PlaitRegion* region, size_t position);
  const PlaitValue* (*region_input)(const PlaitRegion* region, size_t position);
  const PlaitValue* (*region_output)(const PlaitRegion* region, size_t position);
  const PlaitValue* (*node_operand)(const PlaitNode* node, size_t position);
  const PlaitValue* (*node_result)(const PlaitNode* node, size_t position);

  const char* (*node_op)(const PlaitNode* node);  // Such as "MatMul".
  // An attribute that is a `bool`, an integer, a dimension or a list of them. Sets `count` to how
  // many there are, and writes the first `capacity`. `sizes` are as for `prepare`.
  PlaitStatus (*node_integers)(const PlaitNode* node, const char* name, const int64_t* sizes,
                               size_t size_count, int64_t* values, size_t capacity, size_t* count);
  PlaitStatus (*node_float)(const PlaitNode* node, const char* name, double* value);
  // An attribute that is a string, or a dtype, which gives its name.
  PlaitStatus (*node_string)(const PlaitNode* node, const char* name, PlaitReader read,
                             void* context);

  const char* (*value_dtype)(const PlaitValue* value);  // Such as "float32".
  size_t (*value_rank)(const PlaitValue* value);
  int32_t (*value_is_static)(const PlaitValue* value);  // Nonzero if no extent depends on `sizes`.
  // Writes an extent for each axis.
  PlaitStatus (*value_extents)(const PlaitValue* value, const int64_t* sizes, size_t size_count,
                               int64_t* extents);
  int32_t (*value_is_constant)(const PlaitValue* value);
  // A constant's elements, row-major in host memory. They are not among a launch's buffers.
  const void* (*value_data)(const PlaitValue* value);

  // The text forms. A region's leaves out constants of more than `max_elements` elements.
  PlaitStatus (*region_text)(const PlaitRegion* region, int64_t max_elements, PlaitReader read,
                             void* context);
  PlaitStatus (*loops_text)(const PlaitLoops* loops, PlaitReader read, void* context);
} PlaitHost;

// The one function that a plugin exports. If it cannot start, it calls `set_error` and gives null.
__attribute__((visibility("default"))) const PlaitPlugin* plait_device_plugin(
    const PlaitHost* host);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, performance-enum-size)

#endif  // PLAIT_DEVICES_PLUGIN_H_
