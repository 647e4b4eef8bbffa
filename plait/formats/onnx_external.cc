// Tensors that a model keeps in other files. A model is data, so it may name no file outside its
// own folder.
#include <algorithm>
#include <charconv>
#include <filesystem>
#include <system_error>

#include "plait/core/error.h"
#include "plait/formats/io.h"
#include "plait/formats/onnx_model.h"

namespace plait::onnx {
namespace {

namespace fs = std::filesystem;

using Entries = std::map<std::string, std::string>;

std::optional<int64_t> read_count(const Entries& entries, const std::string& key,
                                  std::string_view what) {
  const auto found = entries.find(key);
  if (found == entries.end()) return std::nullopt;
  const std::string& text = found->second;
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0) {
    fail(ErrorKind::kValue, what, ": expected a number of bytes as the ", key,
         " of its external data, got ", quote(text));
  }
  return count;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

fs::path resolve(const std::string& location, const std::string& model_path,
                 std::string_view what) {
  const auto fail_outside = [&] {
    fail(ErrorKind::kValue, what, " has its data in ", quote(location),
         ", which is outside the model's folder");
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos) {
    fail(ErrorKind::kValue, what, ": expected a file name for its external data, got ",
         quote(location));
  }
  if (relative.is_absolute() || *relative.begin() == "..") fail_outside();

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path, error).parent_path(), error);
  const fs::path file = error ? fs::path() : fs::canonical(folder / relative, error);
  if (error) {
    fail(ErrorKind::kFile, what, " has its data in ", quote(location),
         ", which cannot be opened: ", error.message());
  }
  // Download caches link a model and its data into one store, so the folder in which the model
  // really lies counts too.
  if (!lies_in(file, folder) && !lies_in(file, fs::canonical(model_path, error).parent_path())) {
    fail_outside();
  }
  // A pipe would make the import wait.
  if (!fs::is_regular_file(file, error)) {
    fail(ErrorKind::kFile, what, " has its data in ", quote(location), ", which is not a file");
  }
  return file;
}

}  // namespace

Tensor read_external(const Entries& entries, const TensorType& type, const std::string& model_path,
                     std::string_view what) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  if (model_path.empty()) {
    fail(ErrorKind::kValue, what, " has its data in ", quote(location),
         ", so the model must be loaded from its path");
  }
  const int64_t bytes = type.nbytes();
  const int64_t offset = read_count(entries, "offset", what).value_or(0);
  if (const int64_t length = read_count(entries, "length", what).value_or(bytes); length != bytes) {
    fail(ErrorKind::kValue, what, " is ", type, ": expected ", bytes, " bytes of data, got ",
         length);
  }

  const InputFile file(resolve(location, model_path, what));
  const auto size = static_cast<int64_t>(file.size());
  if (offset > size || bytes > size - offset) {
    fail(ErrorKind::kValue, what, " needs ", bytes, " bytes at offset ", offset, " of ",
         quote(location), ", which has only ", size);
  }
  Tensor result = Tensor::empty(type);
  file.read(offset, bytes, result.raw_data());
  return result;
}

}  // namespace plait::onnx
