#include "plait/graph/attributes.h"

#include "plait/core/scalar.h"
#include "plait/graph/lang/code.h"
#include "plait/graph/rewriter.h"

namespace plait {

std::string to_string(const Attribute& value) {
  return std::visit(
      []<typename T>(const T& held) {
        if constexpr (std::is_arithmetic_v<T>) {
          return Scalar(held).to_string();
        } else if constexpr (std::is_same_v<T, std::string>) {
          return quote(held);
        } else if constexpr (std::is_same_v<T, DType>) {
          return held.short_name();
        } else if constexpr (std::is_same_v<T, Body>) {
          return cat('@', held->name());
        } else if constexpr (std::is_same_v<T, lang::CodePtr>) {
          return quote(held->name);
        } else if constexpr (std::is_same_v<T, Dim>) {
          return held.to_string();
        } else {
          // The passes make keys of these, so they do without a stream.
          std::string text = "[";
          for (const auto& item : held)
            text.append(text.size() > 1 ? ", " : "") += Dim(item).to_string();
          return text + ']';
        }
      },
      value);
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const auto& [key, value] : *this) {
    if (key == name) return &value;
  }
  return nullptr;
}

void Attributes::set(std::string_view name, Attribute value) {
  for (auto& [key, held] : *this) {
    if (key != name) continue;
    held = std::move(value);
    return;
  }
  emplace_back(name, std::move(value));
}

Attributes Attributes::substitute(const Dim::Replacement& replacement) const {
  Attributes result = *this;
  for (auto& [name, value] : result) {
    if (auto* dim = std::get_if<Dim>(&value)) *dim = dim->substitute(replacement);
    if (auto* shape = std::get_if<Shape>(&value)) *shape = shape->substitute(replacement);
    if (auto* body = std::get_if<Body>(&value)) *body = copy_graph(**body, replacement);
  }
  return result;
}

}  // namespace plait
