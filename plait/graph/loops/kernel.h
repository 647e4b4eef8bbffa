// The loop IR: one structured language at two levels.
//
// The *portable* level is what fusion emits. The *scheduled* level adds tasks and vectors for one
// processor, or workgroups for a GPU. Registers are assigned once, and are visible to the rest of
// their block; only locals change. Addresses and loop bounds are `Dim`s over the kernel's sizes and
// loop variables, so that strides, ranges and dependences are questions of algebra.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/core/scalar.h"
#include "plait/core/shape.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait::loops {

// A matrix that the threads of a subgroup hold between them, of the extents in `Gpu::matrix`. It
// can be a constant or a local, be loaded and stored in rows that are `step` elements apart, and
// take part in a `kMulAdd` of one of each role. All threads of the subgroup must do so alike.
enum class Matrix : uint8_t { kNone, kLeft, kRight, kSum };

struct Register {
  bool defined() const { return id >= 0; }

  int id = -1;
  DType dtype;
  int lanes = 1;
  Matrix matrix = Matrix::kNone;
};

enum class Opcode : uint8_t {
  kConstant,    // result = constant, in every lane
  kIndex,       // result = index, as one int64
  kScalar,      // result = op(operands), lane by lane; all have the result's lanes
  kBind,        // variable = operands[0], one int64, for the rest of the block
  kLoad,        // result = buffer[index + lane]
  kStore,       // buffer[index + lane] = operands[0]
  kLocal,       // result names a new local, set to operands[0] each time this is reached
  kRead,        // result = the local operands[0]
  kAssign,      // the local operands[0] = operands[1]
  kAccumulate,  // the local operands[0] = op(itself, operands[1]); a loop may regroup these
  kFor,         // for (variable = begin; variable < end; variable += step) body
                // If it has an operand, a `bool` local, it also ends once that is false.
  kIf,          // if (operands[0]) body, on one bool
  kFault,       // if (operands[0]), records that index operands[1] is outside extent operands[2];
                // all three have one lane, and the kernel carries on
  kWithin,      // result = whether 0 <= index < end
  // buffer[index] = op(itself, operands[0]) in one step, with add, mul, max, min, and, or or xor.
  // Its result, if it has one, is the old element. With equal, it is an *exchange*: an integer
  // or a code becomes operands[0] if it is operands[1]. That has a result, and orders the accesses
  // round it.
  kAtomic,
  kWhile,   // while (the `bool` local operands[0]) body
  kCall,    // Runs functions[function]. The operands are its arguments, and then a local for each
            // result. If the stack is used up, it reports `site` and stops the launch.
  kReport,  // Hands `site` and the operands, which are 64 bits wide, to the host: see `Report`
  // Scheduled level only.
  kSplat,        // result = operands[0], which has one lane, in every lane
  kLaneIds,      // result = 0, 1, 2..., in an integer dtype
  kGather,       // result = buffer[operands[0]], with int64 lanes
  kScatter,      // buffer[operands[1]] = operands[0], with int64 lanes, in order of lane
  kReduceLanes,  // result = the lanes of operands[0] combined by op, in any fixed order
  kPrefetch,     // a hint that buffer[index], which may lie outside the buffer, is needed soon
  kInterleave,   // result = lane 0 of each operand, then lane 1 of each...
  kEveryNth,     // result = lanes begin, begin + step... of operands[0]; `begin` is static
  // In workgroups only. All of a workgroup's threads must reach the first two together.
  kBarrier,         // What any of them has stored before, all can load after.
  kReduceGroup,     // result = operands[0] of all of them, combined by op in a fixed order
  kReduceSubgroup,  // The same over those threads of the subgroup that reach it
  // Only `gpu::legalize` emits these.
  kLead,    // result = how many bytes into a 32-bit word the buffer starts, as one int64
  kReturn,  // The thread ends.
};

