#include "plait/devices/device.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <ranges>
#include <string_view>

#include "plait/devices/host.h"
#include "plait/devices/plugin_device.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "libplait_device_";
constexpr std::string_view kSuffix = ".so";
// Of the host memory from which a device that has no `fill` is filled.
constexpr size_t kFillBytes = 1 << 20;

// Found as the library loads, since the loader may know it by a relative path, or through a link.
const fs::path kLibraryFolder = [] {
  Dl_info info;
  if (dladdr(kPrefix.data(), &info) == 0 || info.dli_fname == nullptr) return fs::path();
  std::error_code ignored;
  return fs::canonical(info.dli_fname, ignored).parent_path();
}();

std::vector<fs::path> plugin_folders() {
  std::vector<fs::path> folders = {kLibraryFolder};
  if (const char* list = secure_getenv("PLAIT_PLUGIN_PATH")) {
    for (const auto& entry : std::views::split(std::string_view(list), ':')) {
      // An empty entry does not stand for the working directory, as it would in PATH.
      if (!entry.empty()) folders.emplace_back(entry.begin(), entry.end());
    }
  }
  return folders;
}

// Each plugin's file, from the first folder that has one. A device's name is only ever looked up
// here and never made into a path, so it cannot lead out of these folders.
std::map<std::string, fs::path> find_plugins() {
  std::map<std::string, fs::path> found;
  for (const fs::path& folder : plugin_folders()) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string file = entry->path().filename();
      if (!file.starts_with(kPrefix) || !file.ends_with(kSuffix)) continue;
      const std::string name =
          file.substr(kPrefix.size(), file.size() - kPrefix.size() - kSuffix.size());
      if (is_identifier(name)) found.emplace(name, entry->path());
    }
  }
  return found;
}

// A library stays loaded even if it is refused, since its initialisers have run.
const PlaitPlugin& load_plugin(const std::string& name) {
  const auto found = find_plugins();
  const auto file = found.find(name);
  if (file == found.end()) {
    const auto names = std::views::keys(found);
    const std::string others = join(names);
    fail(ErrorKind::kDevice, "there is no device ", quote(name),
         suggestion(name, {names.begin(), names.end()}), "; ",
         found.empty() ? cat("no plugin lies in ", kLibraryFolder, " or on PLAIT_PLUGIN_PATH")
                       : "the devices are " + others);
  }
  const std::string context = cat("device ", quote(name), ": ", file->second.string());
  void* library = dlopen(file->second.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::kDevice, context, " cannot be loaded: ", dlerror());
  const auto start =
      reinterpret_cast<decltype(&plait_device_plugin)>(dlsym(library, "plait_device_plugin"));
  if (start == nullptr) {
    fail(ErrorKind::kDevice, context, " is no plugin: it does not export plait_device_plugin");
  }
  const PlaitPlugin* plugin = start(&host_table());
  if (plugin == nullptr) throw_status(PLAIT_ERROR_DEVICE, context + " did not start");
  if (plugin->abi_version != PLAIT_ABI_VERSION) {
    fail(ErrorKind::kDevice, context, " is built for version ", plugin->abi_version,
         " of the plugin ABI, but this release has version ", PLAIT_ABI_VERSION);
  }
  return *plugin;
}

// Failures are not remembered, so a plugin that is installed later is found.
struct Registry {
  std::recursive_mutex mutex;  // A plugin may open another device as it starts.
  std::map<std::string, const PlaitPlugin*> plugins;
  std::map<std::string, const Device*> devices;  // One may have several names.
  std::vector<std::string> package_folders;
};

// Never destroyed: a session in a static variable may outlive any order of destruction.
Registry& registry() {
  static Registry& the_registry = *new Registry;
  return the_registry;
}

const Device& find_device(const std::string& name) {
  Registry& registry = plait::registry();
  const std::scoped_lock lock(registry.mutex);
  if (const auto open = registry.devices.find(name); open != registry.devices.end()) {
    return *open->second;
  }
  const size_t colon = name.find(':');
  const std::string plugin = name.substr(0, colon);
  const std::string variant = colon == std::string::npos ? "" : name.substr(colon + 1);
  if (name.ends_with(':') || variant.find('\0') != std::string::npos) {
    fail(ErrorKind::kDevice, "a device is named NAME or NAME:VARIANT, not ", quote(name));
  }
  if (!registry.plugins.contains(plugin)) registry.plugins.emplace(plugin, &load_plugin(plugin));
  auto device = open_plugin_device(*registry.plugins.at(plugin), name, variant);
  const std::optional<std::string> other = device->info().same_as;
  const Device*& entry = registry.devices[name] = device.release();
  if (!other) return *entry;
  // The entry stands meanwhile, so names that lead round in a ring end at one of them.
  try {
    entry = &find_device(other->empty() ? plugin : cat(plugin, ":", *other));
  } catch (...) {
    registry.devices.erase(name);
    throw;
  }
  return *entry;
}

[[noreturn]] void refuse_sharing() {
  fail(ErrorKind::kUnsupported, "the device shares no memory with other libraries");
}

}  // namespace

std::shared_ptr<Storage> Device::allocate(size_t bytes) const { return Storage::allocate(bytes); }

void Device::copy(CopyDirection /*direction*/, const PlaitBufferView& to,
                  const PlaitBufferView& from, size_t bytes) const {
  synchronize();
  if (bytes == 0) return;
  std::memmove(address_of(to), address_of(from), bytes);
}

void Device::fill(const PlaitBufferView& to, size_t bytes, std::byte value) const {
  if (bytes == 0) return;
  if (info().host_memory) {
    synchronize();
    std::memset(address_of(to), std::to_integer<int>(value), bytes);
    return;
  }
  std::vector<std::byte> piece(std::min(bytes, kFillBytes), value);
  for (size_t done = 0; done < bytes; done += piece.size()) {
    copy(CopyDirection::kToDevice, {.buffer = to.buffer, .offset = to.offset + done},
         {.buffer = piece.data()}, std::min(piece.size(), bytes - done));
  }
}

int64_t Device::receiving_stream() const { refuse_sharing(); }
void Device::receive(const PlaitBufferView& /*memory*/, size_t /*bytes*/) const {
  refuse_sharing();
}
void Device::lend(const PlaitBufferView& /*memory*/, int64_t /*stream*/) const { refuse_sharing(); }

const Device& open_device(const std::string& name) {
  try {
    return find_device(name);
  } catch (const Error& error) {
    // A plugin that cannot open a device knows nothing of the others.
    auto others = find_plugins();
    if (others.erase(name.substr(0, name.find(':'))) == 0 || others.empty()) throw;
    fail(error.kind(), error.what(), "; the other devices are ", join(std::views::keys(others)));
  }
}

std::vector<std::string> package_folders() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> folders = registry().package_folders;
  folders.push_back(kLibraryFolder.parent_path().parent_path());
  return folders;
}

void set_package_folders(std::vector<std::string> folders) {
  const std::scoped_lock lock(registry().mutex);
  registry().package_folders = std::move(folders);
}

std::vector<DeviceStatus> devices() {
  std::vector<DeviceStatus> result;
  for (const auto& [name, file] : find_plugins()) {
    try {
      result.push_back({name, true, find_device(name).info().description});
    } catch (const Error& error) {
      result.push_back({name, false, error.what()});
    }
  }
  return result;
}

}  // namespace plait
