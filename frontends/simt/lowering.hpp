// From Clang's IR of checked code to a unit. lowering.cpp runs the steps below in order.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/simt/dialect.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/PassManager.h>

namespace ferrule::simt {

Unit lower(std::unique_ptr<llvm::Module> module, Boundaries boundaries, const std::string& path,
           FrontendContext& context, const Dialect& dialect);

/// The functions that the library declares, and that the steps replace.
namespace marker {
constexpr llvm::StringLiteral subscript = "ferrule.subscript";
constexpr llvm::StringLiteral fault = "ferrule.fault";
constexpr llvm::StringLiteral guard = "ferrule.guard";
constexpr llvm::StringLiteral masked = "ferrule.masked";
constexpr llvm::StringLiteral spans = "ferrule.spans";
constexpr llvm::StringLiteral loop_condition = "ferrule.loop_condition";
constexpr llvm::StringLiteral shared = "ferrule.shared";
constexpr llvm::StringLiteral phase = "ferrule.phase";
constexpr llvm::StringLiteral release = "ferrule.release";
constexpr llvm::StringLiteral clear_shared = "ferrule.clear_shared";
constexpr llvm::StringLiteral cluster_size = "ferrule.cluster_size";
constexpr llvm::StringLiteral cluster_index = "ferrule.cluster_index";
constexpr llvm::StringLiteral sync_cluster = "ferrule.sync_cluster";
} // namespace marker

/// The last operand of marker::phase, as in the library.
enum class Phase : std::uint8_t { Owning, Reading, Updating, Unowned, ReadingRemote, UpdatingRemote };

inline bool is_remote(Phase phase) { return phase >= Phase::ReadingRemote; }

inline bool is_guard(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&value);
  return call != nullptr && call->getCalledOperand()->getName() == marker::guard;
}

/// Whether it calls a function of another input. Markers and intrinsics have a dot in their names.
bool is_import(const llvm::Instruction& instruction);

/// The calls of `callee`, in reverse post-order.
std::vector<llvm::CallInst*> find_calls(llvm::Function& function, llvm::StringRef callee);

// definedness.cpp
/// Gives a meaning to all that C++ leaves undefined, before anything can take advantage of it.
void define_behaviour(llvm::Function& function);
/// Zeroes each variable where its life begins. In code that nobody has checked, a jump may hide that place, so there
/// it is done once for each call.
void zero_variables(llvm::Function& function, bool is_checked);

// large_results.cpp
/// Makes each private function whose result cannot fit in registers return it through a pointer.
void return_large_results_in_memory(llvm::Module& module);

// entries.cpp
/// Gives a kernel or an exported function its physical parameters.
void open_entry(llvm::Function& function, const Boundary& boundary);
/// Gives an imported function its physical parameters.
void open_import(llvm::Function& function, const Boundary& boundary);

// launch_facts.cpp
/// At the start of a kernel. Returns each physical parameter, with each size as an i64.
std::vector<llvm::Value*> assume_contract(llvm::IRBuilder<>& ir, const Boundary& boundary);
void fold_launch_shape(llvm::Function& kernel, const Contract& contract);

// guards.cpp
void locate_faults(llvm::Function& function);
void lower_guards(llvm::Function& function);

// loops.cpp
/// Makes a loop end if its condition comes from a failed check, whose zeros might keep it going for ever.
void bound_loops(llvm::Function& function, llvm::FunctionAnalysisManager& analyses, const Dialect& dialect);
/// Removes the votes that bound_loops() added, where no check is left to fail. Returns whether there was any.
bool remove_idle_votes(llvm::Function& function);

// shared_memory.cpp
/// Takes each array to the start of the function, so that unrolling a loop does not multiply it, and
/// puts a barrier where a loop reuses the memory of one of the library's collectives.
void hoist_shared_memory(llvm::Function& function);
/// Tags each access with its phase for the linker's check, and gives each array its memory.
void lower_shared_memory(llvm::Function& function, bool is_fully_safe);

// clusters.cpp
/// `kernel` is null for any other function, which is refused if it uses clusters.
void fold_cluster_size(llvm::Function& function, const Contract* kernel, Architecture architecture);

struct PhasedAccess {
  const llvm::Instruction* instruction;
  const llvm::MDNode* array;
  Phase phase;
  bool writes;
};
/// Refuses a barrier that only some of a cluster's blocks may reach, and races between blocks.
void check_cluster_phases(llvm::Function& kernel, llvm::ArrayRef<PhasedAccess> accesses);
/// Gives the cluster's markers their instructions.
void lower_cluster_operations(llvm::Function& kernel, bool has_remote_accesses);
/// The address of the same shared memory in the block of that rank.
llvm::Value* emit_remote_address(llvm::IRBuilder<>& ir, llvm::Value* address, llvm::Value* rank);

} // namespace ferrule::simt
