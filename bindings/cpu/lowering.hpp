// From lifted PTX to IR that a CPU can run.
#pragma once

#include "bindings/cpu/host_machine.hpp"

namespace ferrule::cpu {

struct Lowered {
  /// For each kernel, the bytes of its static shared variables. Dynamic shared memory follows them.
  std::map<const llvm::Function*, std::uint64_t> static_shared;
  /// For each function that the CPU device cannot run, the first instruction at fault.
  std::map<const llvm::GlobalValue*, Note> unsupported;
};
Lowered lower_for_host(llvm::Module& module, HostMachine& machine);

/// Adds a function of the type CompiledKernel::entry, which runs one thread of `kernel`, or else a whole block.
llvm::Function* create_entry(llvm::Function& kernel, bool one_thread);

} // namespace ferrule::cpu
