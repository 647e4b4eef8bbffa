#include "plait/core/dtype.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <ostream>

#include "plait/core/error.h"
#include "plait/core/scalar.h"

namespace plait {
namespace {

constexpr std::array kAll = {DType::kBool,   DType::kInt8,    DType::kInt16,    DType::kInt32,
                             DType::kInt64,  DType::kUInt8,   DType::kUInt16,   DType::kUInt32,
                             DType::kUInt64, DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                             DType::kFloat64};
constexpr std::array kNarrowFloats = {DType::kFloat8E4M3Fn,  DType::kFloat8E4M3Fnuz,
                                      DType::kFloat8E5M2,    DType::kFloat8E5M2Fnuz,
                                      DType::kFloat8E8M0Fnu, DType::kFloat4E2M1Fn};
constexpr std::array kNarrowSuffixes = {"fn", "fnuz", "", "fnuz", "fnu", "fn"};

// By `DType::Kind`.
constexpr std::array kPrefixes = {"bool", "int", "uint", "float", "bfloat"};
constexpr std::array kShortPrefixes = {"bool", "i", "u", "f", "bf"};

constexpr int kMostPackedBits = 32;

std::string spell(DType dtype, bool briefly) {
  const std::string bits = std::to_string(dtype.bits());
  const std::string packed = dtype.has_sign() ? "q" : "qu";
  if (dtype.is_fixed()) return cat(packed, "fixed", bits, '(', Scalar(dtype.max_value()), ')');
  if (dtype.kind() == DType::Kind::kPackedFloat) {
    const std::string widths =
        cat('e', int{dtype.format().exponent_bits}, 'm', int{dtype.format().fraction_bits});
    const auto* narrow = std::ranges::find(kNarrowFloats, dtype);
    if (narrow == kNarrowFloats.end()) return cat(packed, "float_", widths);
    return cat(briefly ? "f" : "float", bits, briefly ? "" : "_", widths,
               kNarrowSuffixes[narrow - kNarrowFloats.begin()]);
  }
  const std::string prefix =
      (briefly ? kShortPrefixes : kPrefixes)[static_cast<size_t>(dtype.kind())];
  return dtype.is_bool() ? prefix : (dtype.is_packed() ? "q" : "") + prefix + bits;
}

// Each of these takes what it finds from the start of `text`.
bool take(std::string_view& text, std::string_view word) {
  const bool found = text.starts_with(word);
  if (found) text.remove_prefix(word.size());
  return found;
}

template <typename T>
bool take_number(std::string_view& text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

// Throws if the name has the right form, but impossible numbers.
std::optional<DType> read_packed(std::string_view text) {
  if (!take(text, "q")) return std::nullopt;
  const bool is_signed = !take(text, "u");
  int first = 0, second = 0;
  double max_value = 0;
  if (take(text, "fixed")) {
    if (take_number(text, first) && take(text, "(") && take_number(text, max_value) && text == ")")
      return qfixed(first, max_value, is_signed);
  } else if (take(text, "float_e")) {
    if (take_number(text, first) && take(text, "m") && take_number(text, second) && text.empty())
      return qfloat(first, int64_t{second} + (is_signed ? 1 : 0), is_signed);
  } else if ((take(text, "int") || !is_signed || take(text, "i")) && take_number(text, first) &&
             text.empty()) {
    return qint(first, is_signed);
  }
  return std::nullopt;
}

void check_bits(const char* function, int64_t bits) {
  if (bits >= 1 && bits <= kMostPackedBits) return;
  fail(ErrorKind::kValue, function, ": an element takes from 1 to ", kMostPackedBits,
       " bits, but bits is ", bits);
}

std::optional<DType> promote_floats(DType a, DType b) {
  if (b.is_packed()) std::swap(a, b);
  if (!a.is_packed()) {
    return a.bits() == b.bits() ? DType::kFloat32 : a.bits() > b.bits() ? a : b;
  }
  // Either 16-bit float holds a narrow one that has a fraction.
  if (!b.is_packed() && std::ranges::count(kNarrowFloats, a) > 0 && a.format().fraction_bits > 0)
    return b;
  return promote(a.arithmetic(), b.arithmetic());
}

}  // namespace

std::span<const DType> DType::all() { return kAll; }
std::span<const DType> DType::narrow_floats() { return kNarrowFloats; }

std::optional<DType> DType::from_name(std::string_view name) {
  for (const std::span<const DType> named : {all(), narrow_floats()}) {
    for (const DType dtype : named) {
      if (name == dtype.short_name() || name == dtype.name()) return dtype;
    }
  }
  return read_packed(name);
}

std::string DType::name() const { return spell(*this, false); }
std::string DType::short_name() const { return spell(*this, true); }

DType qint(int64_t bits, bool is_signed) {
  check_bits("qint", bits);
  DType dtype(is_signed ? DType::Kind::kSigned : DType::Kind::kUnsigned, static_cast<int>(bits));
  dtype.packing_ = DType::packing_for(is_signed);
  return dtype;
}

DType qfixed(int64_t bits, double max_value, bool is_signed) {
  // Within these, every multiple of the step is a normal `float32`.
  constexpr double kLeast = 1e-25, kMost = 1e35;
  check_bits("qfixed", bits);
  if (!(max_value >= kLeast && max_value <= kMost)) {
    fail(ErrorKind::kValue, "qfixed: max_value must be from ", Scalar(kLeast), " to ",
         Scalar(kMost), ", but is ", Scalar(max_value));
  }
  DType dtype(DType::Kind::kFixed, static_cast<int>(bits));
  dtype.packing_ = DType::packing_for(is_signed);
  dtype.max_value_ = std::bit_cast<decltype(dtype.max_value_)>(max_value);
  return dtype;
}

DType qfloat(int64_t exp, int64_t frac, bool is_signed) {
  constexpr int kMostExponent = 8, kMostFraction = 23;  // Those of `float32`.
  const int sign = is_signed ? 1 : 0;
  if (exp < 2 || exp > kMostExponent) {
    fail(ErrorKind::kValue, "qfloat: the exponent takes from 2 to ", kMostExponent,
         " bits, but exp is ", exp);
  }
  if (frac < 1 + sign || frac > kMostFraction + sign) {
    fail(ErrorKind::kValue, "qfloat: the fraction ", is_signed ? "and the sign take" : "takes",
         " from ", 1 + sign, " to ", kMostFraction + sign, " bits, but frac is ", frac);
  }
  return {{.exponent_bits = static_cast<uint8_t>(exp),
           .fraction_bits = static_cast<uint8_t>(frac - sign),
           .bias = static_cast<uint8_t>((1 << (exp - 1)) - 1),
           .ties_away = true},
          is_signed};
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << dtype.name(); }

std::optional<DType> promote(DType a, DType b) {
  if (a == b) return a;
  if (a.is_float() && b.is_float()) return promote_floats(a, b);
  if (b.is_float() || a.is_bool()) std::swap(a, b);
  // Whole numbers would wrap in a fixed-point dtype.
  if (a.is_float()) return a.is_fixed() ? a.arithmetic() : a;
  if (b.is_bool()) return a == qint(1) ? qint(2) : a;
  const bool is_signed = a.is_signed() || b.is_signed();
  const auto needed = [&](DType one) {
    return one.bits() + (one.is_signed() == is_signed ? 0 : 1);
  };
  const int bits = std::max(needed(a), needed(b));
  if (a.is_packed() && b.is_packed() && bits <= kMostPackedBits) return qint(bits, is_signed);
  if (bits > 64) return std::nullopt;
  return DType::integer(static_cast<int>(std::bit_ceil((bits + 7U) / 8)), is_signed);
}

}  // namespace plait
