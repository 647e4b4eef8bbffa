#include "plait/formats/file.h"

#include <algorithm>
#include <memory>
#include <string_view>

#include "plait/formats/content.h"
#include "plait/formats/encoding.h"
#include "plait/formats/io.h"
#include "plait/formats/onnx.h"
#include "plait/graph/text.h"

namespace plait {
namespace {

void write_text_file(const Ir& ir, OutputFile& file) {
  const bool has_origins = std::ranges::any_of(
      ir.main_graph().nodes(), [](const Node& node) { return !node.origin.empty(); });
  const std::string text = to_text(ir, {.origins = has_origins});
  // A graph beyond the parser's limits must fail now, while it still exists.
  parse(text);
  file.write(cat("plait ", kTextVersion, "\n"));
  file.write(text);
}

}  // namespace

void save(const Ir& ir, const std::string& path) {
  if (path.ends_with(".onnx")) {
    fail(ErrorKind::kUnsupported, path, ": Plait reads ONNX but writes only .plait and .plait.txt");
  }
  for (const Output& output : ir.main_graph().outputs()) {
    if (output.target != nullptr) {
      fail(ErrorKind::kValue, path, ": cannot save a graph with `update` statements, which exist ",
           "only between the compiler's passes");
    }
  }
  OutputFile file(path);
  path.ends_with(".txt") ? write_text_file(ir, file) : write_plait_file(ir, file);
  file.commit();
}

Ir load(const std::string& path, const LoadOptions& options) {
  const InputFile file(path);
  const Content content = content_of(file);
  if (content == Content::kPlait) return read_plait_file(file, options.mmap);
  if (content != Content::kText && content != Content::kOnnx) {
    fail_content(file, "a .plait file, a graph in the text form or an ONNX model");
  }
  const std::shared_ptr<Storage> whole = file.allocate(file.size());
  file.read(0, file.size(), whole->data());
  const std::string_view bytes(reinterpret_cast<const char*>(whole->data()), file.size());
  return content == Content::kText ? parse(bytes, path) : from_onnx(bytes, path);
}

}  // namespace plait
