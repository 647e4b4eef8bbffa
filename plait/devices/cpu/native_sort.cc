// Every sort becomes one of unsigned words. An element's key orders as the element does, and less
// the line's least key it has only as many bits as the line's range. For positions, a word is the
// key above the position, so there is one array to move and ties need no care.
#include "plait/devices/cpu/native_sort.h"

#include <array>
#include <bit>
#include <limits>
#include <type_traits>

#include "plait/devices/cpu/native_loops.h"
#include "plait/devices/cpu/native_radix.h"

namespace plait::cpu::native {
namespace {

constexpr int64_t kLeastShared = 16 << 10;  // A shorter line is not worth a second thread.
constexpr int64_t kLeastInTask = 2 << 10;   // Elements, when threads take whole lines.
constexpr int64_t kMostPlaced = 12;  // Up to this length, setting out costs more than sorting.

int bits_of(uint64_t value) { return static_cast<int>(std::bit_width(value)); }

uint64_t low_mask(int bits) { return bits == 0 ? 0 : ~uint64_t{0} >> (64 - bits); }

// Between an element's bits and its key. Both zeros have one key, and so have all NaNs.
template <typename Bits, bool kFloat>
struct Keys {
  using Word = Bits;
  using Signed = std::make_signed_t<Word>;
  static constexpr bool kLosesBits = kFloat;
  static constexpr Word kSign = std::numeric_limits<Signed>::min();
  static constexpr Signed kInfinity = sizeof(Word) == 4 ? 0x7f800000 : 0x7ff0000000000000;

  Word key(Word bits) const {
    if constexpr (!kFloat) return bits ^ flip;
    const auto magnitude = static_cast<Signed>(bits & ~kSign);
    const Signed negative = static_cast<Signed>(bits) >> (8 * sizeof(Word) - 1);
    const Signed number = (magnitude ^ negative) - negative;
    return static_cast<Word>(magnitude > kInfinity ? kInfinity + 1 : number) ^ flip;
  }

  Word bits(Word key) const {
    if constexpr (!kFloat) return key ^ flip;
    const Word negative = static_cast<Signed>(key ^ flip) >> (8 * sizeof(Word) - 1);
    return ((key ^ flip ^ negative) - negative) | (negative & kSign);
  }

  Word flip;
};

template <typename Keys>
class Line {
 public:
  using Word = typename Keys::Word;

  Line(Keys keys, const Word* values, int64_t length, int threads)
      : keys_(keys), values_(values), length_(length), threads_(threads) {}

  void sort(Word* result, Word* spare) const {
    if (length_ <= kMostPlaced) return place_each(result, [this](int64_t i) { return values_[i]; });
    const Survey survey = length_ <= kMostRanked<Word> ? Survey{} : take_survey();
    if (survey.descents == 0)
      return fill(result, 0, length_, threads_,
                  [values = values_](int64_t i) { return values[i]; });
    const Word lowest = survey.lowest;
    fill(result, 0, length_, threads_, [*this, lowest](int64_t i) { return key(i) - lowest; });
    const auto decode = [keys = keys_, result, lowest](int64_t begin, int64_t end, int threads) {
      fill(result, begin, end, threads, [=](int64_t i) { return keys.bits(result[i] + lowest); });
    };
    if (length_ <= kMostRanked<Word>) {
      sort_by_ranks(result, length_);
      decode(0, length_, 1);
    } else {
      const typename RadixSort<Word>::Finish finish = std::cref(decode);
      RadixSort<Word>{result, spare, ~Word{0}, &finish}.sort(0, length_, survey.varying(),
                                                             threads_);
    }
    if constexpr (Keys::kLosesBits) {
      restore(result, 0);
      restore(result, Keys::kInfinity + 1);
    }
  }

  void argsort(uint64_t* result, uint64_t* spare) const {
    const auto position = [](int64_t i) { return i; };
    if (length_ <= kMostPlaced) return place_each(result, position);
    const Survey survey = take_survey();
    if (survey.descents == 0) return fill(result, 0, length_, threads_, position);
    order({result, spare, survey.lowest, survey.varying()}, 0, length_, threads_, position);
  }

 private:
  struct Survey {
    // The bits in which keys may differ, once `lowest` is taken from each.
    Word varying() const {
      return low_mask(bits_of(highest - lowest)) & ~low_mask(std::countr_zero(differences));
    }

