// Memory, and copies.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "tests/devices/stand_in/machine.h"

namespace stand_in {
namespace {

// No process has an address with this bit, so the host faults if it follows one.
constexpr uint64_t kOnDevice = uint64_t{1} << 60;
constexpr size_t kPage = 4096, kAlignment = 256;
// So much of new memory is spoilt. The rest is left alone, so that a vast block costs nothing.
constexpr size_t kSpoiltBytes = 1 << 20;

struct Block {
  size_t bytes;
  Gpu* gpu;  // Null if it is the host's, and pinned.
};

std::mutex mutex;
std::map<uint64_t, Block>& blocks = *new std::map<uint64_t, Block>;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// It ends where a page that faults begins.
uint64_t map_block(size_t bytes, Gpu* gpu) {
  expect(bytes > 0 && !is_capturing, "memory is allocated during a capture, or with no bytes");
  const size_t usable = round_up(bytes, kPage);
  void* pages =
      mmap(nullptr, usable + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  expect(pages != MAP_FAILED && mprotect(pages, usable, PROT_READ | PROT_WRITE) == 0,
         "the host is out of memory");
  std::byte* start = static_cast<std::byte*>(pages) + usable - round_up(bytes, kAlignment);
  std::memset(start, 0xCD, std::min(bytes, kSpoiltBytes));
  const uint64_t address = reinterpret_cast<uintptr_t>(start) | (gpu != nullptr ? kOnDevice : 0);
  const std::lock_guard lock(mutex);
  blocks[address] = {bytes, gpu};
  return address;
}

std::optional<Block> block_around(uint64_t address, size_t bytes) {
  const std::lock_guard lock(mutex);
  auto found = blocks.upper_bound(address);
  if (found == blocks.begin()) return std::nullopt;
  --found;
  return address + bytes <= found->first + found->second.bytes ? std::optional(found->second)
                                                               : std::nullopt;
}

// Both ends are looked up when it runs, so that memory which has been freed by then is noticed.
CUresult copy(uint64_t to, uint64_t from, size_t bytes, CUstream handle) {
  expect(to + bytes <= from || from + bytes <= to, "the two ends of a copy overlap");
  Stream& stream = stream_of(handle);
  stream.add([=, &gpu = stream.gpu] {
    std::memcpy(memory_at(gpu, to, bytes), memory_at(gpu, from, bytes), bytes);
  });
  return CUDA_SUCCESS;
}

uint64_t on_device(CUdeviceptr address) {
  expect((address & kOnDevice) != 0, "the host's memory is given for the device's");
  return address;
}

uint64_t on_host(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  expect((address & kOnDevice) == 0, "the device's memory is given for the host's");
  return address;
}

}  // namespace

std::byte* find_memory(const Gpu& gpu, uint64_t address, size_t bytes) {
  const std::optional<Block> block = block_around(address, bytes);
  if (!block || (block->gpu != nullptr && block->gpu != &gpu)) return nullptr;
  return reinterpret_cast<std::byte*>(address & ~kOnDevice);
}

std::byte* memory_at(const Gpu& gpu, uint64_t address, size_t bytes) {
  std::byte* memory = find_memory(gpu, address, bytes);
  expect(memory != nullptr, "the device is given memory that is neither its own nor pinned");
  return memory;
}

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  STAND_IN_ENTER();
  Gpu& gpu = current_gpu();
  if (bytes > gpu.bytes - gpu.used) return CUDA_ERROR_OUT_OF_MEMORY;
  gpu.used += bytes;
  *address = map_block(bytes, &gpu);
  return CUDA_SUCCESS;
}

// The driver may wait for the device here, but does not promise to.
CUresult cuMemFree(CUdeviceptr address) {
  STAND_IN_ENTER();
  const std::lock_guard lock(mutex);
  const auto found = blocks.find(address);
  expect(found != blocks.end() && found->second.gpu == &current_gpu() && !is_capturing,
         "memory is freed that is not the context's, or during a capture");
  const size_t bytes = blocks.extract(found).mapped().bytes;
  current_gpu().used -= bytes;
  munmap(reinterpret_cast<void*>((address & ~kOnDevice) / kPage * kPage),
         round_up(bytes, kPage) + kPage);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  STAND_IN_ENTER();
  *total = current_gpu().bytes;
  *free = *total - current_gpu().used;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  STAND_IN_ENTER();
  *pointer = reinterpret_cast<void*>(map_block(bytes, nullptr));
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute which, CUdeviceptr address) {
  STAND_IN_ENTER();
  expect(which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, "it does not know a pointer's attribute");
  const std::optional<Block> block = block_around(address, 1);
  if (!block) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(data) = block->gpu != nullptr ? block->gpu->ordinal : 0;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  STAND_IN_ENTER();
  return copy(on_device(to), on_host(from), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  STAND_IN_ENTER();
  return copy(on_host(to), on_device(from), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  STAND_IN_ENTER();
  return copy(on_device(to), on_device(from), bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream handle) {
  STAND_IN_ENTER();
  Stream& stream = stream_of(handle);
  stream.add(
      [=, &gpu = stream.gpu] { std::memset(memory_at(gpu, on_device(to), bytes), value, bytes); });
  return CUDA_SUCCESS;
}

}  // extern "C"

}  // namespace stand_in
