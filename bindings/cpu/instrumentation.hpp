// Makes compiled code show each access to the launch's Checker.
#pragma once

#include "bindings/cpu/host_machine.hpp"

#include <map>

namespace ferrule::cpu {

/// For its loads, stores and integer atomics. Models that access memory from the host call `check_access` themselves.
void instrument(llvm::Function& function, HostMachine& machine);

/// Keeps the order and scope of a PTX instruction on the access that it was lifted to, for `instrument` to find.
void attach_ordering(llvm::Instruction& access, Ordering ordering);

/// Makes each call through a pointer go to the function that `targets` then has for that address.
void redirect_indirect_calls(llvm::Module& module, HostMachine& machine,
                             const std::map<std::uint64_t, std::uint64_t>& targets);

} // namespace ferrule::cpu
