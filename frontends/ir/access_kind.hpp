// The ways in which an instruction can access memory.
#pragma once

#include <array>
#include <cstdint>

namespace ferrule {

enum class AccessKind : std::uint8_t { Load, Store, Update, AtomicLoad, AtomicStore };
/// Writes come first.
constexpr std::array all_access_kinds = {AccessKind::Store, AccessKind::Update, AccessKind::AtomicStore,
                                         AccessKind::Load, AccessKind::AtomicLoad};
constexpr bool writes(AccessKind kind) { return kind != AccessKind::Load && kind != AccessKind::AtomicLoad; }
constexpr bool reads(AccessKind kind) { return kind != AccessKind::Store && kind != AccessKind::AtomicStore; }
constexpr bool is_atomic(AccessKind kind) { return kind != AccessKind::Load && kind != AccessKind::Store; }

} // namespace ferrule