enum class Report : uint8_t {
  kAlways,
  kOnce,   // It may be skipped once the launch has made such a report.
  kFatal,  // The task ends here, and the launch as soon as it can.
};

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  Register result{};
  std::vector<Register> operands{};
  ScalarOp op = ScalarOp::kAdd;
  Scalar constant{};

  // Accesses. `index` counts elements. Where `mask` is defined, a lane for which it is false
  // touches no memory, may lie outside the buffer, and loads an unspecified value. An atomic and a
  // report may have a mask too.
  int buffer = -1;
  Dim index{};
  Register mask{};
  // Of a load or store of vectors with no mask: if set, the upper half of the lanes starts here.
  // The halves may overlap.
  std::optional<Dim> upper_half{};
  // Of a store at the scheduled level: a hint that it should go to memory, past the caches. Of a
  // prefetch: the element is needed only after a while, so should stay out of the nearest cache.
  bool streaming = false;
  // Of an atomic: no other thread touches the element meanwhile, so a load and a store will do.
  bool exclusive = false;
  // Of an exchange or a barrier: it need not order any access to an input or an output.
  bool relaxed = false;

  // `variable` is a `Dim::index`. Its name is unique among those in scope, the sizes included.
  Dim variable{};
  Dim begin{}, end{};
  int64_t step = 1;
  std::optional<Dim> typical{};  // About how many turns a loop takes, if its bounds come from data.
  bool parallel = false;  // The iterations are independent, so may run in any order or at once.
  bool in_words = false;  // Its author wants an error unless it becomes logic on whole words.
  // Of a loop at the scheduled level: it takes few of the turns, so its code should be small.
  bool compact = false;
  bool around_lanes = false;  // A loop within it is meant to take lanes, so it takes none itself.
  Block body{};

  int site = 0;  // Of a fault: the id of the node, within the region, that checks the index.
                 // Of a report or a call: a position among the sites of the last node's code.
  Report report = Report::kAlways;
  int function = -1;
};

// No element that a launch writes is also reached through another buffer. A buffer may span
// elements that are not the kernel's, as between those of a strided argument, so only what the
// kernel stores may be written. Each is aligned to its element size. A packed dtype, here or in a
// register, gives way to plain ones before a device sees the kernel: see codegen/packed.
struct Buffer {
  enum class Role : uint8_t {
    kInput,
    kOutput,
    kScratch,  // Private to a worker and uninitialised. The device takes it from the workspace.
    kShared,   // Scheduled level only. The same, but all of a launch's tasks see one.
    kPrivate,  // Small, of a static size and uninitialised. Each turn of a parallel loop, and each
               // call, has its own, and only one function or the body uses it. On a GPU, each
               // thread has.
    kGroup,    // Of a static size and uninitialised. The threads of a workgroup see one.
    // Only `gpu::legalize` adds these, which codegen/gpu/mailbox.h describes.
    kFault,
    kMailbox,
  };

  Role role;
  DType dtype;
  Dim elements;
  // If set, this is that buffer's memory in another dtype, from the start of its first word. Only
  // `gpu::legalize` makes views.
  int view_of = -1;
};

// A launch's faults go to four int64 words, which start as zeros. A fault sets the first to 1 and,
// if it was the one to do so, fills in the others.
struct FaultRecord {
  int64_t raised = 0;
  int64_t site = 0;
  int64_t index = 0;
  int64_t extent = 0;
};

// It sees the kernel's buffers and sizes, but no register or variable of its caller. Its results
// are what the locals `results`, which its outermost block makes, hold at the end. All have one
// lane.
struct Function {
  std::vector<Register> parameters{}, results{};
  Block body{};
};

// An output that is touched only by atomics with one `op`, whose results go unused. So a thread
// may have its own copy, which starts as the identity and is combined with the output at the end.
struct Merge {
  int buffer;
  ScalarOp op;
  Dim updates;  // About how many of those atomics a launch runs.
  // If this is 0, no two threads may share the output or a copy. Else it is one of the kernel's
  // last sizes, which the device sets to 1 if they do, or 0.
  Dim contended;
};

// Work that is a grid of equal cells, and gives the same bits however it is cut into tasks. So the
// device cuts it, to suit its threads: see `Kernel::grid`.
struct Grid {
  struct Axis {
    Dim cells;
    Dim parts;         // One of the kernel's last sizes, which the device sets.
    Dim most_in_part;  // Of cells. Scratch has room for no more.
    // The instructions that a task spends for each of its cells along this axis, however few it has
    // along the other, as in fetching or packing an operand.
    Dim overhead;
  };

