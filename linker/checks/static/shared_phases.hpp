// That safe code has a barrier between any two uses of a shared array that could race.
//
// All threads pass the same barriers, so two accesses can be concurrent in only two ways: a path without a barrier
// leads from one to the other, or both lie in code that threads enter by different branches.
#pragma once

#include "linker/analysis/divergence.hpp"

namespace ferrule::static_checks {

using ReportRace = llvm::function_ref<void(std::string headline, std::vector<Note> notes)>;

bool has_shared_phases(const llvm::Function& function);
void find_phase_races_on_paths(const CheckedFunction& function, ReportRace report);
void find_phase_races_between_branches(const CheckedFunction& function, Divergence& divergence, ReportRace report);

} // namespace ferrule::static_checks
