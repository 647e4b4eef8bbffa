#include "plait/formats/file.h"

#include <algorithm>
#include <memory>
#include <string_view>

#include "plait/formats/content.h"
#include "plait/formats/encoding.h"
#include "plait/formats/io.h"
#include "plait/formats/onnx.h"
#include "plait/graph/statements.h"
#include "plait/graph/text.h"
#include "plait/graph/verifier.h"

namespace plait {
namespace {

bool has_origins(const Graph* graph) {
  const auto has_origin = [](const Provenance& provenance) { return !provenance.origin.empty(); };
  return std::ranges::any_of(graph->nodes(), has_origin) ||
         std::ranges::any_of(graph->outputs(), has_origin);
}

void write_text_file(const Ir& ir, OutputFile& file) {
  const bool origins = std::ranges::any_of(with_subgraphs(ir.main_graph()), has_origins);
  const std::string text = to_text(ir, {.origins = origins});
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
  try {
    verify_written_by_user(ir.main_graph());
  } catch (const Error& error) {
    fail(error.kind(), path, ": cannot save the graph: ", error.what());
  }
  OutputFile file(path);
  path.ends_with(".txt") ? write_text_file(ir, file) : write_plait_file(ir, file);
  file.commit();
}

Ir load(const std::string& path, const LoadOptions& options) {
  const InputFile file(path);
  const Content content = content_of(file);
  if (content == Content::kPlait) return read_plait_file(file, options.mmap);
  if (content == Content::kOnnx) return from_onnx(file);
  if (content != Content::kText)
    fail_content(file, "a .plait file, a graph in the text form or an ONNX model");
  return parse(file.read(0, file.size()), path);
}

}  // namespace plait
