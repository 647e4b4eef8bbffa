// Everything that a program needs to build, save, load and run graphs.
#pragma once

#include "plait/core/error.h"                // IWYU pragma: export
#include "plait/devices/device.h"            // IWYU pragma: export
#include "plait/formats/file.h"              // IWYU pragma: export
#include "plait/formats/numpy.h"             // IWYU pragma: export
#include "plait/formats/onnx.h"              // IWYU pragma: export
#include "plait/formats/onnx_tensor.h"       // IWYU pragma: export
#include "plait/formats/safetensors.h"       // IWYU pragma: export
#include "plait/formats/tensor_files.h"      // IWYU pragma: export
#include "plait/graph/alias.h"               // IWYU pragma: export
#include "plait/graph/builder.h"             // IWYU pragma: export
#include "plait/graph/ir.h"                  // IWYU pragma: export
#include "plait/graph/op.h"                  // IWYU pragma: export
#include "plait/graph/text.h"                // IWYU pragma: export
#include "plait/lang/builder.h"              // IWYU pragma: export
#include "plait/ops/control.h"               // IWYU pragma: export
#include "plait/ops/ops.h"                   // IWYU pragma: export
#include "plait/runtime/drawing/drawing.h"   // IWYU pragma: export
#include "plait/runtime/profile.h"           // IWYU pragma: export
#include "plait/runtime/quantize_weights.h"  // IWYU pragma: export
#include "plait/runtime/session.h"           // IWYU pragma: export
#include "plait/sparse/sparse.h"             // IWYU pragma: export
