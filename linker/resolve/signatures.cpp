// Matches every view of a function against one logical signature, as deep as both go, and finds the recipe that
// explains each producer's habits.
#include "abi/support/text.hpp"
#include "abi/type_match.hpp"
#include "frontends/ir/draft.hpp"
#include "frontends/rust/frontend.hpp"
#include "linker/resolve/passes.hpp"
#include "linker/resolve/pointer_parameters.hpp"
#include "linker/resolve/ptx_usage.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {
namespace {

using Depth = Signature::Depth;

/// One party to a comparison.
struct Side {
  /// "its contract", "caller.cu"
  std::string who;
  Note note;
  Signature signature;
};

Signature signature_of(const Contract& contract, const Recipe& recipe) {
  Signature signature{.depth = Depth::Source, .result = contract.result};
  for (const RecipeStep& step : recipe)
    signature.parameters.push_back({step.value.op == Operator::Name ? step.value.name : "", step.type});
  return signature;
}

Recipe identity_recipe(Contract contract) {
  contract.recipe.reset();
  return contract.effective_recipe();
}

Side side_of(const Contract& contract, std::string who) {
  return {std::move(who), {contract.location, "the contract"}, signature_of(contract, identity_recipe(contract))};
}

Side side_of(const View& view) {
  return {view.unit->path,
          {view.symbol->location, concat(view.has_body ? "defined" : "declared", " in ", view.symbol->language)},
          view.symbol->signature};
}

/// Numba gives a function that returns nothing a null pointer to return.
bool has_dummy_result(const View& view) {
  const Signature& signature = view.symbol->signature;
  if (signature.depth == Depth::Source || signature.result.size != 8 || signature.result.is_aggregate() ||
      signature.result.is(ScalarClass::Float))
    return false;
  if (!view.has_body)
    return llvm::all_of(view.ir->users(),
                        [](const llvm::User* call) { return llvm::isa<llvm::CallInst>(call) && call->use_empty(); });
  return llvm::all_of(*view.ir, [](const llvm::BasicBlock& block) {
    const auto* exit = llvm::dyn_cast<llvm::ReturnInst>(block.getTerminator());
    const auto* value = exit == nullptr ? nullptr : llvm::dyn_cast_or_null<llvm::Constant>(exit->getReturnValue());
    return exit == nullptr || (value != nullptr && value->isNullValue());
  });
}

/// How many of the last parameters are the scratch pointers that Triton appends, if the kernel does not use them.
std::size_t unused_scratch_pointers(const View& view) {
  if (!view.ir->hasFnAttribute("nvvm.reqntid") || view.symbol->signature.depth == Depth::Source) return 0;
  std::size_t count = 0;
  for (std::size_t index = view.ir->arg_size(); index-- > 0 && count < 2; ++count)
    if (!view.ir->getArg(index)->use_empty() || !view.symbol->signature.parameters[index].type.is(Type::Kind::Pointer))
      break;
  return count;
}

/// For compiled code that arrives without a recipe: flattened structs, or Triton's scratch pointers.
std::optional<Recipe> guess_recipe(const Contract& contract, const View& view) {
  const std::size_t physical = view.ir->arg_size();
  Recipe recipe = identity_recipe(contract);
  if (physical == recipe.size() || view.symbol->signature.depth == Depth::Source) return std::nullopt;
  if (physical > recipe.size() && physical - recipe.size() <= unused_scratch_pointers(view)) {
    recipe.resize(physical, {RecipeStep::Kind::Computed, Expression::constant(0), Type::pointer_to({})});
    return recipe;
  }
  Recipe flattened;
  for (const RecipeStep& step : recipe) {
    if (!step.type.is(Type::Kind::Struct))
      flattened.push_back(step);
    else
      for (const Field& leaf : leaves(step.type))
        flattened.push_back({RecipeStep::Kind::Field, step.value, leaf.type, leaf.offset});
  }
  return flattened.size() == physical ? std::optional(flattened) : std::nullopt;
}

using Slices = llvm::SmallVector<unsigned>;

/// The parameters that each carry an address of `recipe`'s and the length after it. None unless the rest then fits.
Slices find_slices(const Recipe& recipe, const Signature& physical) {
  Slices slices;
  std::size_t step = 0;
  for (const auto& [index, entry] : llvm::enumerate(physical.parameters)) {
    const bool is_slice = step + 1 < recipe.size() && recipe[step].type.is(Type::Kind::Pointer) &&
                          recipe[step + 1].type.is_integer() && rust::may_be_slice(entry.type);
    if (is_slice) slices.push_back(index);
    step += is_slice ? 2 : 1;
  }
  return step == recipe.size() ? slices : Slices();
}

/// Follows an array by its extent wherever the code takes a slice.
Recipe with_lengths(const Contract& contract, const Signature& physical, bool passes_sizes) {
  Recipe recipe;
  std::size_t entry = 0;
  for (const auto& [slot, step] : llvm::enumerate(identity_recipe(contract))) {
    if (!passes_sizes && contract.is_derived(slot)) continue;
    recipe.push_back(step);
    const bool is_slice = entry < physical.parameters.size() && rust::may_be_slice(physical.parameters[entry].type);
    ++entry;
    const ArraySpec array = contract.parameters[slot].array.value_or(ArraySpec());
    if (const Size extent = array.extents.size() == 1 ? array.extents.front() : Size();
        is_slice && extent && array.strides.empty())
      recipe.push_back({RecipeStep::Kind::Computed, *extent, Type::of(Scalar::U64)});
  }
  return recipe;
}

class Matcher {
public:
  Matcher(LinkedFunction& function, Program& program)
      : function_(function), program_(program), diagnostics_(program.diagnostics) {}

