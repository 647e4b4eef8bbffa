#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/graph/inference.h"
#include "plait/graph/lang/syntax.h"
#include "plait/graph/op.h"
#include "plait/graph/statements.h"
#include "plait/graph/text.h"
#include "plait/graph/text_lexer.h"
#include "plait/graph/text_literals.h"

namespace plait {
namespace text {
namespace {

struct Label {
  Token token;
  std::string name;  // Without quotes or a suffix.
  std::string key;   // Equal for two spellings of one label.
  bool is_number = false;

  // What a constant or a result is called.
  std::string hint() const { return is_number ? "" : name; }
};

struct Result {
  Label label;
  std::optional<TensorType> type;
};

// The subgraphs or the kernels of a text, which go by `@name` or `@name~2`.
template <typename T>
class Definitions {
 public:
  Definitions(Lexer& lexer, std::string_view what) : lexer_(lexer), what_(what) {}

  bool empty() const { return entries_.empty(); }

  // It has its name only once it is whole, so none can come to run itself.
  template <typename Read>
  void read_definition(Read read) {
    const Tag tag = read_label();
    if (const auto found = entries_.find(tag.key()); found != entries_.end()) {
      lexer_.fail(tag.token, ErrorKind::kValue, spelling(tag.key()), " is already defined on line ",
                  found->second.second);
    }
    entries_.emplace(tag.key(), std::pair<T, int64_t>(read(tag.name), tag.token.line));
  }

  T read_use() {
    const Tag tag = read_label();
    if (const auto found = entries_.find(tag.key()); found != entries_.end())
      return found->second.first;
    std::vector<std::string> known;
    for (const auto& [key, entry] : entries_) known.push_back(spelling(key));
    lexer_.fail(tag.token, ErrorKind::kValue, spelling(tag.key()),
                " is not defined before this use", suggestion(spelling(tag.key()), known));
  }

 private:
  static std::string spelling(const std::string& key) { return '@' + abbreviate(key); }

  Tag read_label() {
    const Token start = lexer_.peek();
    if (!lexer_.accept("@")) lexer_.fail_expected(cat("a ", what_, " such as @step"));
    Tag tag = read_tag(lexer_, cat("the ", what_, "'s name"));
    tag.token = start;
    return tag;
  }

  Lexer& lexer_;
  std::string_view what_;
  std::map<std::string, std::pair<T, int64_t>> entries_;  // With the line.
};

class Parser {
 public:
  Parser(std::string_view text, std::string_view source) : lexer_(text, source) {}

  GraphPtr parse() && {
    if (lexer_.accept("plait")) read_version();
    while (read_definition()) {
    }
    lexer_.expect("graph", !subgraphs_.empty() ? "after the subgraphs"
                           : !kernels_.empty() ? "after the kernels"
                                               : "to start the text");
    read_graph(lexer_.name("the graph's name"));
    lexer_.expect(Token::Kind::kEnd, "the end of the text after the graph");
    return std::move(graph_);
  }

 private:
  void read_version() {
    const Token token = lexer_.peek();
    const auto version = read_number(lexer_, DType::kInt64).as<int64_t>();
    if (version < 1) lexer_.fail(token, ErrorKind::kValue, "expected a version, got ", version);
    if (version > kTextVersion) {
      lexer_.fail(token, ErrorKind::kUnsupported, "the text has version ", version,
                  ", and this release reads up to version ", kTextVersion,
                  ": use a newer release of Plait");
    }
  }

  void read_graph(std::string name) {
    graph_ = std::make_shared<Graph>(std::move(name));
    scope_ = {};
    lexer_.list("(", ")", "the graph's inputs", [this] { read_input(); });
    lexer_.expect("{", "to open the graph's body");
    while (!lexer_.accept("}")) read_statement();
  }

  bool read_definition() {
    if (lexer_.accept("subgraph")) {
      subgraphs_.read_definition([this](const std::string& name) {
        read_graph(name);
        return graph_;
      });
      return true;
    }
    if (!lexer_.accept("kernel")) return false;
    kernels_.read_definition(
        [this](const std::string& name) { return lang::read_code(lexer_, name); });
    return true;
  }

  Attribute read_value(AttributeKind kind) {
    if (kind == AttributeKind::kCode) return kernels_.read_use();
    if (kind != AttributeKind::kBody) return read_attribute(lexer_, kind);
    const Token start = lexer_.peek();
    Body body = subgraphs_.read_use();
    lexer_.at(start, [&] { uses_.note(*body); });
    return body;
  }

