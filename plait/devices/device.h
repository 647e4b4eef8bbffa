// The host's side of the plugin ABI: finds plugins, and wraps their tables in C++. A plugin's
// failures come back as `Error`s.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/core/processor.h"
#include "plait/devices/plugin.h"
#include "plait/graph/graph.h"
#include "plait/graph/loops/kernel.h"

namespace plait {

// Rough figures, by which nodes are placed. They are stated and never timed, so a graph is always
// split alike.
struct Costs {
  double operations_per_second = 1e11;
  double bytes_per_second = 2e10;
  double launch_seconds = 1e-6;
  // To or from the host, for a device with memory of its own.
  double transfer_bytes_per_second = 1e10;
  double transfer_seconds = 2e-5;
};

struct DeviceInfo {
  std::string description;  // For people: the processor, and the libraries in use.
  bool host_memory = true;  // Its buffers are ordinary pointers.
  // An oracle: it is given the graph as written, one node a kernel, with nothing optimised.
  bool literal = false;
  Processor processor{};
  Costs costs{};
  int64_t most_allocation_bytes = INT64_MAX;
  // A plugin sets this if the variant is only another name for that one.
  std::optional<std::string> same_as{};
  // The host sets this: where the device's buffers lie, as `Storage::device` names it. That is
  // "cpu" for host memory, and else the device's own name.
  std::string memory = "cpu";
};

// A device's answer when it is offered a region.
struct Claim {
  enum class Kind : uint8_t {
    kNone,       // A composite then expands and is offered again.
    kGenerated,  // It runs the region's loop IR. Counts only if each node has an element rule.
    kLibrary,    // It runs the region its own way. Fusion then offers it larger regions.
  };

  Kind kind = Kind::kNone;
  // It would rather have this node with its `channels_last` attribute set.
  bool channels_last = false;
  // An input whose buffer may also be given as the output's, once nothing else needs it; or -1.
  int reusable_input = -1;
  std::string reason{};  // Why not, or which library.
  std::string choice{};  // Where it could run the region in several ways: why this one.
  // Of a library: the device is given the region's loop IR too, for the sizes that it declines.
  bool backed = false;
};

// The device may use these only until `compile` returns. The constants' data may be kept.
struct KernelSource {
  const Graph* region;
  const loops::Kernel* loops;  // Null for a library claim that is not backed.
  Precision precision = Precision::kFull;
  bool backed = false;
};

enum class CopyDirection : uint8_t { kToDevice, kToHost, kWithinDevice };

// Where a view of host memory starts.
inline std::byte* address_of(const PlaitBufferView& view) {
  return static_cast<std::byte*>(view.buffer) + view.offset;
}

// A kernel made ready for some sizes and a thread count. Any number of threads may launch it at
// once, each with its own workspace.
class PreparedKernel {
 public:
  virtual ~PreparedKernel() = default;

  virtual size_t workspace_bytes() const = 0;
  virtual void launch(const PlaitLaunch& launch) const = 0;
  // For people: how it runs at its sizes, if there are several ways.
  virtual std::string method() const { return ""; }
};

// Serves every value of its region's sizes. It outlives what it prepares.
class CompiledKernel {
 public:
  virtual ~CompiledKernel() = default;

  // Thread-safe. Not called when the kernel has nothing to do, as `PlaitPlugin::launch` explains.
  virtual std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                                  int threads) const = 0;
};

// The same interface stands on both sides of the ABI: the host's `open_device` gives one that calls
// a plugin's table, and a built-in plugin implements one behind its table (see `export_device.h`).
// Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Claim claim(const Graph& region) const = 0;
  // Gives a kernel for each source. Many come at once so that they can compile in parallel.
  virtual std::vector<std::unique_ptr<CompiledKernel>> compile(
      std::span<const KernelSource> sources, int threads) const = 0;

  // Memory for arenas and workspaces, aligned to `kAlignment`. The defaults are for host memory.
  virtual std::shared_ptr<Storage> allocate(size_t bytes) const;
  // Follows what this thread has launched, and is done with host memory when it returns.
  virtual void copy(CopyDirection direction, const PlaitBufferView& to, const PlaitBufferView& from,
                    size_t bytes) const;
  virtual void fill(const PlaitBufferView& to, size_t bytes, std::byte value) const;
  // Starts what this thread has launched, without waiting for it.
  virtual void flush() const {}
  // Waits for everything that this thread has launched.
  virtual void synchronize() const {}

  // For sharing its memory with other libraries, as in `PlaitPlugin`. The defaults throw.
  virtual int64_t receiving_stream() const;
  virtual void receive(const PlaitBufferView& memory, size_t bytes) const;
  virtual void lend(const PlaitBufferView& memory, int64_t stream) const;
};

// `name` is a plugin's name, with an optional variant after a colon: "cpu", "reference:loops". The
// plugin is libplait_device_NAME.so, beside libplait.so or on PLAIT_PLUGIN_PATH. It is loaded on
// first use and stays for the life of the process. Throws `kDevice`, listing the devices there are.
const Device& open_device(const std::string& name);

// The folders that hold Python's packages, in whose wheels a device may find its libraries. The
// last is the one that this library lies in, if it came in a wheel itself.
std::vector<std::string> package_folders();
void set_package_folders(std::vector<std::string> folders);

struct DeviceStatus {
  std::string name;
  bool available;
  std::string detail;  // Its description, or why it cannot be used.
};

// Tries every plugin that can be found.
std::vector<DeviceStatus> devices();

}  // namespace plait
