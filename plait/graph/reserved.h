// Tensors on reserved storage, such as the pools of sparse fields. A copy of one is reserved too,
// and it, like a file, holds only the parts that were written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/tensor.h"
#include "plait/graph/text_lexer.h"

namespace plait {

// Zeros. A small tensor gets ordinary storage.
Tensor reserved_zeros(const TensorType& type);
// The same in the memory of any device.
Tensor reserved_zeros(const TensorType& type, const std::string& device);
// Whether it is contiguous, and all of some reserved storage.
bool is_reserved(const Tensor& data);

struct Stretch {
  uint64_t offset;  // In bytes.
  std::string_view bytes;
};
// Of a contiguous tensor on the host, which is zeros elsewhere. They show its memory.
std::vector<Stretch> stretches_of(const Tensor& data);
// Throws unless they ascend, and lie within the tensor.
Tensor from_stretches(const TensorType& type, const std::vector<Stretch>& stretches);
// `Tensor::assign`, between two that are reserved on the host.
void assign_reserved(const Tensor& target, const Tensor& source);

namespace text {

// `reserved {0: "base64", 8192: "base64"}`. The reader starts after the first word.
void write_reserved(std::string& out, const Tensor& data);
Tensor read_reserved(Lexer& lexer, const TensorType& type);

}  // namespace text
}  // namespace plait
