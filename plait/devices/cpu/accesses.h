// A kernel's accesses in LLVM IR: plain, masked, strided, gathered, streamed and atomic.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>

#include <functional>
#include <vector>

#include "plait/devices/cpu/arithmetic.h"
#include "plait/devices/cpu/entry.h"
#include "plait/devices/cpu/indices.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

// The dtype that holds one of `dtype` in memory.
inline DType stored(DType dtype) { return dtype.is_bool() ? DType::kUInt8 : dtype; }

class Accesses {
 public:
  using Value = llvm::Value;

  Accesses(const loops::Kernel& kernel, const Target& target, llvm::IRBuilder<>& builder,
           Arithmetic& arithmetic, Indices& index);

  // These two come first and last. The arguments are the entry's.
  void locate_buffers(Value* views, Value* scratch, Value* shared);
  void finish();

  // A store of `source`, or a load if that is null. `data` gives the lanes. `mask` may be null, and
  // `indices` is for a gather or a scatter alone.
  Value* emit(const loops::Instruction& access, loops::Register data, Value* source, Value* mask,
              Value* indices);
  // Takes and gives registers of the operand's dtype, which is as wide as the buffer's.
  Value* atomic(const loops::Instruction& atomic, Value* operand, Value* mask);
  Value* exchange(const loops::Instruction& atomic, Value* expected, Value* value, Value* mask);
  void prefetch(const loops::Instruction& prefetch);

 private:
  struct Memory {
    Value* address;
    llvm::Type* element;
    llvm::Align alignment;
    llvm::MDNode* alias_tag;
  };

  Value* address_of(const Memory& memory, const Dim& index);
  Value* emit_contiguous(const loops::Instruction& access, loops::Register data, Value* address,
                         Value* source);
  void emit_streaming(const loops::Instruction& store, loops::Register data, Value* address,
                      Value* source, const std::function<void()>& plain);
  Value* regular_lane(Value* indices, int lane);
  Value* emit_strided(const Memory& memory, llvm::Type* type, Value* indices, Value* source,
                      int lanes);
  Value* transfer(const Memory& memory, llvm::Type* type, Value* address, Value* source);
  Value* divert(Value* address, Value* mask, int lanes);
  Value* emit_masked(const Memory& memory, llvm::Type* type, Value* address, Value* mask,
                     Value* source);
  Value* emit_gather(const Memory& memory, llvm::Type* type, Value* indices, Value* mask);
  Value* emulate_masked(const Memory& memory, Value* address, Value* mask, Value* source);
  static Value* tag(const Memory& memory, llvm::Instruction* access);

  const loops::Kernel& kernel_;
  llvm::IRBuilder<>& builder_;
  llvm::MDBuilder metadata_;
  Arithmetic& arithmetic_;
  Indices& index_;
  const int least_masked_bytes_;
  const bool gathers_;

  std::vector<Memory> buffers_;
  Value* spare_ = nullptr;
  bool streams_ = false;
};

}  // namespace plait::cpu
