#include "sim/ptx/type.h"

#include <utility>

namespace pysuper::sim {
namespace {

using enum Family;

constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"pred", kPred},
    {"b1", {bits, 1}},
    {"b8", {bits, 8}},
    {"b16", kB16},
    {"b32", kB32},
    {"b64", kB64},
    {"b128", {bits, 128}},
    {"u4", {unsigned_int, 4}},
    {"u8", {unsigned_int, 8}},
    {"u16", {unsigned_int, 16}},
    {"u16x2", {unsigned_int, 16, 2}},
    {"u32", {unsigned_int, 32}},
    {"u64", {unsigned_int, 64}},
    {"s4", {signed_int, 4}},
    {"s8", {signed_int, 8}},
    {"s16", {signed_int, 16}},
    {"s16x2", {signed_int, 16, 2}},
    {"s32", kS32},
    {"s64", {signed_int, 64}},
    {"f16", kF16},
    {"f16x2", {ieee, 16, 2}},
    {"bf16", kBF16},
    {"bf16x2", {bfloat, 16, 2}},
    {"tf32", kTF32},
    {"f32", kF32},
    {"f32x2", {ieee, 32, 2}},
    {"f64", kF64},
    {"e4m3", {e4m3, 8}},
    {"e4m3x2", {e4m3, 8, 2}},
    {"e5m2", {e5m2, 8}},
    {"e5m2x2", {e5m2, 8, 2}},
    {"e2m1", kE2M1},
    {"e2m1x2", {e2m1, 4, 2}},
    {"e2m3", {e2m3, 8}},
    {"e2m3x2", {e2m3, 8, 2}},
    {"e3m2", {e3m2, 8}},
    {"e3m2x2", {e3m2, 8, 2}},
    {"ue4m3", kUE4M3},
    {"ue8m0", kUE8M0},
    {"ue8m0x2", {ue8m0, 8, 2}},
};

constexpr std::pair<std::string_view, Space> kSpaces[] = {
    {"shared", Space::shared},     {"shared::cta", Space::shared}, {"shared::cluster", Space::shared},
    {"local", Space::local},       {"param", Space::param},        {"param::entry", Space::param},
    {"param::func", Space::param}, {"const", Space::constant},     {"global", Space::global},
    {"reg", Space::reg},
};

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  for (const auto& [known, type] : kTypes) {
    if (known == name) return type;
  }
  return std::nullopt;
}

std::optional<Space> space_named(std::string_view name) {
  for (const auto& [known, space] : kSpaces) {
    if (known == name) return space;
  }
  return std::nullopt;
}

}  // namespace pysuper::sim
