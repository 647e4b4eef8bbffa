// Catches what kernels print and warn of.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/runtime/session.h"

namespace plait::lang {

// Only one may live at a time.
class Listener {
 public:
  Listener() {
    present_ = this;
    set_print_handler([](std::string_view text) { present_->printed += text; });
    set_warning_handler([](std::string_view text) { present_->warnings.emplace_back(text); });
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() {
    set_print_handler(nullptr);
    set_warning_handler(nullptr);
  }

  std::string printed;
  std::vector<std::string> warnings;

 private:
  static inline Listener* present_ = nullptr;
};

}  // namespace plait::lang
