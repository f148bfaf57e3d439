// The frontend for LLVM bitcode and textual IR.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/ir/float_modes.hpp"

namespace ferrule {

Unit read_bitcode(const std::string& path, FrontendContext& context);

void refuse_what_cannot_run(const llvm::Module& module, const std::string& path);

/// Brings any producer's IR into the form that the linker expects.
Unit unit_from_ir(std::unique_ptr<llvm::Module> module, const std::string& path, const std::string& language);

/// Removes what the unit's code promises, and defines what it leaves undefined, except in what safe code vouches for.
void distrust(Unit& unit);

/// The functions of NVIDIA's maths library with these names, and what they call.
Unit read_libdevice(const std::vector<std::string>& names, FloatModes modes, FrontendContext& context);

} // namespace ferrule
