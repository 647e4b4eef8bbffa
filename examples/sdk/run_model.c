// Runs the graph that make_model saves, through the C API.
#include <stdio.h>

#include "plait/c/api.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: run_model MODEL.plait\n");
    return 2;
  }
  float rows[2][2] = {{3, 1}, {1, 2}};
  const int64_t shape[] = {2, 2};
  const PlaitArray x = {rows, sizeof(rows), "float32", shape, 2};

  PlaitSession* session = NULL;
  PlaitBinding* binding = NULL;
  PlaitArray y;
  const int failed = plait_load(argv[1], NULL, &session) ||
                     plait_binding_create(session, &binding) ||
                     plait_bind_input(binding, "x", &x) || plait_run(binding) ||
                     plait_get_output(binding, "y", &y);
  if (failed) {
    fprintf(stderr, "%s\n", plait_last_error());
  } else {
    for (size_t i = 0; i < y.bytes / sizeof(float); ++i) printf("%g\n", ((float*)y.data)[i]);
  }
  plait_binding_free(binding);
  plait_session_free(session);
  return failed;
}
