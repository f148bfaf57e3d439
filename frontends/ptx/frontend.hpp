// The frontend for PTX.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

Unit read_ptx(const std::string& path, FrontendContext& context);

/// For PTX that another frontend had its producer emit. `name` stands for the text in errors.
Unit unit_from_ptx(std::string text, const std::string& name, FrontendContext& context);

/// `text` with the lines of its notes left empty, and its strings spelled for ptxas.
std::string without_notes(std::string_view text);

/// `text` with another `.version` and `.target`, and nothing that ptxas would refuse in its comments.
std::string retarget_ptx(std::string_view text, int version, Architecture architecture);

} // namespace ferrule
