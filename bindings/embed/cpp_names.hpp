// A contract's names as C++ identifiers.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace ferrule {

/// `name` itself wherever C++ allows it. Other letters become '_', and a keyword or a common macro gets one at its end.
std::string cpp_identifier(std::string_view name);

/// Hands out each identifier once.
class CppScope {
public:
  explicit CppScope(std::set<std::string> taken = {}) : taken_(std::move(taken)) {}

  std::string claim(std::string_view name);

private:
  std::set<std::string> taken_;
};

} // namespace ferrule
