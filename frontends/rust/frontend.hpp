// What rustc's bitcode and PTX mean beyond their instructions: references, slices and panics.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule::rust {

bool is_from_rustc(const llvm::Module& module);

struct Interface {
  Signature signature;
  /// Nothing where the debug information does not tell each type.
  std::optional<Contract> contract;
};
Interface interface_of(const llvm::Function& function);

/// By symbol.
using Interfaces = std::map<std::string, Interface>;
/// It needs the debug information, so it comes before that is cut down to lines.
Interfaces read_interfaces(const llvm::Module& module);
/// A function's references become its contract, unless one is stated for it.
void apply_interfaces(Unit& unit, Interfaces interfaces, llvm::ArrayRef<Contract> stated_contracts);

/// Whether a parameter of this type may be a whole slice: its address, and then its length.
bool may_be_slice(const Type& type);
/// Replaces the function by one that takes each of these parameters as an address and a length.
llvm::Function& split_slices(llvm::Function& function, Signature& signature, llvm::ArrayRef<unsigned> slices);

/// Turns each panic into a fault report, after which the function is left.
void report_panics(Unit& unit);

} // namespace ferrule::rust
