#include "plait/formats/json.h"

#include <cmath>
#include <ostream>

#include "plait/core/strings.h"

namespace plait {

Json::Json(const std::string& text) : text_(quote(text)) {
  // `quote` differs from JSON only in writing \xHH for \u00HH.
  for (size_t at = text_.find('\\'); at != std::string::npos; at = text_.find('\\', at + 2)) {
    if (text_[at + 1] == 'x') text_.replace(at + 1, 1, "u00");
  }
}

Json::Json(const Scalar& number, DType dtype) : text_(number.to_string(dtype)) {
  if (!std::isfinite(number.as<double>())) text_ = quote(text_);
}

Json Json::verbatim(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json Json::array(const std::vector<Json>& items) { return verbatim(cat("[", join(items), "]")); }

Json Json::object(const Members& members) {
  std::string text = "{";
  for (const auto& [key, value] : members)
    text.append(text.size() > 1 ? ", " : "")
        .append(Json(key).text_)
        .append(": ")
        .append(value.text_);
  return verbatim(text + '}');
}

std::ostream& operator<<(std::ostream& out, const Json& json) { return out << json.text_; }

}  // namespace plait
