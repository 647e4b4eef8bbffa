// Runs saved graphs from C, and so from any language that can call it. docs/c.md explains it.
//
// A function that can fail returns `PLAIT_OK`, or else another of the statuses in plugin.h, and
// `plait_last_error` then has the message. No exception crosses this interface. Text is UTF-8.
#ifndef PLAIT_C_API_H_
#define PLAIT_C_API_H_

#include "plait/devices/plugin.h"

// NOLINTBEGIN(modernize-*, performance-enum-size): this is C.
#ifdef __cplusplus
extern "C" {
#endif

// The release that these headers are from. `plait_version` gives that of the library.
#define PLAIT_VERSION "0.1.0"

// A compiled graph and the values of its variables. Any thread may use it.
typedef struct PlaitSession PlaitSession;
// The arrays of a session's runs. It serves one thread at a time, and keeps its session alive.
typedef struct PlaitBinding PlaitBinding;

// Zeros are the defaults. It only ever grows at its end.
typedef struct PlaitOptions {
  size_t struct_size;          // sizeof(PlaitOptions)
  const char* const* devices;  // In order of preference. With none, it is "cpu".
  size_t device_count;
  const char* precision;  // "full" or "tf32".
  int32_t threads;        // 0 takes every CPU that the process may use.
} PlaitOptions;

// Elements in the host's memory, row-major and with no gaps.
typedef struct PlaitArray {
  void* data;
  size_t bytes;       // Exactly as many as the dtype and the shape take.
  const char* dtype;  // Such as "float32", "int64" or "bool".
  const int64_t* shape;
  size_t rank;
} PlaitArray;

enum { PLAIT_INPUTS = 0, PLAIT_OUTPUTS = 1, PLAIT_VARIABLES = 2 };

// An input, an output or a variable. What it points to lasts as long as the session.
typedef struct PlaitPort {
  const char* name;
  const char* dtype;
  const int64_t* shape;           // With -1 for an extent that may differ from run to run.
  const char* const* dimensions;  // Each extent as text: "384", "batch" or "2*n".
  size_t rank;
  int32_t written;  // The graph writes this input or variable.
} PlaitPort;

const char* plait_version(void);
// Of this thread's latest failure, until its next. Empty if there has been none.
const char* plait_last_error(void);

// Compiles a `.plait` file, the text form or an ONNX model. `options` may be null.
PlaitStatus plait_load(const char* path, const PlaitOptions* options, PlaitSession** session);
// Null is allowed.
void plait_session_free(PlaitSession* session);
// `kind` is one of the three above.
PlaitStatus plait_ports(const PlaitSession* session, int32_t kind, const PlaitPort** ports,
                        size_t* count);
// These copy. `array` has the variable's dtype and shape.
PlaitStatus plait_read_variable(const PlaitSession* session, const char* name,
                                const PlaitArray* array);
PlaitStatus plait_write_variable(PlaitSession* session, const char* name, const PlaitArray* array);

PlaitStatus plait_binding_create(PlaitSession* session, PlaitBinding** binding);
// Null is allowed.
void plait_binding_free(PlaitBinding* binding);
// These copy no element: each run uses `array->data`, until the name is bound again. An input is
// written only if its port says so. A null `array` undoes the binding.
PlaitStatus plait_bind_input(PlaitBinding* binding, const char* name, const PlaitArray* array);
PlaitStatus plait_bind_output(PlaitBinding* binding, const char* name, const PlaitArray* array);
// Returns once the outputs are there. One that is not bound gets memory of the binding's.
PlaitStatus plait_run(PlaitBinding* binding);
// Of the last run. What `array` then points to lasts until the binding runs again or is freed. If
// it is bound to this binding meanwhile, its data lasts as long as that.
PlaitStatus plait_get_output(const PlaitBinding* binding, const char* name, PlaitArray* array);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, performance-enum-size)

#endif  // PLAIT_C_API_H_
