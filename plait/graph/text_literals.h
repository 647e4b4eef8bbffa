// The parts of the text form that name no value: numbers, dimensions, types, attributes and data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "plait/graph/attributes.h"
#include "plait/graph/tensor.h"
#include "plait/graph/text_lexer.h"

namespace plait::text {

// A word, or else a string.
std::string spell(std::string_view name);

// `name` or `name~2`. Things that share a name are told apart by the suffix.
struct Tag {
  // Equal for two spellings of one tag, and fit for a message if abbreviated.
  std::string key() const;

  Token token;
  std::string name;
  uint64_t suffix = 1;
};
Tag read_tag(Lexer& lexer, std::string_view description);

// Spells a tag that it has not given before.
class TagMaker {
 public:
  std::string make(const std::string& name);

 private:
  std::unordered_map<std::string, uint64_t> uses_;
};

// Fails unless the number is a value of `dtype`, which a float is once rounded.
Scalar read_number(Lexer& lexer, DType dtype);
DType read_dtype(Lexer& lexer);
Dim read_dim(Lexer& lexer);
TensorType read_type(Lexer& lexer);
// Any kind but a body or code, which are names.
Attribute read_attribute(Lexer& lexer, AttributeKind kind);

// One number can fill a tensor of any size, so a few bytes of text could exhaust memory. The fills
// of one text therefore share a budget, which its writer and its reader both keep.
class FillBudget {
 public:
  static constexpr int64_t kBytes = int64_t{2} << 30;

  // Takes `bytes` from the budget, if that many are left.
  bool spend(int64_t bytes) {
    if (bytes > left_) return false;
    left_ -= bytes;
    return true;
  }

 private:
  int64_t left_ = kBytes;
};

// `type` is static and has passed `check_type`.
Tensor read_data(Lexer& lexer, const TensorType& type, FillBudget& budget);
// Appends what `read_data` reads back to the same values, bit for bit. `data` is contiguous.
void write_data(std::string& out, const Tensor& data, FillBudget& budget);

}  // namespace plait::text
