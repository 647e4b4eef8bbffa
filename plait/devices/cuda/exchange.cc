#include "plait/devices/cuda/exchange.h"

#include "plait/core/error.h"

namespace plait::cuda {

int64_t Exchange::receiving_stream() {
  context_.require_working();
  std::call_once(made_, [&] {
    event_ = context_.make_event();
    stream_ = context_.make_stream();
  });
  return reinterpret_cast<int64_t>(stream_);
}

void Exchange::receive(uint64_t address, size_t bytes) {
  if (bytes == 0) return;
  receiving_stream();
  const Context::Current current(context_);
  // A kernel that touched any other memory would spoil the context, for the other library too.
  for (const uint64_t byte : {address, address + bytes - 1}) {
    int ordinal = -1;
    const CUresult result =
        driver().cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, byte);
    if (result != CUDA_ERROR_INVALID_VALUE)
      context_.check(result, "look at another library's memory");
    if (ordinal != context_.adapter().ordinal)
      fail(ErrorKind::kValue, "an array is said to lie on GPU ", context_.adapter().ordinal,
           ", but does not");
  }
  context_.check(driver().cuEventRecord(event_, stream_), "follow another library's stream");
  ++received_;
}

void Exchange::lend(int64_t stream) {
  // DLPack's numbers for the two default streams are the driver's handles for them.
  constexpr int64_t kNoStream = -1;
  if (stream == kNoStream || received_ == 0) return;
  const Context::Current current(context_);
  // Plait's own work has ended by now, but a tensor may be handed on before its producer's has.
  const CUresult state = driver().cuEventQuery(event_);
  context_.check(state == CUDA_ERROR_NOT_READY
                     ? driver().cuStreamWaitEvent(reinterpret_cast<CUstream>(stream), event_, 0)
                     : state,
                 "have another library's stream wait");
}

void Exchange::catch_up(CUstream stream, uint64_t& seen) {
  const uint64_t received = received_;
  if (received == seen) return;
  context_.check(driver().cuStreamWaitEvent(stream, event_, 0), "follow another library's stream");
  seen = received;
}

}  // namespace plait::cuda
