// What a compiled unit says beyond its code: contracts, and the language and source types of its functions.
// docs/abi.md specifies both forms.
#pragma once

#include "frontends/context/context.hpp"

#include <llvm/Support/JSON.h>

namespace ferrule {

/// Comment lines to put after the end of the unit's PTX, which is `code`.
std::string notes_as_comments(const Unit& unit, std::string_view code);
/// `text` with such comment lines left empty.
std::string without_note_lines(std::string_view text);
void read_notes_from_comments(std::string_view text, Unit& unit, FrontendContext& context);

void write_notes_as_metadata(Unit& unit);
/// Takes the metadata out of the IR. What safe code vouched for counts only in bitcode, since text may have been
/// edited.
void read_notes_from_metadata(Unit& unit, FrontendContext& context);

llvm::json::Value to_json(const Type& type);
llvm::json::Value to_json(const Location& location);
/// Paths need not be UTF-8, but JSON must be.
llvm::json::Value json_text(llvm::StringRef text);

} // namespace ferrule
