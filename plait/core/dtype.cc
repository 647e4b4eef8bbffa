#include "plait/core/dtype.h"

#include <array>
#include <ostream>

namespace plait {
namespace {

constexpr std::array kAll = {DType::kBool,   DType::kInt8,    DType::kInt16,    DType::kInt32,
                             DType::kInt64,  DType::kUInt8,   DType::kUInt16,   DType::kUInt32,
                             DType::kUInt64, DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                             DType::kFloat64};

// By `DType::Kind`.
constexpr std::array kPrefixes = {"bool", "int", "uint", "float", "bfloat"};
constexpr std::array kShortPrefixes = {"bool", "i", "u", "f", "bf"};

std::string spell(DType dtype, const std::array<const char*, 5>& prefixes) {
  const std::string prefix = prefixes[static_cast<size_t>(dtype.kind())];
  return dtype.is_bool() ? prefix : prefix + std::to_string(dtype.bits());
}

}  // namespace

std::span<const DType> DType::all() { return kAll; }

std::optional<DType> DType::from_name(std::string_view name) {
  for (const DType dtype : kAll) {
    if (name == dtype.short_name() || name == dtype.name()) return dtype;
  }
  return std::nullopt;
}

std::string DType::name() const { return spell(*this, kPrefixes); }
std::string DType::short_name() const { return spell(*this, kShortPrefixes); }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << dtype.name(); }

std::optional<DType> promote(DType a, DType b) {
  if (a == b || b.is_bool()) return a;
  if (a.is_bool()) return b;
  if (a.is_float() != b.is_float()) return a.is_float() ? a : b;
  if (a.is_float() && a.bits() == b.bits()) return DType::kFloat32;
  if (a.is_float() || a.kind() == b.kind()) return a.bits() > b.bits() ? a : b;
  const int signed_bits = a.is_signed() ? a.bits() : b.bits();
  const int unsigned_bits = a.is_signed() ? b.bits() : a.bits();
  for (const DType dtype : kAll) {
    if (dtype.is_signed() && dtype.bits() >= signed_bits && dtype.bits() > unsigned_bits) {
      return dtype;
    }
  }
  return std::nullopt;
}

}  // namespace plait
