// A kernel's code within a longer text: all that follows `kernel @name`.
#pragma once

#include <string>

#include "plait/graph/lang/code.h"
#include "plait/graph/text_lexer.h"

namespace plait::lang {

void write_code(std::string& out, const Code& code);
// The result is verified.
CodePtr read_code(text::Lexer& lexer, std::string name);

}  // namespace plait::lang
