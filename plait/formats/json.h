// Writes JSON. A `Json` holds the text of one value, and composes into larger ones.
#pragma once

#include <iosfwd>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/core/scalar.h"

namespace plait {

class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  Json() = default;  // null
  // NOLINTBEGIN(google-explicit-constructor): values are written as literals.
  // A byte that is not UTF-8 becomes the character of that number.
  Json(const std::string& text);
  // JSON has no numbers for them, so NaN and the infinities are "nan", "inf" and "-inf".
  Json(const Scalar& number, DType dtype = DType::kFloat64);
  template <typename T>
    requires std::is_arithmetic_v<T>
  Json(T number) : Json(Scalar(number), DType::of<T>()) {}
  // NOLINTEND(google-explicit-constructor)

  // `text` is JSON already.
  static Json verbatim(std::string text);
  static Json array(const std::vector<Json>& items);
  static Json object(const Members& members);

  friend std::ostream& operator<<(std::ostream& out, const Json& json);

 private:
  std::string text_ = "null";
};

}  // namespace plait
