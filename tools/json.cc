#include "tools/json.h"

#include <cmath>
#include <ostream>

#include "plait/core/strings.h"

namespace plait::tool {

Json::Json(const std::string& text) : text_(quote(text)) {
  // `quote` differs from JSON only in writing \xHH for \u00HH.
  for (size_t at = text_.find('\\'); at != std::string::npos; at = text_.find('\\', at + 2)) {
    if (text_[at + 1] == 'x') text_.replace(at + 1, 1, "u00");
  }
}

Json::Json(const Scalar& number, DType dtype) : text_(number.to_string(dtype)) {
  if (!std::isfinite(number.as<double>())) text_ = quote(text_);
}

Json Json::array(const std::vector<Json>& items) {
  Json json;
  json.text_ = cat("[", join(items), "]");
  return json;
}

Json Json::object(const Members& members) {
  const auto show = [](const auto& member) { return cat(Json(member.first), ": ", member.second); };
  Json json;
  json.text_ = cat("{", join(members, ", ", show), "}");
  return json;
}

std::ostream& operator<<(std::ostream& out, const Json& json) { return out << json.text_; }

}  // namespace plait::tool
