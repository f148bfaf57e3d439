#include "linker/verdicts.hpp"

#include "abi/support/text.hpp"

namespace ferrule {

void refuse_trusted(Program& program) {
  for (const auto& [symbol, function] : program.functions) {
    if (!function.is_reported()) continue;
    const Verdicts* limited =
        function.past_limits_of.empty() ? nullptr : &program.functions.at(function.past_limits_of).verdicts.read();
    std::vector<std::string_view> properties;
    std::vector<Note> notes;
    for (const auto& [index, name, verdict] : llvm::enumerate(property_names, function.verdicts.read().all)) {
      if (verdict.status != Status::Trusted || (limited != nullptr && limited->all[index].status == Status::Trusted))
        continue;
      properties.push_back(name);
      notes.push_back({verdict.location.file.empty() ? function.definition().symbol->location : verdict.location,
                       concat(name, ": ", verdict.reason)});
    }
    if (notes.empty()) continue;
    if (limited != nullptr) {
      const auto limits = llvm::drop_begin(program.functions.at(function.past_limits_of).completed.conditions,
                                           function.completed.conditions.size());
      notes.push_back({{},
                       concat("to rule that out, add to its contract: requires ",
                              join(limits, " && ", [](const Expression& limit) { return to_string(limit); }))});
    }
    program.diagnostics.error(concat("--strict refuses ", quote(function.contract.name), ", which is trusted for ",
                                     join(properties, ", "), limited != nullptr ? " past its limits" : ""),
                              std::move(notes));
  }
}

Module describe_functions(const Program& program) {
  Module module;
  for (const LinkedFunction* listed : program.in_order()) {
    const LinkedFunction& function = *listed;
    if (!program.is_listed(function)) continue;
    const Symbol& defined = *function.definition().symbol;
    Body body{program.context.architecture, function.completed, defined.language, defined.location,
              function.verdicts.read(),     function.symbol};
    // A cubin can be inspected whatever it is for.
    if (const auto& code = function.definition().unit->machine_code; code && !code->fits)
      body.architecture = code->architecture;
    if (function.is_kernel) {
      body.overlaps_launches = defined.safety && defined.safety->overlaps_launches;
      body.uses_dynamic_shared = llvm::any_of(reachable_from({function.ir}),
                                              [](const llvm::GlobalValue* value) { return is_dynamic_shared(*value); });
    }
    module.functions.push_back({function.contract.name, {std::move(body)}});
  }
  return module;
}

} // namespace ferrule
