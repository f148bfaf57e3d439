#include "linker/report/finding.hpp"

#include "abi/support/text.hpp"

namespace ferrule {

Finding Finding::guarded(std::string reason, Location location) {
  return {Kind::Guarded, std::move(reason), std::move(location)};
}

Finding Finding::assumed(Location location) {
  return {Kind::Assumed, "it holds if the 'assume' clauses do, which no launch checks", std::move(location)};
}

Finding Finding::undecided(std::string reason, Location location) {
  return {Kind::Undecided, std::move(reason), std::move(location)};
}

Finding Finding::violation(std::string headline, std::vector<Note> notes) {
  return {Kind::Certain, headline, notes.front().location, std::move(headline), std::move(notes)};
}

Finding Finding::counterexample(const Contract& contract, const std::string& fault, std::vector<Note> notes,
                                Advice advice) {
  std::vector<std::string> launch = {"it " + fault};
  for (const Note& note : notes)
    if (note.location.file.empty()) launch.push_back(note.text);
  if (const std::string variant = describe_variant(contract); !variant.empty())
    notes.push_back({{}, "in its body for " + variant});
  return {advice.text.empty() ? Kind::Certain : Kind::Possible,
          join(launch, "; "),
          notes.front().location,
          concat(quote(contract.name), ' ', fault),
          std::move(notes),
          std::move(advice)};
}

} // namespace ferrule
