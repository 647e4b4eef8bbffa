// Reserved memory is mostly untouched, and may be far larger than the machine's. What is here finds
// the pages that were written, so that nothing has to read the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plait/core/storage.h"

namespace plait {

struct ByteSpan {
  size_t offset, bytes;
};

// Of reserved storage: ascending spans with gaps between them, outside which it is all zeros.
std::vector<ByteSpan> written_spans(const Storage& storage);

// Makes reserved storage all zeros, and gives back its pages.
void clear_reserved(const Storage& storage);

// If reserved storage starts at `start`, and is cut into `rows` equal rows, gives back the pages of
// rows `first` up to `last` that hold only zeros. The nearest few are kept, since a pool that has
// shrunk often grows again. It changes no contents, so any arguments are safe.
void release_rows(const void* start, uint64_t first, uint64_t last, uint64_t rows);

}  // namespace plait
