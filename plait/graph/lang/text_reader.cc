#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "plait/graph/lang/rules.h"
#include "plait/graph/lang/syntax.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/text_literals.h"

namespace plait::lang {
namespace {

using text::abbreviate;
using text::Lexer;
using text::Token;

// The words that start an instruction.
const std::map<std::string_view, std::pair<Opcode, ScalarOp>>& verbs() {
  static const auto table = [] {
    std::map<std::string_view, std::pair<Opcode, ScalarOp>> made;
    for (int i = 0; i <= static_cast<int>(Opcode::kFail); ++i) {
      const auto opcode = static_cast<Opcode>(i);
      if (opcode != Opcode::kScalar) made[name_of(opcode)] = {opcode, ScalarOp::kAdd};
    }
    for (int i = 0; i <= static_cast<int>(ScalarOp::kMulAdd); ++i) {
      const auto op = static_cast<ScalarOp>(i);
      made[loops::name_of(op)] = {Opcode::kScalar, op};
    }
    return made;
  }();
  return table;
}

// The positions of a kernel's values, of its arrays or of its functions, by what the text says.
class Names {
 public:
  void define(const Lexer& lexer, const Token& token, const std::string& key, size_t position) {
    const auto [entry, added] = entries_.try_emplace(key, static_cast<int>(position), token.line);
    if (added) return;
    lexer.fail(token, ErrorKind::kValue, abbreviate(key), " is already defined on line ",
               entry->second.second);
  }

  int find(const Lexer& lexer, const Token& token, const std::string& key) const {
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second.first;
    // Among numbers, every other is near.
    std::map<int, std::string> ordered;
    if (token.kind != Token::Kind::kLabel) {
      for (const auto& [other, entry] : entries_) ordered[entry.first] = abbreviate(other);
    }
    std::vector<std::string> known;
    for (auto& [position, other] : ordered) known.push_back(std::move(other));
    lexer.fail(token, ErrorKind::kValue, abbreviate(key), " is not defined before this use",
               suggestion(abbreviate(key), known));
  }

 private:
  std::unordered_map<std::string, std::pair<int, int64_t>> entries_;  // With the line.
};

struct Result {
  Token label;
  std::optional<DType> dtype{};
};

class Reader {
 public:
  Reader(Lexer& lexer, std::string name)
      : lexer_(lexer), code_{.name = std::move(name)}, checker_(code_) {}

  CodePtr read() && {
    const Token start = lexer_.peek();
    code_.strict = lexer_.accept("strict");
    lexer_.expect("{", "to open the kernel");
    while (read_array()) {
    }
    read_functions();
    code_.body = read_lines();
    return lexer_.at(start, [&] { return seal(std::move(code_)); });
  }

 private:
  int64_t read_integer(DType dtype) { return text::read_number(lexer_, dtype).as<int64_t>(); }

  bool read_array() {
    const Token first = lexer_.peek();
    Array array;
    const bool seeds = lexer_.accept("seed");
    if (!seeds && !lexer_.accept("operand")) {
      if (!lexer_.accept("result") && !lexer_.accept("local")) return false;
      array.kind = first.is("result") ? Array::Kind::kResult : Array::Kind::kLocal;
    }
    const text::Tag tag = text::read_tag(lexer_, "the array's name");
    array.name = tag.name;
    lexer_.expect(":", "and a type after the array's name");
    array.dtype = text::read_dtype(lexer_);
    lexer_.list("[", "]", "a list of extents", [&] {
      array.extents.push_back(lexer_.accept("_") ? kAnyExtent : read_integer(DType::kUInt32));
    });
    if (lexer_.accept("first_index")) {
      lexer_.expect("=", "after first_index");
      array.first_index = std::get<Ints>(text::read_attribute(lexer_, AttributeKind::kInts));
    }
    if (lexer_.accept("pool")) {
      lexer_.expect("=", "after pool");
      array.is_pool = std::get<bool>(text::read_attribute(lexer_, AttributeKind::kBool));
    }
    if (seeds && (code_.seed >= 0 || array.dtype != DType::kUInt64 || array.rank() > 0))
      lexer_.fail(first, ErrorKind::kValue, "a kernel may have one seed, of type u64[]");
    if (seeds) code_.seed = static_cast<int>(code_.arrays.size());
    lexer_.at(first, [&] { checker_.add_array(array); });
    arrays_.define(lexer_, tag.token, tag.key(), code_.arrays.size());
    code_.arrays.push_back(std::move(array));
    return true;
  }

  // Functions may call each other, so every signature is read before any body.
  void read_functions() {
    std::vector<Lexer> bodies;
    while (lexer_.accept("function")) {
      read_signature();
      bodies.push_back(lexer_);
      lexer_.expect("{", "to open the function's body");
      for (int64_t depth = 1; depth > 0;) {
        if (lexer_.peek().kind == Token::Kind::kEnd) lexer_.expect("}", "to close the function");
        const Token token = lexer_.take();
        depth += static_cast<int>(token.is("{")) - static_cast<int>(token.is("}"));
      }
    }
    // The last body ends where the kernel's own instructions start.
    for (size_t i = 0; i < bodies.size(); ++i) {
      lexer_ = bodies[i];
      lexer_.at(lexer_.peek(), [&] { checker_.open_function(static_cast<int>(i)); });
      code_.functions[i].body = read_block();
      checker_.close();
    }
  }

