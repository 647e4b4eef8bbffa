// The codes of a panel as tiles read them, and their way in and out of vectors of words.
//
// Each lane is a stream of *fields* with no gaps, the first at the low end of its first word: for
// one term after another, a field for each of the panel's vectors. A field is unsigned.
//
// No field is converted. Its word gets the exponent at which the field's lowest bit is worth 1, and
// loses its other bits, both in one `and`. That float is the field plus a power of two, which one
// exact subtraction takes off together with the zero point.
#pragma once

#include <functional>
#include <map>
#include <utility>

#include "plait/codegen/tiles/tile_emitter.h"

namespace plait::codegen {

class CodeStream {
 public:
  using Register = loops::Register;

  // `vectors` is a power of two, and `out` computes in `float32`.
  CodeStream(TileEmitter& out, int bits, int vectors);

  // Reading takes many constants, which a compiler would keep in registers throughout the kernel,
  // where a whole tile needs them all. So from here on they seem to depend on `position`, which is
  // not negative.
  void start_reading(const Dim& position);
  Register constant(uint32_t bits) const;

  // Fields this far apart have the same column and the same place in their floats. They fit a word.
  int period() const { return period_; }
  // How many elements of a buffer the words for `terms` take.
  int64_t size_of(int64_t terms) const;
  // Covers `terms` in *cycles* that each start a word, and but for the last have at least `least`
  // fields. `cycle` is given the first term, where its words are from the first's, and how many.
  using Cycle = std::function<void(const Dim& first, const Dim& offset, int terms)>;
  void for_each_cycle(int64_t terms, int least, const Cycle& cycle) const;

  // Stores `count` fields from the start of a word. `field` gives each as a vector of floats.
  void write(int buffer, const Dim& start, int count,
             const std::function<Register(int)>& field) const;

  // Gives fields from the start of a word, each plus a power of two. It serves one block of code.
  class Reader {
   public:
    // `words` gives each word by its number, and there are `count` fields.
    Reader(const CodeStream& stream, std::function<Register(int)> words, int count)
        : stream_(stream), source_(std::move(words)), count_(count) {}
    // For words that `write` has stored.
    Reader(const CodeStream& stream, int buffer, const Dim& start, int count);

    Register biased(int field);

   private:
    Register word(int number);
    // The `fields` from `first` on, at the low end of a word whose exponent is all ones.
    Register window(int first, int fields);

    const CodeStream& stream_;
    std::function<Register(int)> source_;
    int count_;
    std::map<int, Register> words_, windows_;
  };
  // What a field's float is for the code 0, where a field is its code less `lowest`.
  Register offset(int field, double lowest) const;

 private:
  float bias(int field) const;

  TileEmitter& out_;
  int bits_, vectors_;
  int window_;  // How many fields are moved into a float's fraction at once.
  int period_;
  Register zero_;
};

}  // namespace plait::codegen
