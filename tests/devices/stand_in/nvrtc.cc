// Has the real NVRTC compile each program, for the GPU in hand and for sm_80 and sm_90, and then
// builds it for the host.
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tests/devices/stand_in/host_build.h"
#include "tests/devices/stand_in/image.h"
#include "tests/devices/stand_in/machine.h"

namespace stand_in {
namespace {

void* real_function(const char* name) {
  static void* const library = [] {
    const std::filesystem::path folder = setting("NVRTC_FOLDER");
    dlopen((folder / "libnvrtc-builtins.so.13.0").c_str(), RTLD_NOW);
    return dlopen((folder / "libnvrtc.so.13").c_str(), RTLD_NOW);
  }();
  expect(library != nullptr, "STAND_IN_NVRTC_FOLDER does not hold the real NVRTC");
  return dlsym(library, name);
}

#define REAL(name) reinterpret_cast<decltype(&::name)>(real_function(#name))

struct Program {
  std::string source, file, log{}, image{};
};

Program& program_of(nvrtcProgram handle) { return *reinterpret_cast<Program*>(handle); }

nvrtcResult compile_for_real(Program& program, std::vector<const char*> options) {
  nvrtcProgram real = nullptr;
  REAL(nvrtcCreateProgram)(&real, program.source.c_str(), program.file.c_str(), 0, nullptr,
                           nullptr);
  options.push_back("--ptxas-options=-v");
  const nvrtcResult result =
      REAL(nvrtcCompileProgram)(real, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  REAL(nvrtcGetProgramLogSize)(real, &size);
  program.log.resize(size);
  REAL(nvrtcGetProgramLog)(real, program.log.data());
  REAL(nvrtcDestroyProgram)(&real);
  if (const std::string report = setting("REPORT"); !report.empty()) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    std::ofstream(report, std::ios::app) << "kernel " << program.file << '\n'
                                         << program.log.c_str();
  }
  return result;
}

nvrtcResult give(const std::string& text, size_t* size) {
  *size = text.size();
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& text, char* bytes) {
  std::ranges::copy(text, bytes);
  return NVRTC_SUCCESS;
}

const std::string& image_of(nvrtcProgram handle, bool is_ptx) {
  const std::string& image = program_of(handle).image;
  expect(reinterpret_cast<const Image*>(image.data())->is_ptx == int{is_ptx},
         "a virtual architecture has no cubin");
  return image;
}

}  // namespace

extern "C" {

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* all) { return REAL(nvrtcGetSupportedArchs)(all); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int headers, const char* const* /*contents*/,
                               const char* const* /*names*/) {
  expect(headers == 0, "it takes no headers");
  *program = reinterpret_cast<nvrtcProgram>(new Program{source, name});
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete &program_of(*program);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count, const char* const* given) {
  note_call(__func__);
  Program& program = program_of(handle);
  std::vector<const char*> options(given, given + count);
  const auto option = std::ranges::find_if(
      options, [](std::string_view one) { return one.starts_with("--gpu-architecture="); });
  expect(option != options.end(), "no architecture is given");
  const std::string own = *option;
  for (const char* target : {own.c_str(), "--gpu-architecture=sm_80", "--gpu-architecture=sm_90"}) {
    *option = target;
    if (target != own.c_str() && target == own) continue;
    if (const nvrtcResult result = compile_for_real(program, options); result != NVRTC_SUCCESS)
      return result;
  }
  const std::string object =
      setting("IDLE") == "1" ? "" : build_for_host(program.source, program.file);
  const Image header{.architecture = std::stoi(own.substr(own.find('_') + 1)),
                     .is_ptx = own.find("compute_") != std::string::npos,
                     .bytes = object.size()};
  program.image = std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + object;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return give(program_of(program).log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return give(program_of(program).log, log);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return give(image_of(program, false), size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return give(image_of(program, false), cubin);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return give(image_of(program, true), size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  return give(image_of(program, true), ptx);
}

}  // extern "C"

}  // namespace stand_in
