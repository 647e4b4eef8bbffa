// Whatever a device cannot do to memory in one step becomes an exchange of the word around it.
#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/packed/packed.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;
using Role = loops::Buffer::Role;

constexpr DType kWord = DType::kUInt32;

Number as_code(Number value) {
  const DType dtype = value.reg.dtype;
  return dtype.is_bool() ? value.cast(dtype.code()) : value.bitcast(dtype.code());
}

Number from_code(Number code, DType dtype) {
  return dtype.is_bool() ? code.cast(dtype) : code.bitcast(dtype);
}

class Expander {
 public:
  Expander(const Features& features, bool aligned) : features_(features), aligned_(aligned) {}

  std::optional<Register> operator()(loops::BlockEmitter& out, Instruction& access) {
    if (!is_read(access) && !is_write(access)) return std::nullopt;
    out_ = &out;
    return under_mask(out, std::exchange(access.mask, {}), [&] {
      const bool is_matrix =
          (is_write(access) ? access.operands[0] : access.result).matrix != loops::Matrix::kNone;
      if (access.result.defined()) access.result = out.new_register_like(access.result);
      if (is_matrix) return out.emit(std::move(access));
      if (access.opcode == Opcode::kLoad) return load(access);
      if (access.opcode == Opcode::kStore) return store(access);
      const Register old = update(access);
      return access.result.defined() ? old : Register();
    });
  }

 private:
  // Where an element lies among the words of its buffer, which are at least as wide.
  struct Place {
    int words;
    Dim index;
    Number shift;
  };

  loops::Buffer buffer_of(const Instruction& access) const {
    return out_->kernel().buffers[access.buffer];
  }
  Number number(Register value) const { return {out_, value}; }

  bool is_reachable(const loops::Buffer& buffer) const {
    const int bytes = buffer.dtype.bytes();
    return !is_given(buffer) || bytes >= 4 ||
           (bytes == 1 ? features_.storage8 : features_.storage16);
  }

  Place place_of(const Instruction& access) {
    const int bytes = buffer_of(access).dtype.bytes();
    const int words =
        view_as(out_->kernel(), access.buffer, DType::integer(std::max(bytes, 4), false));
    if (bytes >= 4) return {words, access.index, {}};
    Dim byte = access.index * bytes;
    if (!aligned_) {
      const Register lead = out_->emit({.opcode = Opcode::kLead,
                                        .result = out_->new_register(DType::kInt64),
                                        .buffer = access.buffer});
      byte += bind_variable(*out_, cat("lead", lead.id), lead, 4);
    }
    return {words, byte / 4, number(out_->index(byte)).cast(kWord) << 3 & 24};
  }

  static Number extract(Number word, const Place& place, DType dtype) {
    if (dtype.bytes() < 4)
      word = apply(ScalarOp::kShiftRight, word, place.shift).cast(dtype.code());
    return from_code(word, dtype);
  }
  static Number shifted(Number code, const Place& place) {
    return apply(ScalarOp::kShiftLeft, code.cast(kWord), place.shift);
  }

  Register load(const Instruction& access) {
    if (is_reachable(buffer_of(access))) return out_->emit(access);
    const Place place = place_of(access);
    return extract(number(out_->load(place.words, place.index)), place, access.result.dtype).reg;
  }

  Register store(const Instruction& access) {
    if (is_reachable(buffer_of(access))) return out_->emit(access);
    const Place place = place_of(access);
    const Number code = as_code(number(access.operands[0]));
    store_bits(*out_, place.words, place.index, shifted(code.like(-1), place).reg,
               shifted(code, place).reg);
    return {};
  }

  Number updated(const Instruction& atomic, Number old) const {
    return number(updated_by(*out_, atomic, old.reg));
  }

  bool is_native(const Instruction& atomic) const {
    const DType dtype = atomic.operands[0].dtype;
    if (dtype.is_integer()) return dtype.bytes() >= 4 && atomic.op != ScalarOp::kMul;
    const bool adds = dtype == DType::kFloat32
                          ? features_.float_atomics
                          : dtype == DType::kFloat64 && features_.double_atomics;
    return adds && atomic.op == ScalarOp::kAdd && is_given(buffer_of(atomic));
  }

  // The element is right once all such sums have been made.
  Register add_by_halves(const Instruction& atomic) {
    const int halves = view_as(out_->kernel(), atomic.buffer, kWord);
    const Number term = number(atomic.operands[0]), low = term.cast(kWord);
    const Number old =
        number(out_->fetch_atomic(ScalarOp::kAdd, halves, 2 * atomic.index, low.reg));
    const Number high = (term >> 32).cast(kWord) + (old + low < old).cast(kWord);
    emit_if(*out_, (!equal(high, 0)).reg,
            [&] { out_->atomic(ScalarOp::kAdd, halves, 2 * atomic.index + 1, high.reg); });
    return {};
  }

  Register update(Instruction atomic) {
    const DType dtype = atomic.operands[0].dtype;
    const loops::Buffer buffer = buffer_of(atomic);
    if (atomic.exclusive || buffer.role == Role::kPrivate) {
      Instruction plain{.opcode = Opcode::kLoad,
                        .result = out_->new_register(buffer.dtype),
                        .buffer = atomic.buffer,
                        .index = atomic.index};
      const Number old = from_code(as_code(number(load(plain))), dtype);
      plain.opcode = Opcode::kStore;
      plain.result = {};
      plain.operands = {from_code(as_code(updated(atomic, old)), buffer.dtype).reg};
      store(plain);
      return old.reg;
    }
    if (dtype.bytes() == 8 && !features_.atomics64) {
      if (!dtype.is_integer() || atomic.op != ScalarOp::kAdd || atomic.result.defined())
        fail(ErrorKind::kUnsupported, "a kernel needs 64-bit atomics, which the device lacks");
      return add_by_halves(atomic);
    }
    if (is_native(atomic)) {
      if (is_given(buffer)) atomic.buffer = view_as(out_->kernel(), atomic.buffer, dtype);
      return out_->emit(std::move(atomic));
    }
    PLAIT_CHECK(is_given(buffer), "a workgroup's memory has only the atomics of wide integers");
    const Place place = place_of(atomic);
    const Register word = change_word(*out_, place.words, place.index, [&](Register old) {
      const Number before = extract(number(old), place, dtype);
      const Number after = as_code(updated(atomic, before));
      if (dtype.bytes() >= 4) return after.reg;
      return ((number(old) & !shifted(after.like(-1), place)) | shifted(after, place)).reg;
    });
    return extract(number(word), place, dtype).reg;
  }

  Features features_;
  bool aligned_;
  loops::BlockEmitter* out_ = nullptr;
};

}  // namespace

void expand_accesses(loops::Kernel& kernel, const Features& features, bool aligned) {
  loops::rewrite_instructions(kernel, Expander(features, aligned));
}

}  // namespace plait::codegen::gpu
