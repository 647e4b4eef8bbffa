// The text form of a kernel's code, which the `.plait` file holds too. docs/text-format.md has the
// grammar.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/lang/code.h"

namespace plait::lang {

// Shows all but `Array::unchecked`.
std::string to_text(const Code& code);
// Throws `Error`, with the line and column, unless the text is code that `verify` accepts.
CodePtr parse_code(std::string_view text);

}  // namespace plait::lang
