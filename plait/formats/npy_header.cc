#include "plait/formats/npy_header.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/inference.h"

namespace plait {
namespace {

// NumPy has no code for `bfloat16`, and saves `ml_dtypes`' as two opaque bytes.
std::string code_of(DType dtype) {
  PLAIT_CHECK(!dtype.is_packed(), dtype);
  if (dtype.is_bool()) return "b1";
  if (dtype.is_integer()) return cat(dtype.is_signed() ? "i" : "u", dtype.bytes());
  return cat(dtype == DType::kBFloat16 ? "V" : "f", dtype.bytes());
}

bool is_in_ml_dtypes(DType dtype) {
  if (dtype.is_integer()) return dtype.bits() <= 4 && dtype.bits() != 3;
  return std::ranges::count(DType::narrow_floats(), dtype) > 0;
}

[[noreturn]] void fail_dtype(std::string_view got) {
  fail(ErrorKind::kType, "expected an array of booleans, integers or floats of up to 64 bits, got ",
       got);
}

DType dtype_of(std::string_view descr, std::optional<DType> expected) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const DType dtype : DType::all()) {
    if (code == code_of(dtype)) return dtype;
  }
  if (code == "f1") return DType::kFloat8E5M2;
  if (code == "V1" && expected && is_in_ml_dtypes(*expected)) return *expected;
  constexpr std::pair<char, std::string_view> kRefused[] = {{'O', "pickled Python objects"},
                                                            {'U', "strings"},
                                                            {'S', "byte strings"},
                                                            {'c', "complex numbers"},
                                                            {'M', "dates"},
                                                            {'m', "durations"},
                                                            {'V', "opaque bytes"},
                                                            {'f', "floats of another width"}};
  for (const auto& [letter, meaning] : kRefused) {
    if (code.starts_with(letter)) fail_dtype(cat(meaning, " (", quote(descr.substr(0, 24)), ")"));
  }
  fail_dtype(cat("the dtype ", quote(descr.substr(0, 24))));
}

// Reads the few Python literals that a header holds.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view spelling) {
    skip_blanks();
    if (!rest_.starts_with(spelling)) return false;
    rest_.remove_prefix(spelling.size());
    return true;
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) fail_expected(cat("'", spelling, "'"));
  }

  template <typename Item>
  void sequence(std::string_view open, std::string_view close, Item item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t length = rest_.find(mark);
    if (mark == '\0' || length == std::string_view::npos) fail_expected("a string");
    return std::exchange(rest_, rest_.substr(length + 1)).substr(0, length);
  }

  bool boolean() {
    if (accept("True")) return true;
    if (accept("False")) return false;
    fail_expected("True or False");
  }

  int64_t integer() {
    skip_blanks();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) fail_expected("a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // As Python 2 wrote.
    return value;
  }

  void expect_end() {
    skip_blanks();
    if (!rest_.empty()) fail_expected("nothing after the dictionary");
  }

 private:
  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  [[noreturn]] void fail_expected(std::string_view what) const {
    fail(ErrorKind::kValue, "the header is malformed: expected ", what, ", got ",
         rest_.empty() ? "its end" : quote(rest_.substr(0, 24)));
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view dictionary, std::optional<DType> expected) {
  NpyHeader header;
  Literals in(dictionary);
  std::set<std::string_view> missing{"descr", "fortran_order", "shape"};
  in.sequence("{", "}", [&] {
    const std::string_view key = in.string();
    if (missing.erase(key) == 0) {
      fail(ErrorKind::kValue, "the header is malformed: expected descr, fortran_order and shape ",
           "once each, got ", quote(key.substr(0, 24)));
    }
    in.expect(":");
    if (key == "descr") {
      if (in.accept("[")) fail_dtype("records with named fields");
      const std::string_view descr = in.string();
      header.type.dtype = dtype_of(descr, expected);
      header.big_endian = descr.starts_with('>');
    } else if (key == "fortran_order") {
      header.fortran_order = in.boolean();
    } else {
      in.sequence("(", ")", [&] { header.type.shape.emplace_back(in.integer()); });
    }
  });
  in.expect_end();
  if (!missing.empty()) {
    fail(ErrorKind::kValue, "the header is malformed: it lacks ", join(missing, " and "));
  }
  check_type(header.type, "the array");
  return header;
}

std::string print_npy_header(const TensorType& type) {
  return cat("{'descr': '", type.dtype.bytes() == 1 ? "|" : "<", code_of(type.dtype),
             "', 'fortran_order': False, 'shape': (", join(type.shape),
             type.shape.rank() == 1 ? "," : "", "), }");
}

}  // namespace plait
