// The names under which a module is part of a host program.
#pragma once

#include <string>
#include <string_view>

namespace ferrule {

struct Embedding {
  /// An identifier, which is also the header's namespace.
  std::string name;
  /// Tells this module from others of its name, so that each header finds its own in a process that holds several.
  std::string fingerprint;

  /// Of the module's bytes. Their number, a u64, is in the symbol that has "_size" after this.
  std::string symbol() const { return "ferrule_module_" + name; }
  std::string unique_symbol() const { return symbol() + "_" + fingerprint; }
};

} // namespace ferrule
