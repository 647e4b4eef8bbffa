// The demand for whole words, from C++. tests/python/bits has the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "plait/plait.h"

namespace plait {
namespace {

using lang::Expr;
using lang::Grid;
using testing::AllOf;
using testing::HasSubstr;

// Rule 90, on cells that are `stride` apart.
lang::Kernel automaton(int stride) {
  lang::Builder b("automaton");
  const Grid x = b.array("x", qint(1, false), 1), y = b.array("y", qint(1, false), 1);
  b.parallel_for_in_words({{1, x.extent(0) - 1}}, [&](const std::vector<Expr>& index) {
    const Expr i = index[0] * stride;
    y[i] = x[i - 1] ^ x[i + 1];
  });
  return b.finish();
}

TEST(BitSlicing, RunsALoopInWordsOrSaysWhyNot) {
  std::vector<uint8_t> cells(1001), expected(cells.size());
  const Tensor y = ops::cast(tensor(cells), qint(1, false));
  for (size_t i = 0; i < cells.size(); ++i) cells[i] = i * i % 7 < 2 ? 1 : 0;
  for (size_t i = 1; i + 1 < cells.size(); ++i) expected[i] = cells[i - 1] ^ cells[i + 1];
  const Tensor x = ops::cast(tensor(cells), qint(1, false));

  automaton(1)(x, y);
  EXPECT_EQ(ops::cast(y, DType::kUInt8).to_vector<uint8_t>(), expected);
  EXPECT_THAT([&] { automaton(2)(x, y); },
              testing::Throws<Error>(
                  AllOf(testing::Property(&Error::kind, ErrorKind::kCompilation),
                        testing::Property(&Error::what, HasSubstr("\"automaton\"")),
                        testing::Property(&Error::what, HasSubstr("not next to each other")))));
}

}  // namespace
}  // namespace plait
