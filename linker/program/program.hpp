// What the linker's passes work on: the inputs of one link, for one architecture.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/ir/references.hpp"
#include "linker/program/options.hpp"

#include <deque>
#include <set>

namespace ferrule {

/// One unit's idea of a function.
struct View {
  Unit* unit = nullptr;
  const Symbol* symbol = nullptr;
  /// In the unit's IR, until the units are merged.
  llvm::Function* ir = nullptr;
  /// It has a body, though perhaps a weak one that lost.
  bool has_body = false;
  /// What the unit itself declares about the function.
  const Contract* contract = nullptr;
  /// How its parameters follow from the logical ones. Nothing means one for one.
  std::optional<Recipe> recipe;
};

/// Only check.cpp can write them. Until it has, all are `trusted`.
class ReadOnlyVerdicts {
public:
  const Verdicts& read() const { return verdicts_; }
  const Verdict& operator[](Property property) const { return verdicts_[property]; }

private:
  friend class VerdictWriter;
  Verdicts verdicts_;
};

/// A function that is not private to a unit.
struct LinkedFunction {
  std::string symbol;
  /// The definition comes first, if there is one.
  std::vector<View> views;
  bool is_defined = false;
  bool is_kernel = false;
  bool is_weak = false;
  bool is_live = false;

  /// Stated by the user, or else drafted from the signature.
  Contract contract;
  bool has_stated_contract = false;
  /// Of a kernel: when its contract was placed.
  std::size_t order = 0;
  /// The signature that all views are adapted to: the contract's, or else that of the view that says most.
  Signature logical;
  /// Where its views may agree less than they seem to. Nothing until they have been matched.
  std::optional<std::vector<Note>> signature_doubts;
  ReadOnlyVerdicts verdicts;
  /// The contract, with what it leaves unsaid inferred.
  Contract completed;
  /// In the merged module. Null if nothing there uses it.
  llvm::Function* ir = nullptr;
  /// The prover has followed all of its paths, and so has shown that its assumptions hold.
  bool was_executed = false;
  /// It has also shown that no divisor is 0, or -1 in a signed division.
  bool has_proper_divisors = false;
  /// Each access that could be guarded is proved or checked, though others may leave its bounds `trusted`.
  bool is_guarded = false;
  /// Of the body for the launches past a kernel's limits: that kernel's symbol.
  std::string past_limits_of;
  /// The first fault that the checks have found in it.
  std::optional<Diagnostic> refusal;

  bool has_bounds() const { return is_guarded || verdicts[Property::Bounds].status != Status::Trusted; }
  /// Whether a verdict may rest on the values that it computes.
  bool has_proofs() const { return was_executed || has_bounds(); }
  const View& definition() const { return views.front(); }
  /// Whether it stands at a boundary. An inline function that several inputs have a copy of does not.
  bool is_reported() const {
    const auto imports = [&](const View& view) { return !view.has_body && view.unit->path != definition().unit->path; };
    // Every function of safe code has a contract, but one with a C++ name is only a helper unless it is imported.
    const bool is_helper = is_defined && definition().symbol->safety && symbol.starts_with("_Z");
    return is_defined && is_live &&
           (is_kernel || (has_stated_contract && !is_helper) || is_libdevice() || llvm::any_of(views, imports));
  }
  /// Whether a safe frontend vouches for its own code.
  bool is_safe() const {
    const std::optional<Safety>& safety = definition().symbol->safety;
    return is_defined && safety && !safety->unsafe_block;
  }
  bool is_libdevice() const { return definition().unit->path == language::libdevice; }
};

enum class LinkMode : bool {
  /// Every symbol must be defined, and only kernels are exported.
  Module,
  /// For a unit that is linked later.
  Partial,
};

/// What the passes have found out about the link's machine code.
struct Binaries {
  /// The cubin that defines each of these symbols.
  llvm::StringMap<const Unit*> owners;
  /// For each of their kernels and its variants, the symbol in the cubin.
  std::map<std::string, std::string> entries;
  /// Those that go to nvJitLink, and what they take from the other inputs.
  std::vector<const Unit*> relocatable;
  std::set<std::string, std::less<>> exports;
  /// The image that they end in.
  std::optional<std::uint32_t> image;
};

struct Program {
  Program(const LinkOptions& options, FrontendContext& context, LinkMode mode)
      : options(options), context(context), mode(mode), diagnostics(context.diagnostics) {}

  const LinkOptions& options;
  FrontendContext& context;
  LinkMode mode;
  Diagnostics& diagnostics;

  std::deque<Unit> units;
  /// By symbol.
  std::map<std::string, LinkedFunction, std::less<>> functions;
  /// The definition of each function and variable that is not private, until the units are merged.
  llvm::StringMap<llvm::GlobalValue*> definitions;
  /// The units whose PTX goes to ptxas unchanged.
  std::vector<const Unit*> untouched;
  std::unique_ptr<llvm::Module> ir;
  Binaries binaries;

  /// Whether it is checked, and gets a row in the table of verdicts.
  bool is_listed(const LinkedFunction& function) const {
    return function.is_reported() || (mode == LinkMode::Partial && function.is_defined && !function.is_weak);
  }

  /// By name, with a kernel's variants in the order in which a launch tries them.
  std::vector<const LinkedFunction*> in_order() const;

  /// Whether its code is that of an untouched unit.
  bool is_untouched(const LinkedFunction& function) const {
    return function.past_limits_of.empty() && llvm::is_contained(untouched, function.definition().unit);
  }

  /// The body for the launches past the kernel's limits. Null if it has none.
  const LinkedFunction* find_past_limits(const LinkedFunction& kernel) const;

  const LinkedFunction* find(const llvm::Function& function) const {
    const auto found = functions.find(std::string_view(function.getName()));
    return found == functions.end() || function.hasLocalLinkage() ? nullptr : &found->second;
  }
};

/// 'scale', or for a mangled name 'ops::scale(float)'.
std::string quote_symbol(llvm::StringRef symbol);

/// Functions that the driver, ptxas or the linker itself provides.
bool is_system_call(llvm::StringRef symbol);

/// Whether it is a variable that kernels could tell a second copy of, in another image.
bool is_shared_state(const llvm::GlobalValue* value);

} // namespace ferrule
