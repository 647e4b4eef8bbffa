// Words what a running kernel reports.
//
// A report is a site and some 64-bit words: an integer or a `bool` widened, or a float as a
// `float64`. A print or a failure has a word for each field, and a call that found no stack has
// none. An access has the array's position, then its indices, then its extents.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "plait/graph/lang/code.h"

namespace plait::lang {

// Whether `format` is one that a field of this dtype may have.
bool is_valid_format(std::string_view format, DType dtype);

// What starts a message: "heat.py:14: kernel step: ". `origin` may be empty.
std::string heading(const Code& code, std::string_view origin);

// A print gives its text alone. The others name the kernel and the line too.
std::string word_report(const Code& code, int site, std::span<const uint64_t> words);

}  // namespace plait::lang