  void read_signature() {
    const text::Tag tag = text::read_tag(lexer_, "the function's name");
    functions_.define(lexer_, tag.token, tag.key(), code_.functions.size());
    Function& function = code_.functions.emplace_back(Function{.name = tag.name});
    lexer_.list("(", ")", "the parameters", [&] {
      const Token label = read_label();
      lexer_.expect(":", "and a dtype after a parameter");
      function.parameters.push_back(define(label, text::read_dtype(lexer_)));
    });
    lexer_.expect(":", "and the results' dtypes after the parameters");
    lexer_.list("(", ")", "the results' dtypes",
                [&] { function.results.push_back(text::read_dtype(lexer_)); });
  }

  Token read_label() { return lexer_.expect(Token::Kind::kLabel, "a value such as %x"); }

  int define(const Token& label, DType dtype) {
    values_.define(lexer_, label, std::string(label.text), code_.values.size());
    code_.values.push_back(dtype);
    return static_cast<int>(code_.values.size()) - 1;
  }

  void read_operand(Instruction& instruction) {
    const Token label = read_label();
    instruction.operands.push_back(values_.find(lexer_, label, std::string(label.text)));
  }

  void read_operands(Instruction& instruction) {
    lexer_.list("(", ")", "the operands", [&] { read_operand(instruction); });
  }

  int read_use(const Names& names, std::string_view description) {
    const text::Tag tag = text::read_tag(lexer_, description);
    return names.find(lexer_, tag.token, tag.key());
  }

  Block read_block() {
    lexer_.expect("{", "to open the block");
    return read_lines();
  }

  // The checker bounds the depth of this recursion.
  Block read_lines() {
    Block block;
    while (!lexer_.accept("}")) {
      Instruction& instruction = block.emplace_back(read_head());
      if (!has_body(instruction.opcode)) continue;
      instruction.body = read_block();
      if (instruction.opcode == Opcode::kIf && lexer_.accept("else")) {
        checker_.open_otherwise();
        instruction.otherwise = read_block();
      }
      checker_.close();
    }
    return block;
  }

  std::pair<Opcode, ScalarOp> read_verb(std::string_view description) {
    const Token word = lexer_.expect(Token::Kind::kWord, description);
    if (const auto found = verbs().find(word.text); found != verbs().end()) return found->second;
    if (word.is("operand") || word.is("seed") || word.is("result") || word.is("local") ||
        word.is("function")) {
      lexer_.fail(word, ErrorKind::kValue,
                  "a kernel holds its arrays, then its functions, then its instructions");
    }
    std::vector<std::string> known;
    for (const auto& [verb, meaning] : verbs()) known.emplace_back(verb);
    lexer_.fail(word, ErrorKind::kUnsupported, "unknown instruction ", quote(abbreviate(word.text)),
                suggestion(abbreviate(word.text), known));
  }

  ScalarOp read_operation() {
    const auto found = verbs().find(lexer_.peek().text);
    if (found == verbs().end() || found->second.first != Opcode::kScalar)
      lexer_.fail_expected("an operation such as add");
    lexer_.take();
    return found->second.second;
  }

  // All of an instruction but its blocks.
  Instruction read_head() {
    std::vector<Result> results;
    if (lexer_.peek().kind == Token::Kind::kLabel) {
      do {
        results.push_back({read_label()});
        if (lexer_.accept(":")) results.back().dtype = text::read_dtype(lexer_);
      } while (lexer_.accept(","));
      lexer_.expect("=", "and an instruction after the result");
    }
    const Token first = lexer_.peek();
    Instruction instruction{.parallel = lexer_.accept("parallel"),
                            .in_words = lexer_.accept("in_words")};
    std::tie(instruction.opcode, instruction.op) =
        read_verb(results.empty() ? "an instruction or '}'" : "an instruction");
    read_rest(first, instruction, results);

    const std::optional<DType> chosen = results.empty() ? std::nullopt : results[0].dtype;
    std::vector<DType> dtypes = lexer_.at(first, [&] { return infer(code_, instruction, chosen); });
    if (instruction.opcode == Opcode::kAtomic && results.empty()) dtypes.clear();
    if (results.size() != dtypes.size()) {
      lexer_.fail(first, ErrorKind::kValue, "expected a name for each result of ", first.text,
                  ", which has ", dtypes.size(), ", got ", results.size(), " names");
    }
    for (size_t i = 0; i < results.size(); ++i)
      instruction.results.push_back(define(results[i].label, results[i].dtype.value_or(dtypes[i])));
    lexer_.at(first, [&] { checker_.add(instruction); });
    return instruction;
  }

