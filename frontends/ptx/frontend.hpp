// The frontend for PTX.
#pragma once

#include "frontends/frontend.hpp"

namespace ferrule {

Unit read_ptx(const std::string& path, FrontendContext& context);

/// For PTX that another frontend had its producer emit. `name` stands for the text in errors.
Unit unit_from_ptx(std::string text, const std::string& name, FrontendContext& context);

/// `text` with another `.version` and `.target`, and nothing that ptxas would refuse in its comments.
std::string retarget_ptx(std::string_view text, int version, Architecture architecture);

} // namespace ferrule
