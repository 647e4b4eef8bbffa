// Counted, device-tagged bytes, owned or borrowed.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>

namespace plait {

// Of every allocation, and of every buffer within an arena.
inline constexpr size_t kAlignment = 64;

class Storage {
 public:
  // Uninitialised host memory. Large blocks ask for huge pages, and go back to a bounded pool when
  // dropped, because faulting in fresh pages costs more than most kernels. Throws `kMemory`.
  static std::shared_ptr<Storage> allocate(size_t bytes);
  // Host memory that reads as zeros. A large block takes no memory until it is written.
  static std::shared_ptr<Storage> zeros(size_t bytes);
  // Zeros of which most may never be written, and that are address space alone until they are.
  // Copies and files of a tensor that fills it are as sparing: see core/reservation.h.
  static std::shared_ptr<Storage> reserve(size_t bytes);
  // Memory that belongs to someone else. `owner`, if given, is held for as long as the storage.
  static std::shared_ptr<Storage> borrow(void* data, size_t bytes,
                                         std::shared_ptr<const void> owner = nullptr,
                                         bool writable = true, std::string device = "cpu");
  // Part of an open file, read-only. `offset` is a multiple of the page size. Null, with `errno`
  // set, if the system refuses.
  static std::shared_ptr<Storage> map(int descriptor, size_t offset, size_t bytes);
  // Some bytes of `whole`, which it keeps alive.
  static std::shared_ptr<Storage> part_of(std::shared_ptr<Storage> whole, size_t offset,
                                          size_t bytes);
  // Gives the system back what the pool and the heap hold unused.
  static void release_unused();

  Storage(void* data, size_t bytes) : data_(data), bytes_(bytes) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  // Of a device's memory, an address in that device's space, which the host must not dereference.
  std::byte* data() const { return static_cast<std::byte*>(data_); }
  size_t bytes() const { return bytes_; }
  bool writable() const { return writable_; }
  // Whether it is all of some memory that `reserve` gave, or a `DeviceReservation`.
  bool is_reserved() const { return reserved_; }
  // Whose memory this is. Host memory is "cpu", whichever device computed its contents.
  const std::string& device() const { return device_; }
  bool is_on_host() const { return on_host_; }
  // Whether the addresses of the two are of one space. Each `DeviceReservation` has its own.
  bool is_beside(const Storage& other) const {
    if (on_host_ || other.on_host_) return on_host_ == other.on_host_;
    return reserved_ || other.reserved_ ? this == &other : device_ == other.device_;
  }

  // Says that the contents will not be read for a while. Those of a mapped file then leave the
  // process's memory until they are.
  void release_pages() const;

  // Whether a view of this memory has been made.
  bool has_views() const { return has_views_.load(std::memory_order_relaxed); }
  void note_view() { has_views_.store(true, std::memory_order_relaxed); }

 protected:
  // For a `DeviceReservation`.
  Storage(void* data, size_t bytes, std::string device);

 private:
  void* data_;
  size_t bytes_;
  bool mapped_ = false;
  bool reserved_ = false;
  bool writable_ = true;
  bool on_host_ = true;
  std::atomic<bool> has_views_ = false;
  std::shared_ptr<const void> owner_;
  std::string device_ = "cpu";
};

}  // namespace plait
