// Whether two views of one value agree, as deep as both of them go.
#pragma once

#include "abi/type.hpp"

namespace ferrule {

/// PTX passes a device function's small scalars in 32 bits, and a kernel's at their own size.
enum class Widening : bool { None, To32Bits };

/// Nothing if the views agree. Otherwise the difference, or "" where the two types' names say it all.
std::optional<std::string> find_mismatch(const Type& left, const Type& right, Widening widening = Widening::None);

/// The scalar inside a one-field wrapper, or `type` itself.
const Type& unwrap(const Type& type);

} // namespace ferrule
