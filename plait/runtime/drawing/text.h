// Text from a graph, which may be any bytes, made fit to show.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace plait::drawing {

// UTF-8 that XML allows, of at most `most` columns, which an ellipsis in the middle ensures. Bytes
// that are not UTF-8, control characters and those that would reorder or break a line are spelt as
// \xHH or \uHHHH.
std::string legible(std::string_view text, int most);

// The rest take legible text.

// Its width in a monospaced font, or a little more.
int columns(std::string_view text);
// For an element's content or a quoted attribute, in XML or HTML.
std::string xml_text(std::string_view text);
// With its quotes. It cannot end a script element.
std::string json_string(std::string_view text);

// "1 kernel", "1,024 kernels".
std::string counted(int64_t count, std::string_view noun);

// Appends each part. A `double` is rounded to two decimals. No locale changes the result.
void append_part(std::string& out, std::string_view text);
void append_part(std::string& out, int number);
void append_part(std::string& out, double number);
template <typename... Parts>
void append(std::string& out, const Parts&... parts) {
  (append_part(out, parts), ...);
}

}  // namespace plait::drawing