  void read_rest(const Token& first, Instruction& instruction, std::vector<Result>& results) {
    switch (instruction.opcode) {
      case Opcode::kConstant:
        if (results.empty() || !results[0].dtype)
          lexer_.fail(first, ErrorKind::kValue, "constant needs one result, with a dtype");
        instruction.constant = read_constant(*results[0].dtype);
        return;
      case Opcode::kExtent:
        instruction.array = read_use(arrays_, "an array");
        lexer_.expect("axis", "after the array");
        lexer_.expect("=", "after axis");
        instruction.axis = static_cast<int>(read_integer(DType::kInt32));
        return;
      case Opcode::kScalar:
      case Opcode::kFloorDivide:
      case Opcode::kFloorModulo:
      case Opcode::kRandom:
      case Opcode::kReturn:
        return read_operands(instruction);
      case Opcode::kDeclare:
        instruction.array = read_use(arrays_, "a local");
        return;
      case Opcode::kAtomic:
        instruction.op = read_operation();
        [[fallthrough]];
      case Opcode::kLoad:
      case Opcode::kStore:
        return read_access(first, instruction);
      case Opcode::kFor:
        if (!results.empty()) lexer_.fail(first, ErrorKind::kValue, "for gives no result");
        return read_axes(instruction, results);
      case Opcode::kIf:
        return read_operand(instruction);
      case Opcode::kLoop:
      case Opcode::kBreak:
      case Opcode::kContinue:
        return;
      case Opcode::kCall:
        instruction.function = read_use(functions_, "a function");
        read_operands(instruction);
        return add_site(first, instruction, {.kind = Site::Kind::kCall});
      case Opcode::kPrint:
        return add_site(first, instruction, read_message(Site::Kind::kPrint, instruction));
      case Opcode::kFail:
        return add_site(first, instruction, read_message(Site::Kind::kAssert, instruction));
    }
  }

  Scalar read_constant(DType dtype) {
    if (!dtype.is_float() || !lexer_.accept("bits"))
      return text::read_number(lexer_, dtype).cast(dtype);
    const int64_t bits = read_integer(dtype.code());
    return Scalar::load(dtype, &bits);
  }

  void read_access(const Token& first, Instruction& instruction) {
    instruction.array = read_use(arrays_, "an array");
    lexer_.list("[", "]", "the indices", [&] { read_operand(instruction); });
    const bool indexed = !instruction.operands.empty();
    const int values = is_exchange(instruction) ? 2 : instruction.opcode == Opcode::kLoad ? 0 : 1;
    for (int i = 0; i < values; ++i) {
      lexer_.expect(",", "and a value after the indices");
      read_operand(instruction);
    }
    if (lexer_.accept("quietly")) return;
    if (indexed || lexer_.peek().is("@")) add_site(first, instruction, {});
  }

  void read_axes(Instruction& loop, std::vector<Result>& variables) {
    do {
      variables.push_back({read_label()});
      lexer_.expect("in", "after the loop's variable");
      lexer_.expect("range", "after in");
      lexer_.expect("(", "to open the range");
      read_operand(loop);
      lexer_.expect(",", "between the range's begin and end");
      read_operand(loop);
      lexer_.expect(")", "to close the range");
    } while (lexer_.accept(","));
  }

  Site read_message(Site::Kind kind, Instruction& instruction) {
    if (kind == Site::Kind::kAssert) {
      if (lexer_.accept("memory")) kind = Site::Kind::kExhaustion;
    } else if (lexer_.accept("range")) {
      kind = Site::Kind::kRange;
    } else if (lexer_.accept("release")) {
      kind = Site::Kind::kRelease;
    }
    Site site{.kind = kind};
    lexer_.list("(", ")", "the message", [&] {
      if (lexer_.peek().kind == Token::Kind::kString) {
        (site.fields.empty() ? site.text : site.fields.back().after) += lexer_.name("text");
        return;
      }
      read_operand(instruction);
      site.fields.push_back({code_.values[instruction.operands.back()]});
      if (lexer_.accept(":")) site.fields.back().format = lexer_.name("a format in quotes");
    });
    return site;
  }

  void add_site(const Token& first, Instruction& instruction, Site site) {
    site.origin = lexer_.accept("@") ? lexer_.name("an origin in quotes")
                                     : cat(lexer_.source(), ":", first.line);
    instruction.site = static_cast<int>(code_.sites.size());
    code_.sites.push_back(std::move(site));
  }

  Lexer& lexer_;
  Code code_;
  Checker checker_;
  Names values_, arrays_, functions_;
};

}  // namespace

CodePtr read_code(Lexer& lexer, std::string name) { return Reader(lexer, std::move(name)).read(); }

CodePtr parse_code(std::string_view text) {
  Lexer lexer(text, "<kernel>");
  lexer.expect("kernel", "to start the text");
  lexer.expect("@", "before the kernel's name");
  CodePtr code = read_code(lexer, text::read_tag(lexer, "the kernel's name").name);
  lexer.expect(Token::Kind::kEnd, "the end of the text after the kernel");
  return code;
}

}  // namespace plait::lang
