#include "abi/support/diagnostic.hpp"

#include "abi/support/text.hpp"

#include <algorithm>

namespace ferrule {
namespace {

/// A file's name may hold a line break, or what a terminal would obey.
std::string prefix(const Location& location) {
  const std::string quoted = quote(to_string(location));
  return location.file.empty() ? "" : quoted.substr(1, quoted.size() - 2) + ": ";
}

} // namespace

std::string to_string(const Location& location) {
  std::string text = location.file;
  if (location.line != 0) text += concat(':', location.line);
  if (location.line != 0 && location.column != 0) text += concat(':', location.column);
  return text;
}

std::string to_string(const Diagnostic& diagnostic) {
  std::string text = concat(prefix(diagnostic.location),
                            diagnostic.severity == Severity::Error ? "error: " : "warning: ", diagnostic.headline);
  for (const Note& note : diagnostic.notes) text += concat("\n  ", prefix(note.location), note.text);
  return text;
}

Error::Error(std::vector<Diagnostic> diagnostics)
    : diagnostics_(std::move(diagnostics)),
      text_(join(diagnostics_, "\n", [](const Diagnostic& diagnostic) { return to_string(diagnostic); })) {}

Error::Error(std::string headline, std::vector<Note> notes)
    : Error(Location{}, std::move(headline), std::move(notes)) {}

Error::Error(Location location, std::string headline, std::vector<Note> notes)
    : Error(std::vector<Diagnostic>{{Severity::Error, std::move(location), std::move(headline), std::move(notes)}}) {}

void Diagnostics::add(Diagnostic diagnostic) {
  if (std::ranges::find(all_, diagnostic) == all_.end()) all_.push_back(std::move(diagnostic));
}

void Diagnostics::error(std::string headline, std::vector<Note> notes) {
  add({Severity::Error, {}, std::move(headline), std::move(notes)});
}

void Diagnostics::warning(std::string headline, std::vector<Note> notes) {
  add({Severity::Warning, {}, std::move(headline), std::move(notes)});
}

void Diagnostics::throw_if_errors() const {
  if (std::ranges::any_of(all_, [](const Diagnostic& found) { return found.severity == Severity::Error; }))
    throw Error(all_);
}

} // namespace ferrule
