// Between `Builder`'s handles and the positions that a `CodeBuilder` takes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/lang/messages.h"
#include "plait/lang/builder.h"
#include "plait/lang/code_builder.h"

namespace plait::lang {

class Operations {
 public:
  explicit Operations(std::shared_ptr<CodeBuilder> builder) : builder_(std::move(builder)) {}

  // For the kernel that the operands belong to.
  static Operations on(std::span<const Expr> operands) {
    for (const Expr& operand : operands) {
      if (operand.builder_ != nullptr) return Operations(operand.builder_);
    }
    fail(ErrorKind::kValue, "numbers alone belong to no kernel: make one a Builder::constant");
  }

  // Values promote as tensors do. A number takes their dtype if that is of its kind and holds it.
  static DType common_dtype(std::span<const Expr> operands) {
    std::optional<DType> common;
    const auto include = [&](DType dtype) {
      const std::optional<DType> both = common ? promote(*common, dtype) : dtype;
      if (!both) fail(ErrorKind::kType, "no dtype holds both ", *common, " and ", dtype);
      common = both;
    };
    for (const Expr& operand : operands) {
      if (operand.builder_ != nullptr) include(operand.dtype());
    }
    for (const Expr& operand : operands) {
      if (operand.builder_ != nullptr || (common && common->is_float())) continue;
      const Scalar& number = operand.number_;
      if (!common || number.is_float() || common->is_bool() || !number.fits(*common))
        include(operand.dtype());
    }
    PLAIT_CHECK(common.has_value());
    return *common;
  }

  CodeBuilder* operator->() const { return builder_.get(); }

  Expr handle(int value) const { return {builder_, value}; }

  int value(const Expr& x, DType dtype) const {
    if (x.builder_ == nullptr) return builder_->constant(x.number_, dtype);
    if (x.builder_ != builder_) {
      fail(ErrorKind::kValue, heading(builder_->code(), ""), "a value of the kernel ",
           x.builder_->code().name, " cannot be used here");
    }
    return builder_->cast(x.value_, dtype);
  }

  // Each in its own dtype.
  std::vector<int> values(const std::vector<Expr>& operands) const {
    std::vector<int> positions;
    for (const Expr& x : operands) positions.push_back(value(x, x.dtype()));
    return positions;
  }

  // The arguments of `CodeBuilder::print` and `CodeBuilder::fail`.
  struct Message {
    std::vector<std::string> texts{""}, formats{};
    std::vector<int> values{};
  };

  Message message(const std::vector<Phrase>& phrases) const {
    Message made;
    for (const Phrase& phrase : phrases) {
      if (!phrase.value) {
        made.texts.back() += phrase.text;
        continue;
      }
      made.values.push_back(value(*phrase.value, phrase.value->dtype()));
      made.formats.push_back(phrase.text);
      made.texts.emplace_back();
    }
    return made;
  }

 private:
  std::shared_ptr<CodeBuilder> builder_;
};

}  // namespace plait::lang