    Word lowest = 0, highest = 0;
    Word differences = 0;  // The bits in which any two keys differ.
    Word descents = 1;     // Zero if the line is in order.
  };

  struct Ordering {
    uint64_t* words;
    uint64_t* spare;
    Word lowest;
    Word unsorted;  // The bits of the keys that remain.
  };

  template <typename T, typename Function>
  static void fill(T* result, int64_t begin, int64_t end, int threads, Function element) {
    Pieces(threads, end - begin, kLeastStreamed).run([&](int64_t, int64_t first, int64_t last) {
      with_host_vectors([=] {
        for_lanes(begin + first, begin + last, [&](int64_t i) { result[i] = element(i); });
      });
    });
  }

  Word key(int64_t position) const { return keys_.key(values_[position]); }

  // An element's place is the number of those that go before it.
  template <typename T, typename Function>
  void place_each(T* result, Function element) const {
    std::array<Word, kMostPlaced> keys;
    std::array<uint32_t, kMostPlaced> places;
    const int64_t length = length_;
    for (int64_t i = 0; i < length; ++i) {
      const Word own = keys[i] = key(i);
      auto place = static_cast<uint32_t>(i);
      for (int64_t earlier = 0; earlier < i; ++earlier) {
        const bool overtakes = own < keys[earlier];
        places[earlier] += overtakes;
        place -= overtakes;
      }
      places[i] = place;
    }
    for (int64_t i = 0; i < length; ++i) result[places[i]] = element(i);
  }

  Survey take_survey() const {
    const auto of_piece = [this](int64_t begin, int64_t end) {
      return with_host_vectors([*this, begin, end] {
        Word lowest = key(begin), highest = lowest, differences = 0, descents = 0;
        for_lanes(begin, end, [&](int64_t i) {
          const Word here = key(i), next = key(i + 1);
          lowest = std::min(lowest, next);
          highest = std::max(highest, next);
          differences |= here ^ next;
          descents |= next < here ? ~Word{0} : 0;
        });
        return Survey{lowest, highest, differences, descents};
      });
    };
    return Pieces(threads_, length_ - 1, kLeastStreamed).reduce(of_piece, [](Survey a, Survey b) {
      return Survey{std::min(a.lowest, b.lowest), std::max(a.highest, b.highest),
                    a.differences | b.differences, a.descents | b.descents};
    });
  }

  // Gives the elements whose key is that of `bits` their own bits back, in their first order.
  void restore(Word* result, Word bits) const {
    const Word wanted = keys_.key(bits);
    Word* place = std::partition_point(result, result + length_,
                                       [&](Word held) { return keys_.key(held) < wanted; });
    if (place == result + length_ || *place != bits) return;
    const auto changed_in = [this, wanted, bits](int64_t begin, int64_t end) {
      return with_host_vectors([=, *this] {
        Word changed = 0;
        for_lanes(begin, end, [&](int64_t i) {
          changed |= (values_[i] ^ bits) & (key(i) == wanted ? ~Word{0} : 0);
        });
        return changed;
      });
    };
    if (Pieces(threads_, length_, kLeastStreamed).reduce(changed_in, std::bit_or<>()) == 0) return;
    std::copy_if(values_, values_ + length_, place,
                 [&](Word value) { return keys_.key(value) == wanted; });
  }

  // Puts the ascending positions `position(begin)`... in the order of their keys. If a key and a
  // position do not fit in a word, the key's low bits wait, and only ties are sorted by them.
  template <typename Position>
  void order(const Ordering job, int64_t begin, int64_t end, int threads, Position position) const {
    const int position_bits = bits_of(length_ - 1);
    const uint64_t position_mask = low_mask(position_bits);
    const int low =
        std::max(std::countr_zero(job.unsorted), bits_of(job.unsorted) - (64 - position_bits));
    uint64_t* const words = job.words;
    fill(words, begin, end, threads, [=, *this](int64_t i) {
      const Word bits = (key(position(i)) - job.lowest) & job.unsorted;
      return uint64_t{bits} >> low << position_bits | position(i);
    });
    const Ordering rest = {words, job.spare, job.lowest,
                           static_cast<Word>(job.unsorted & low_mask(low))};
    const auto finish = [&](int64_t first, int64_t last, int helpers) {
      if (rest.unsorted != 0) return order_ties(rest, first, last, helpers);
      fill(words, first, last, helpers, [=](int64_t i) { return words[i] & position_mask; });
    };
    if (end - begin <= kMostRanked<uint64_t>) {
      sort_by_ranks(words + begin, end - begin);
      return finish(begin, end, 1);
    }
    const RadixSort<uint64_t>::Finish hook = std::cref(finish);
    RadixSort<uint64_t>{words, job.spare, ~position_mask, &hook}.sort(
        begin, end, uint64_t{job.unsorted} >> low << position_bits, threads);
  }