  // What ends a node or an output that starts at `start`.
  Provenance read_provenance(const Token& start) {
    Provenance provenance;
    if (lexer_.accept("in_sequence")) {
      lexer_.expect("=", "and a number after in_sequence");
      provenance.sequence =
          sequences_.sequence_of(read_number(lexer_, DType::kUInt64).as<uint64_t>());
    }
    if (const Token word = lexer_.peek(); lexer_.accept("on_device")) {
      lexer_.expect("=", "and a device after on_device");
      provenance.device = lexer_.name("a device in quotes");
      if (provenance.device.empty())
        lexer_.fail(word, ErrorKind::kValue, "the device's name is empty");
    }
    provenance.origin = lexer_.accept("@") ? lexer_.name("an origin in quotes") : line_of(start);
    return provenance;
  }

  std::string line_of(const Token& token) const {
    return std::string(lexer_.source()) + ":" + std::to_string(token.line);
  }

  void read_statement() {
    const Token::Kind kind = lexer_.peek().kind;
    if (kind == Token::Kind::kLabel) return read_node(read_results());
    if (lexer_.accept("constant")) return read_source(Value::Kind::kConstant);
    if (lexer_.accept("variable")) return read_source(Value::Kind::kVariable);
    if (lexer_.accept("output")) return read_output();
    if (lexer_.accept("update")) return read_update();
    if (kind == Token::Kind::kWord && lexer_.peek_second().is("(") && !lexer_.peek().is("graph"))
      return read_node({});
    lexer_.fail_expected("a statement (%name = ..., constant, variable or output) or '}'");
  }

  Label read_label() {
    Label label{lexer_.expect(Token::Kind::kLabel, "a value such as %x")};
    const std::string_view text = label.token.text.substr(1);
    const bool quoted = text.front() == '"';
    const std::string_view name = text.substr(0, quoted ? text.rfind('"') + 1 : text.find('~'));
    label.name = quoted ? lexer_.unquote(name) : std::string(name);
    label.is_number = name.find_first_not_of("0123456789") == std::string_view::npos;
    label.key.append(text.substr(name.size())).append(label.is_number ? "#" : "%") += label.name;
    return label;
  }

  void define(const Label& label, const Value* value) {
    const auto [entry, added] = scope_.try_emplace(label.key, value, label.token);
    if (!added) {
      lexer_.fail(label.token, ErrorKind::kValue, abbreviate(label.token.text),
                  " is already defined on line ", entry->second.token.line);
    }
  }

  const Value* read_use() {
    const Label label = read_label();
    if (const auto found = scope_.find(label.key); found != scope_.end())
      return found->second.value;
    std::set<std::string> known;
    for (const auto& [key, definition] : scope_) known.insert(abbreviate(definition.token.text));
    const std::string spelling = abbreviate(label.token.text);
    lexer_.fail(label.token, ErrorKind::kValue, spelling, " is not defined before this use",
                suggestion(spelling, {known.begin(), known.end()}));
  }

  void read_input() {
    const Label label = read_label();
    lexer_.expect(":", "and a type after an input");
    const TensorType type = read_type(lexer_);
    define(label, lexer_.at(label.token, [&] { return graph_->add_input(type, label.name); }));
  }

  void read_source(Value::Kind kind) {
    const Label label = read_label();
    lexer_.expect(":", "and a type after the name");
    const Token type_token = lexer_.peek();
    const TensorType type = read_type(lexer_);
    if (!type.shape.is_static()) {
      lexer_.fail(type_token, ErrorKind::kValue, "expected a static shape for a tensor with data",
                  ", got ", type);
    }
    lexer_.at(type_token, [&] { check_type(type, abbreviate(label.token.text)); });
    lexer_.expect("=", "and the data after the type");
    const Tensor data = read_data(lexer_, type, fills_);
    define(label, lexer_.at(label.token, [&] {
      return kind == Value::Kind::kConstant ? graph_->add_constant(data, label.hint())
                                            : graph_->add_variable(data, label.name);
    }));
  }

  void read_output() {
    const Token token = lexer_.peek();
    const std::string name = lexer_.name("the output's name");
    lexer_.expect("=", "after the output's name");
    const Value* value = read_use();
    const Provenance provenance = read_provenance(token);
    lexer_.at(token, [&] { graph_->add_output(value, name, provenance); });
  }

