// A whole plugin in plain C, which runs LeakyRelu on float32 and leaves the rest to other devices.
// It has only the functions that a plugin must have.
#include <stdlib.h>
#include <string.h>

#include "plait/devices/plugin.h"

enum { kMaxRank = 8, kTaskElements = 4096 };

static const PlaitHost* host;

struct PlaitDevice {
  int overheats;  // The variant "hot" fails at every launch.
};

struct PlaitKernel {
  const PlaitDevice* device;
  PlaitHold* hold;  // Keeps `x` alive.
  const PlaitValue* x;
  double slope;
};

struct PlaitPrepared {
  const PlaitKernel* kernel;
  int64_t elements;
  int32_t threads;
};

typedef struct Work {
  const PlaitPrepared* prepared;
  const float* x;
  float* y;
} Work;

static PlaitStatus out_of_memory(void) {
  return host->set_error(PLAIT_ERROR_MEMORY, "out of memory");
}

static PlaitStatus open_device(const char* variant, PlaitDevice** device) {
  static PlaitDevice plain = {0};
  static PlaitDevice hot = {1};
  if (strcmp(variant, "") != 0 && strcmp(variant, "hot") != 0) {
    return host->set_error(PLAIT_ERROR_DEVICE, "the only variant is hot");
  }
  *device = strcmp(variant, "") == 0 ? &plain : &hot;
  return PLAIT_OK;
}

static PlaitStatus describe(PlaitDevice* device, PlaitDeviceInfo* info) {
  info->description = device->overheats ? "a hot rectifier" : "a rectifier";
  return PLAIT_OK;
}

static PlaitStatus claim(PlaitDevice* device, const PlaitRegion* region, PlaitClaim* answer) {
  const PlaitNode* node = host->region_node(region, 0);
  (void)device;
  if (host->region_node(region, 1) != NULL || strcmp(host->node_op(node), "LeakyRelu") != 0) {
    answer->reason = "it runs only LeakyRelu";
    return PLAIT_OK;
  }
  const PlaitValue* x = host->node_operand(node, 0);
  if (strcmp(host->value_dtype(x), "float32") != 0 || host->value_rank(x) > kMaxRank) {
    answer->reason = "it takes only float32, of rank 8 at most";
    return PLAIT_OK;
  }
  answer->kind = PLAIT_CLAIM_LIBRARY;
  answer->reusable_input = host->value_is_constant(x) ? -1 : 0;
  return PLAIT_OK;
}

static void release_kernel(PlaitKernel* kernel) {
  host->release_region(kernel->hold);
  free(kernel);
}

static PlaitStatus compile_one(PlaitDevice* device, const PlaitRegion* region,
                               PlaitKernel** result) {
  const PlaitNode* node = host->region_node(region, 0);
  PlaitKernel* kernel = malloc(sizeof(*kernel));
  if (kernel == NULL) return out_of_memory();
  kernel->device = device;
  kernel->x = host->node_operand(node, 0);
  PlaitStatus status = host->node_float(node, "slope", &kernel->slope);
  if (status == PLAIT_OK) status = host->hold_region(region, &kernel->hold);
  if (status == PLAIT_OK) {
    *result = kernel;
  } else {
    free(kernel);
  }
  return status;
}

static PlaitStatus compile(PlaitDevice* device, const PlaitKernelSource* const* sources,
                           size_t count, int32_t threads, PlaitKernel** kernels) {
  (void)threads;
  for (size_t i = 0; i < count; ++i) {
    const PlaitStatus status = compile_one(device, sources[i]->region, &kernels[i]);
    if (status != PLAIT_OK) {
      while (i > 0) release_kernel(kernels[--i]);
      return status;
    }
  }
  return PLAIT_OK;
}

static PlaitStatus prepare(PlaitKernel* kernel, const int64_t* sizes, size_t size_count,
                           int32_t threads, PlaitPrepared** result, size_t* workspace_bytes) {
  int64_t extents[kMaxRank];
  const PlaitStatus status = host->value_extents(kernel->x, sizes, size_count, extents);
  if (status != PLAIT_OK) return status;
  PlaitPrepared* prepared = malloc(sizeof(*prepared));
  if (prepared == NULL) return out_of_memory();
  *prepared = (PlaitPrepared){kernel, 1, threads};
  for (size_t i = 0; i < host->value_rank(kernel->x); ++i) prepared->elements *= extents[i];
  *result = prepared;
  *workspace_bytes = 0;
  return PLAIT_OK;
}

static void release_prepared(PlaitPrepared* prepared) { free(prepared); }

static void run_task(void* context, int64_t task, int worker) {
  const Work* work = context;
  const float slope = (float)work->prepared->kernel->slope;
  const int64_t end = (task + 1) * kTaskElements;
  (void)worker;
  for (int64_t i = task * kTaskElements; i < end && i < work->prepared->elements; ++i) {
    work->y[i] = work->x[i] < 0 ? work->x[i] * slope : work->x[i];
  }
}

static void* address_of(const PlaitBufferView* view) { return (char*)view->buffer + view->offset; }

static PlaitStatus launch(PlaitPrepared* prepared, const PlaitLaunch* arguments) {
  const PlaitValue* x = prepared->kernel->x;
  if (prepared->kernel->device->overheats) {
    return host->set_error(PLAIT_ERROR_DEVICE, "the chip is too hot");
  }
  Work work = {
      prepared,
      host->value_is_constant(x) ? host->value_data(x) : address_of(&arguments->buffers[0]),
      address_of(&arguments->buffers[arguments->buffer_count - 1])};
  const int64_t tasks = (prepared->elements + kTaskElements - 1) / kTaskElements;
  return host->parallel_for(prepared->threads, tasks, run_task, &work);
}

const PlaitPlugin* plait_device_plugin(const PlaitHost* given) {
  static const PlaitPlugin table = {
      .struct_size = sizeof(PlaitPlugin),
      .abi_version = PLAIT_ABI_VERSION,
      .open = open_device,
      .describe = describe,
      .claim = claim,
      .compile = compile,
      .prepare = prepare,
      .launch = launch,
      .release_prepared = release_prepared,
      .release_kernel = release_kernel,
  };
  if (!PLAIT_HAS_FIELD(PlaitHost, given, value_data)) {
    given->set_error(PLAIT_ERROR_DEVICE, "it needs a newer release of Plait");
    return NULL;
  }
  host = given;
  return &table;
}
