// Appends instructions to a kernel's code, by number and one at a time. It is what a front end
// drives; people write with `lang::Builder`.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plait/graph/lang/code.h"

namespace plait::lang {

// Values, arrays and functions are positions in the code. Each method throws `Error` if given one
// that does not exist, or operands of the wrong types: nothing is promoted. Arithmetic on 16-bit
// floats and packed dtypes is done in their `arithmetic()`, and cast back.
class CodeBuilder {
 public:
  explicit CodeBuilder(std::string name, bool strict = false);
  CodeBuilder(const CodeBuilder&) = delete;
  CodeBuilder& operator=(const CodeBuilder&) = delete;
  ~CodeBuilder();

  // As it stands, with the open blocks missing.
  const Code& code() const;
  // Where what follows was written: "heat.py:14".
  void set_origin(std::string origin);

  // An operand or a result. It may be added at any time.
  int add_array(Array array);
  int declare(DType dtype, Ints extents, std::string name);
  // Just before the `blocks` innermost open blocks, so that it carries a value out of them.
  int declare_outside(int blocks, DType dtype, Ints extents, std::string name);

  // A constant is in scope throughout its function or the body, and equal ones are one value.
  int constant(const Scalar& value, DType dtype);
  int extent(int array, int axis);
  // Any operation but a cast.
  int apply(ScalarOp op, const std::vector<int>& operands);
  int cast(int value, DType dtype);
  int bitcast(int value, DType dtype);
  int floor_divide(int a, int b);
  int floor_modulo(int a, int b);
  // Uniform over an integer dtype, or over [0, 1). The first adds the operand `Code::seed`.
  int random(DType dtype);

  int load(int array, const std::vector<int>& indices);
  void store(int array, const std::vector<int>& indices, int value);
  // Gives the old element.
  int atomic(ScalarOp op, int array, const std::vector<int>& indices, int value);
  // Stores `value` if the element is `expected`, and gives the old element.
  int exchange(int array, const std::vector<int>& indices, int expected, int value);

  // Each `begin` opens a block that `end` closes. `bounds` holds a begin and an end for each axis.
  std::vector<int> begin_for(const std::vector<int>& bounds, bool parallel, bool in_words = false);
  void begin_loop();
  void begin_if(int condition);
  void begin_else();  // In place of the `end` of an if.
  void end();
  void emit_break();
  void emit_continue();

  // Opens a function, even within other blocks, and gives its position. It may call itself.
  int begin_function(std::string name, const std::vector<DType>& parameters,
                     std::vector<DType> results);
  std::vector<int> call(int function, const std::vector<int>& arguments);
  void emit_return(const std::vector<int>& results);

  // `texts` has one more entry than `values` and `formats`, and goes round them.
  void print(const std::vector<std::string>& texts, const std::vector<int>& values,
             const std::vector<std::string>& formats);
  void fail(const std::vector<std::string>& texts, const std::vector<int>& values,
            const std::vector<std::string>& formats);

  // Afterwards, all but `code` throw.
  CodePtr finish();

 private:
  struct State;

  State& state() const;

  std::unique_ptr<State> state_;
  CodePtr finished_;
};

}  // namespace plait::lang