  void read_update() {
    const Token token = lexer_.peek();
    const Value* target = read_use();
    lexer_.expect("=", "after the target");
    const Value* value = read_use();
    const Provenance provenance = read_provenance(token);
    lexer_.at(token, [&] { graph_->add_update(target, value, provenance); });
  }

  std::vector<Result> read_results() {
    std::vector<Result> results;
    do {
      results.push_back({read_label()});
      if (lexer_.accept(":")) results.back().type = read_type(lexer_);
    } while (lexer_.accept(","));
    lexer_.expect("=", "and an op after the result");
    return results;
  }

  void read_node(const std::vector<Result>& results) {
    const Token name = lexer_.expect(Token::Kind::kWord, "the name of an op");
    const OpDef* op = find_op(name.text);
    if (op == nullptr) fail_unknown_ops(name);
    std::vector<const Value*> operands;
    lexer_.list("(", ")", "the operands", [&] { operands.push_back(read_use()); });
    Attributes attributes = read_attributes(*op);
    Provenance provenance = read_provenance(name);

    const Node* node = nullptr;
    try {
      node =
          &graph_->add_node(*op, std::move(operands), std::move(attributes), std::move(provenance));
    } catch (const Error& error) {
      const std::string line = line_of(name);
      std::string_view message = error.what();
      if (message.starts_with(line + ": ")) message.remove_prefix(line.size() + 2);
      lexer_.fail(name, error.kind(), message);
    }
    define_results(*node, name, results);
  }

  Attributes read_attributes(const OpDef& op) {
    Attributes attributes;
    while (lexer_.peek().kind == Token::Kind::kWord && lexer_.peek_second().is("=")) {
      const Token name = lexer_.peek();
      const AttributeDef* definition = op.find_attribute(name.text);
      if (definition == nullptr) {
        // An output with no name looks like an attribute.
        if (name.is("output") || name.is("in_sequence") || name.is("on_device")) break;
        lexer_.fail(name, ErrorKind::kValue, describe_unknown_attribute(op, name.text));
      }
      if (attributes.find(name.text) != nullptr) {
        lexer_.fail(name, ErrorKind::kValue, "the attribute ", name.text, " is given twice");
      }
      lexer_.take();
      lexer_.take();
      attributes.set(name.text, read_value(definition->kind));
    }
    return attributes;
  }

  void define_results(const Node& node, const Token& op, const std::vector<Result>& results) {
    if (results.size() != node.outputs.size()) {
      lexer_.fail(op, ErrorKind::kValue, "expected a name for each result of ", op.text,
                  ", which has ", node.outputs.size(), ", got ", results.size(), " names");
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [label, type] = results[i];
      const Value* value = node.outputs[i];
      if (type && *type != value->type) {
        lexer_.fail(label.token,
                    type->dtype == value->dtype() ? ErrorKind::kValue : ErrorKind::kType,
                    abbreviate(label.token.text), " is declared as ", *type, ", but ", op.text,
                    " gives ", value->type);
      }
      graph_->set_name(value, label.hint());
      define(label, value);
    }
  }

  // Looks through the rest of the text, so that one message names every op that is missing.
  [[noreturn]] void fail_unknown_ops(const Token& first) {
    std::vector<std::string_view> names{first.text};
    try {
      while (lexer_.peek().kind != Token::Kind::kEnd) {
        if (!lexer_.take().is("=") || !lexer_.peek_second().is("(")) continue;
        const Token& name = lexer_.peek();
        // The functions of dimensions stand in the same place, but are in lower case.
        if (name.text[0] >= 'A' && name.text[0] <= 'Z' && find_op(name.text) == nullptr) {
          names.push_back(name.text);
        }
      }
    } catch (const Error&) {
      // A later mistake must not hide this one.
    }
    lexer_.fail(first, ErrorKind::kUnsupported, describe_unknown_ops(names));
  }

  struct Definition {
    const Value* value;
    Token token;
  };

  Lexer lexer_;
  Definitions<Body> subgraphs_{lexer_, "subgraph"};
  Definitions<lang::CodePtr> kernels_{lexer_, "kernel"};
  SubgraphUses uses_;
  SequenceNumbers sequences_;
  GraphPtr graph_;
  std::unordered_map<std::string, Definition> scope_;
  FillBudget fills_;
};

}  // namespace
}  // namespace text

Ir parse(std::string_view text, std::string_view source) {
  return Ir(text::Parser(text, source).parse());
}

}  // namespace plait