  Dim copies = 1;  // There are this many such grids, each cut alike.
  std::array<Axis, 2> axes{};
  Dim cell_work = 1;
};

// On a GPU, a task is a workgroup, and each of its threads runs the kernel's body. Workgroups may
// run one after another, so none waits for another.
struct Workgroup {
  int threads = 1;
  Dim thread{};  // A variable below `threads`.
  // Variables, or 0 if unused: the thread's subgroup, how many of those the workgroup has, and the
  // thread's place in its own. They follow from neither `thread` nor any assumed width.
  Dim subgroup{}, subgroups{}, lane{};
  Dim tag{};  // Likewise: the number by which the host knows this launch's reports.
};

struct Kernel;

// One launch of a kernel of workgroups. It sees what those before it have stored.
struct Dispatch {
  std::shared_ptr<const Kernel> kernel;
  // For each of its buffers, a position among those of the whole launch, which the method's
  // temporaries follow. It is -1 for a private buffer or a workgroup's.
  std::vector<int> buffers;
  std::vector<Dim> sizes;  // Its own, in those of the whole launch. With no tasks it is skipped.
};

// One way for a GPU to do a kernel's work.
struct Method {
  std::string name;                // For people: "a workgroup for each row".
  std::vector<Dim> conditions{};   // It serves at sizes where each of these is above 0.
  std::vector<Dim> temporaries{};  // The bytes of each. They start uninitialised.
  std::vector<Dispatch> dispatches{};
};

struct Kernel {
  std::vector<Buffer> buffers;  // Inputs, then outputs, then the rest.
  int size_count = 0;           // A launch gives the values of `size_symbol(0)` and so on.
  int register_count = 0;
  Block body;
  std::vector<Function> functions;
  // It holds a stage or a loop that a user wrote. That may load what it stores, race, and never
  // end, so the kernel looks now and then whether to stop.
  bool handwritten = false;

  // At the scheduled level, `body` runs once for each value of the variable `task` in [0, tasks),
  // in any order or at once. `work` is about how many instructions one task takes.
  Dim task;
  Dim tasks = 1;
  Dim work = 1;
  // If this is a variable, `body` instead runs once for a span of tasks, from `task` up to
  // `span_end`. Every span repeats some work, so there should be one for each thread.
  Dim span_end;
  bool last_task_waits = false;  // It starts only when all the others have ended.
  bool uneven = false;           // The work of a task depends on data, so `work` is a guess.
  // If set, a shared buffer with an element for each size that only data tells. These come right
  // after the launch's own. A launch first runs task 0 with them at 0, which only fills the buffer.
  int measured = -1;
  std::vector<Merge> merges;
  // A template wrote it, so its inner loops are unrolled and take many neighbouring elements.
  bool tiled = false;
  // If set, `tasks` is the copies times the parts along each axis, and `work` is not used.
  std::optional<Grid> grid;

  // A kernel that is scheduled for a GPU has no body, but these. A launch takes the first that
  // serves, and the last has no conditions.
  std::vector<Method> methods;
  std::optional<Workgroup> workgroup;  // Of the kernel of a dispatch.
};

// Calls `visit` for every instruction, nested ones too, in order.
void walk(const Block& block, const std::function<void(const Instruction&)>& visit);
void walk(Block& block, const std::function<void(Instruction&)>& visit);
// The same for the body and then the functions.
void walk(const Kernel& kernel, const std::function<void(const Instruction&)>& visit);
void walk(Kernel& kernel, const std::function<void(Instruction&)>& visit);

constexpr bool has_body(Opcode opcode) {
  return opcode == Opcode::kFor || opcode == Opcode::kIf || opcode == Opcode::kWhile;
}

inline bool is_exchange(const Instruction& instruction) {
  return instruction.opcode == Opcode::kAtomic && instruction.op == ScalarOp::kEqual;
}

// The value that `op`, one of add, mul, max, min, and, or and xor, leaves any operand unchanged
// with.
Scalar identity_of(ScalarOp op, DType dtype);

// Shows everything that bears on the kernel's code, so equal texts mean equal kernels. Machine code
// is cached under this text, so every new field has to show in it.
std::string to_text(const Kernel& kernel);

// Fails a check unless every register, variable and buffer is in scope and of the right type.
void verify(const Kernel& kernel);

}  // namespace plait::loops