  void run(const std::string& name) {
    const Side reference = function_.has_stated_contract ? side_of(function_.contract, "its contract") : deepest_side();
    function_.logical = reference.signature;
    const View& first = function_.views.front();
    if (!function_.has_stated_contract) {
      if (reference.signature.depth == Depth::Sizes) mark_pointer_parameters(function_.logical, *first.ir);
      function_.contract = draft_contract(name, function_.is_kernel ? FunctionKind::Kernel : FunctionKind::Device,
                                          function_.logical, first.symbol->location);
    }
    function_.signature_doubts.emplace();
    for (View& view : function_.views) match(view, reference);
    if (function_.is_kernel) function_.contract.recipe = first.recipe;
  }

private:
  Side deepest_side() const {
    Side side = side_of(
        *std::ranges::max_element(function_.views, {}, [](const View& view) { return view.symbol->signature.depth; }));
    const auto returns_nothing = [](const View& view) { return view.symbol->signature.result.is(Type::Kind::Void); };
    if (llvm::any_of(function_.views, returns_nothing) && llvm::all_of(function_.views, [&](const View& view) {
          return returns_nothing(view) || has_dummy_result(view);
        }))
      side.signature.result = {};
    return side;
  }

  void match(View& view, Side reference) {
    const bool is_definition = &view == function_.views.data() && function_.is_defined;
    // A declaration of safe code that could not be fitted has been refused already.
    if (view.symbol->safe_declaration && function_.has_stated_contract) return;
    const Contract* contract = &function_.contract;
    if (is_definition) {
      view.recipe = contract->recipe;
    } else if (view.contract != nullptr) {
      // A caller's contract stands between its code and the function.
      Side declared = side_of(*view.contract, view.unit->path);
      declared.note.text = "declared in " + view.symbol->language;
      if (!compare(reference, declared)) return;
      contract = view.contract;
      view.recipe = contract->recipe;
    }
    split_slices(view, *contract);
    if (!view.recipe) view.recipe = guess_recipe(*contract, view);
    if (view.recipe) reference.signature = signature_of(*contract, *view.recipe);
    if (view.recipe && !function_.is_kernel) check_recipe(*view.recipe, is_definition);

    Side side = side_of(view);
    if (reference.signature.result.is(Type::Kind::Void) && has_dummy_result(view)) side.signature.result = {};
    if (compare(reference, side, view.recipe.has_value())) judge(view, reference.signature);
  }

  /// rustc passes a slice as one parameter of 16 bytes, where the ABI has two.
  void split_slices(View& view, const Contract& contract) {
    Signature& physical = view.unit->symbols.at(function_.symbol).signature;
    if (physical.depth == Depth::Source) return;
    Slices slices = find_slices(view.recipe.value_or(identity_recipe(contract)), physical);
    for (const bool passes_sizes : {true, false}) {
      if (!slices.empty() || view.recipe) break;
      const Recipe recipe = with_lengths(contract, physical, passes_sizes);
      slices = find_slices(recipe, physical);
      if (!slices.empty()) view.recipe = recipe;
    }
    if (slices.empty()) return;
    const bool is_definition = program_.definitions.lookup(function_.symbol) == view.ir;
    view.ir = &rust::split_slices(*view.ir, physical, slices);
    view.unit->ptx.reset();
    if (is_definition) program_.definitions[function_.symbol] = view.ir;
  }

  /// A call knows less than a launch: only what the contract says about each array.
  void check_recipe(const Recipe& recipe, bool is_definition) {
    const Contract& contract = function_.contract;
    for (std::size_t slot = 0; slot < contract.parameters.size() && !is_definition; ++slot) {
      if (llvm::none_of(recipe, [&](const RecipeStep& step) {
            return step.kind != RecipeStep::Kind::Computed && step.value.slot == slot;
          }))
        diagnostics_.error(concat("a caller's recipe for ", quote(contract.name), " leaves out ",
                                  quote(contract.parameters[slot].name)),
                           {{contract.location, "the contract"}});
    }
  }