  // Turns sorted words into positions, and sorts each run of equal keys by the bits that waited.
  void order_ties(const Ordering& job, int64_t begin, int64_t end, int threads) const {
    constexpr int64_t kAhead = 32;
    const uint64_t mask = low_mask(bits_of(length_ - 1));
    uint64_t* const words = job.words;
    for (int64_t first = begin, last = begin; first < end; first = last) {
      const uint64_t high = words[first] & ~mask;
      words[last++] &= mask;
      if (last == end || (words[last] & ~mask) != high) continue;
      Word differences = 0;
      for (const Word bits = values_[words[first]]; last < end && (words[last] & ~mask) == high;) {
        __builtin_prefetch(values_ + (words[std::min(last + kAhead, end - 1)] & mask));
        differences |= values_[words[last++] &= mask] ^ bits;
      }
      if (differences != 0)
        order(job, first, last, threads, [words](int64_t i) { return words[i]; });
    }
  }

  Keys keys_;
  const Word* values_;
  int64_t length_;
  int threads_;
};

// How many threads take whole lines. If it is one, the threads share each line instead.
int line_takers(const Sorting& sorting) {
  if (sorting.length >= kLeastShared && sorting.lines < 4 * sorting.threads &&
      sorting.lines % sorting.threads != 0)
    return 1;
  const int64_t tasks = std::min(sorting.lines, sorting.lines * sorting.length / kLeastInTask);
  return static_cast<int>(std::clamp<int64_t>(tasks, 1, sorting.threads));
}

size_t spare_bytes(const Sorting& sorting) {
  if (sorting.length <= kMostRanked<uint64_t>) return 0;
  return sorting.length * (sorting.gives_positions ? 8 : sorting.dtype.bytes());
}

template <typename Word, bool kFloat>
void sort_lines(const Sorting& sorting, const void* values, void* result, std::byte* workspace) {
  using Order = Keys<Word, kFloat>;
  const Word sign = sorting.dtype.is_unsigned() ? 0 : Order::kSign;
  const Order keys{sorting.descending ? ~sign : sign};
  const int64_t length = sorting.length;
  const auto sort = [&](int64_t begin, int64_t end, int worker, int threads) {
    std::byte* spare = workspace + worker * spare_bytes(sorting);
    for (int64_t start = begin * length; start < end * length; start += length) {
      const Line<Order> line(keys, static_cast<const Word*>(values) + start, length, threads);
      if (sorting.gives_positions) {
        line.argsort(static_cast<uint64_t*>(result) + start, reinterpret_cast<uint64_t*>(spare));
      } else {
        line.sort(static_cast<Word*>(result) + start, reinterpret_cast<Word*>(spare));
      }
    }
  };
  const int takers = line_takers(sorting);
  if (takers == 1) return sort(0, sorting.lines, 0, sorting.threads);
  const int64_t each = std::max<int64_t>(kLeastInTask / length, 1);
  parallel_for(takers, (sorting.lines - 1) / each + 1, [&](int64_t task, int worker) {
    sort(task * each, std::min((task + 1) * each, sorting.lines), worker, 1);
  });
}

}  // namespace

size_t Sorting::workspace_bytes() const { return line_takers(*this) * spare_bytes(*this); }

void Sorting::run(const void* values, void* result, std::byte* workspace) const {
  if (length == 0) return;
  const bool wide = dtype.bits() == 64;
  const auto sort = dtype.is_float()
                        ? (wide ? sort_lines<uint64_t, true> : sort_lines<uint32_t, true>)
                        : (wide ? sort_lines<uint64_t, false> : sort_lines<uint32_t, false>);
  sort(*this, values, result, workspace);
}

}  // namespace plait::cpu::native
