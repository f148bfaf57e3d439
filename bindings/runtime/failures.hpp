// What a binding needs to know of an exception, to pass it on in its host's terms.
#pragma once

#include "abi/fault.hpp"

namespace ferrule {

/// Whether the module or the arguments were at fault, so that nothing has run.
inline bool is_refusal(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) != nullptr && dynamic_cast<const KernelFault*>(&error) == nullptr &&
         dynamic_cast<const EnvironmentError*>(&error) == nullptr;
}

/// Without the "error: " in front, which the host's own kind of error makes needless.
inline const char* bare_message(const std::exception& error) {
  constexpr std::string_view prefix = "error: ";
  return error.what() + (std::string_view(error.what()).starts_with(prefix) ? prefix.size() : 0);
}

} // namespace ferrule