  bool compare(const Side& reference, const Side& other, bool through_recipe = false) {
    const std::string name = quote_symbol(function_.symbol);
    const auto& ours = reference.signature.parameters;
    const auto& theirs = other.signature.parameters;
    if (ours.size() != theirs.size()) {
      diagnostics_.error(concat(name, " has ", plural(ours.size(), "parameter"), " in ",
                                through_recipe ? "its recipe" : reference.who, ", but ", theirs.size(), " in ",
                                other.who),
                         {reference.note, other.note});
      return false;
    }
    bool agree = true;
    const auto compare_part = [&](const std::string& part, const Type& left, const Type& right) {
      const auto detail = find_mismatch(left, right, function_.is_kernel ? Widening::None : Widening::To32Bits);
      if (!detail) return;
      const std::string first = to_string(left);
      const std::string second = to_string(right);
      std::vector<Note> notes = {reference.note, other.note};
      if (!detail->empty()) notes.push_back({{}, *detail});
      diagnostics_.error(
          first == second
              ? concat(part, " of ", name, " is ", first, ", which differs between ", reference.who, " and ", other.who)
              : concat(part, " of ", name, " is ", first, " in ", reference.who, ", but ", second, " in ", other.who),
          std::move(notes));
      agree = false;
    };
    for (std::size_t index = 0; index < ours.size(); ++index) {
      const std::string& label = ours[index].name.empty() ? theirs[index].name : ours[index].name;
      compare_part(label.empty() ? concat("parameter ", index + 1) : "parameter " + quote(label), ours[index].type,
                   theirs[index].type);
    }
    compare_part("the result", reference.signature.result, other.signature.result);
    return agree;
  }

  /// The views agree. This weighs how much that says.
  void judge(const View& view, const Signature& expected) {
    std::vector<Note>& doubts = *function_.signature_doubts;
    const Symbol& symbol = *view.symbol;
    const auto doubt_float = [&](const std::string& use, const Type& declared) {
      if (!declared.is_integer() && !declared.is(Type::Kind::Pointer)) return;
      const std::string doubt = concat(view.unit->path, ' ', use, " of ", quote_symbol(function_.symbol),
                                       " as a float, but it is declared ", to_string(declared));
      diagnostics_.add({Severity::Warning, symbol.location, doubt});
      doubts.push_back({symbol.location, doubt});
    };
    for (const auto& [index, physical, logical] : llvm::enumerate(symbol.signature.parameters, expected.parameters))
      if (physical.used_as_float) doubt_float(concat("reads parameter ", index + 1), logical.type);
    if (symbol.signature.returns_float) doubt_float("writes the result", expected.result);
    if (symbol.signature.depth == Depth::Sizes && view.has_body && function_.has_stated_contract && doubts.empty()) {
      if (const auto use = find_other_use(*view.ir, expected)) {
        const std::string doubt = concat(quote_symbol(function_.symbol), " in ", view.unit->path, ' ', *use);
        diagnostics_.add({Severity::Warning, symbol.location, doubt});
        doubts.push_back({symbol.location, doubt});
      }
    }
    const auto is_untyped = [](const Type& type) { return type.is(Type::Kind::Slot) || type.is(Type::Kind::Bytes); };
    const bool has_untyped = is_untyped(symbol.signature.result) ||
                             llvm::any_of(symbol.signature.parameters,
                                          [&](const Signature::Entry& entry) { return is_untyped(entry.type); });
    // A mangled name spells out the types.
    if (symbol.signature.depth == Depth::Sizes && has_untyped && !function_.has_stated_contract &&
        !function_.symbol.starts_with("_Z") && !function_.is_libdevice())
      doubts.push_back({symbol.location, "PTX states only sizes, and no contract states the types"});
  }

  LinkedFunction& function_;
  Program& program_;
  Diagnostics& diagnostics_;
};

} // namespace

void match_signatures(Program& program) {
  // A C++ function goes by its plain name, unless another one has that too.
  std::map<std::string, int> claims;
  for (const auto& [symbol, function] : program.functions) ++claims[plain_name(symbol)];
  for (auto& [symbol, function] : program.functions) {
    // Its recipe has been refused already.
    if (fills_struct(function.contract)) continue;
    const std::string plain = plain_name(symbol);
    const bool usable =
        claims[plain] == 1 && llvm::all_of(plain, [](char letter) { return llvm::isAlnum(letter) || letter == '_'; });
    Matcher(function, program).run(usable ? plain : symbol);
  }
}

} // namespace ferrule
