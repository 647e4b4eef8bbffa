#include "tests/devices/stand_in/host_build.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "tests/devices/stand_in/machine.h"
#include "tests/devices/stand_in/prelude.h"

namespace stand_in {
namespace {

constexpr size_t kNowhere = std::string::npos;

// The text within the next brackets from `position` on, which moves past them.
std::string bracketed(const std::string& text, size_t& position) {
  const size_t first = position = text.find('(', position) + 1;
  for (int depth = 1; depth > 0; ++position)
    depth += text.at(position) == '(' ? 1 : text[position] == ')' ? -1 : 0;
  return text.substr(first, position - 1 - first);
}

// From `"name %1, %0;" : "=r"(a) : "r"(b)` to `ptx("name", b, a)`, on as many lines.
std::string call_for(const std::string& statement) {
  size_t position = statement.find('"', 1);
  const std::string text = statement.substr(1, position - 1);
  std::vector<std::string> operands;
  while (statement.find('(', position) != kNowhere)
    operands.push_back(bracketed(statement, position));
  std::string call = "ptx(\"" + text.substr(0, text.find(' ')) + '"';
  for (size_t at = text.find('%'); at != kNowhere; at = text.find('%', at + 1))
    call += ", " + operands.at(std::stoul(text.substr(at + 1)));
  return call + std::string(std::ranges::count(statement, '\n'), '\n') + ')';
}

std::string without_ptx(std::string source) {
  for (size_t start = 0; (start = source.find(" asm", start)) != kNowhere;) {
    size_t end = ++start;
    const std::string call = call_for(bracketed(source, end));
    source.replace(start, end - start, call);
  }
  return source;
}

std::string export_of(const std::string& source) {
  size_t position = source.rfind("__launch_bounds__");
  expect(position != kNowhere, "a kernel has no launch bounds");
  const std::string threads = bracketed(source, position);
  const std::string name = source.substr(position + 1, source.find('(', position) - position - 1);
  std::istringstream parameters(bracketed(source, position));
  std::string kinds, arguments;
  for (std::string parameter; std::getline(parameters, parameter, ',');) {
    const bool is_pointer = parameter.find('*') != kNowhere;
    arguments += std::string(kinds.empty() ? "" : ", ") + (is_pointer ? "(char*)" : "") + "words[" +
                 std::to_string(kinds.size()) + ']';
    kinds += is_pointer ? 'p' : 'i';
  }
  return "__attribute__((visibility(\"default\"))) Exported stand_in_" + name +
         " = {[](const unsigned long long* words) { " + name + '(' + arguments + "); }, \"" +
         kinds + "\", " + threads +
         ", &threadIdx.x, &blockIdx.x, __start_shared, __stop_shared};\n";
}

bool run(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  // In a group of its own, so that a test's Ctrl-C does not reach it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  int status = posix_spawn(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  while (status == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

std::string build_for_host(const std::string& source, const std::string& file) {
  std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
  expect(mkdtemp(folder.data()) != nullptr, "it cannot make a temporary folder");
  std::ofstream(folder + "/kernel.cc") << kPrelude << "#line 1 \"" << file << "\"\n"
                                       << without_ptx(source) << export_of(source);
  Dl_info self;
  dladdr(kPrelude.data(), &self);
  const bool built =
      run({setting("COMPILER"),
           "-std=c++17",
           setting("OPTIMIZE", "-O0"),
           "-w",
           "-pipe",
           "-fPIC",
           "-shared",
           "-nostdlib",
           "-nostdinc",
           "-fvisibility=hidden",
           "-fno-exceptions",
           "-fno-asynchronous-unwind-tables",
           "-fno-strict-aliasing",
           "-ffp-contract=off",
           "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift,bounds,alignment",
           "-fno-sanitize-recover",
           "-o",
           folder + "/kernel.so",
           folder + "/kernel.cc",
           self.dli_fname});
  expect(built, "a kernel does not build for the host: see " + folder);
  std::ostringstream bytes;
  bytes << std::ifstream(folder + "/kernel.so", std::ios::binary).rdbuf();
  std::filesystem::remove_all(folder);
  return std::move(bytes).str();
}

}  // namespace stand_in
