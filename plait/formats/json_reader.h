// Reads JSON whose form the caller knows, a value at a time. Errors give the byte's position.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace plait {

class JsonReader {
 public:
  // Both must outlive the reader. `what` names the text in errors.
  JsonReader(std::string_view text, std::string_view what) : text_(text), what_(what) {}

  // The callback reads each member's value, or each item.
  void read_object(const std::function<void(const std::string& key)>& member);
  void read_array(const std::function<void()>& item);
  std::string read_string();
  // A whole number from 0 up.
  int64_t read_count();
  void skip_value(int depth = 0);
  void expect_end();

 private:
  char peek();
  bool accept(char symbol);
  void expect(char symbol);
  void read_list(char open, char close, const std::function<void()>& item);
  void read_escape(std::string& out);
  uint32_t read_code_unit();
  [[noreturn]] void fail_expected(std::string_view expected) const;

  std::string_view text_, what_;
  size_t position_ = 0;
};

}  // namespace plait
