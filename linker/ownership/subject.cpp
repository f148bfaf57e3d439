#include "linker/ownership/subject.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"

#include <llvm/Analysis/PostDominators.h>

namespace ferrule::ownership {

namespace {

std::uint64_t required_alignment(const Expression& condition, std::size_t slot) {
  const auto& operands = condition.operands;
  if (condition.op == Operator::And)
    return std::max(required_alignment(operands[0], slot), required_alignment(operands[1], slot));
  if (condition.op != Operator::Aligned || operands[0].slot != slot) return 1;
  return llvm::MinAlign(static_cast<std::uint64_t>(std::max<Integer>(try_evaluate(operands[1], {}).value_or(1), 1)),
                        4096);
}

} // namespace

Subject::Subject(const Program& program, const LinkedFunction& function, llvm::Function& ir, const Summaries& summaries,
                 llvm::FunctionAnalysisManager& analyses)
    : program(program), function(function), contract(function.contract), ir(ir), analyses(analyses),
      places(ir, analyses), provenance(ir, places, function.is_kernel), summaries_(summaries) {
  summary.function = &function;
  summary.arrays.resize(contract.parameters.size());
  summary.verdicts.all.fill(Verdict::proved());
  summary.verdicts[Property::Signature] = function.verdicts[Property::Signature];
  summary.races_elsewhere = Verdict::proved();
  // A device function has its logical parameters by now. A kernel keeps those of its recipe.
  const Recipe recipe = function.is_kernel ? contract.effective_recipe() : Recipe();
  for (const llvm::Argument& argument : ir.args()) {
    if (function.is_kernel && recipe[argument.getArgNo()].kind != RecipeStep::Kind::Argument) continue;
    const std::size_t slot = function.is_kernel ? recipe[argument.getArgNo()].value.slot : argument.getArgNo();
    if (!contract.parameters[slot].array || !argument.getType()->isPointerTy() || argument.hasByValAttr()) continue;
    slots_[&argument] = slot;
    ArraySummary& array = summary.arrays[slot];
    // The checked copy has no claims, so that nothing in it is folded by them.
    const llvm::Argument& original = *function.ir->getArg(argument.getArgNo());
    array.is_exclusive = original.hasNoAliasAttr();
    array.is_read_only = original.hasAttribute(llvm::Attribute::ReadOnly);
    array.dereferenceable = original.getDereferenceableBytes();
  }
}

std::optional<std::size_t> Subject::slot_of(const llvm::Value* object) const {
  const auto found = slots_.find(object);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

const Summary* Subject::summary_of(const llvm::Function& callee) const {
  const auto found = summaries_.find(&callee);
  return found == summaries_.end() ? nullptr : &found->second;
}

std::optional<std::uint64_t> Subject::size_of(const llvm::Value* object) const {
  const llvm::DataLayout& layout = ir.getDataLayout();
  if (const auto slot = slot_of(object)) {
    const auto span = span_of(contract.parameters[*slot], Environment());
    return span ? std::optional(static_cast<std::uint64_t>(*span)) : std::nullopt;
  }
  if (const auto* local = llvm::dyn_cast<llvm::AllocaInst>(object)) {
    const auto size = local->getAllocationSize(layout);
    return size ? std::optional(size->getFixedValue()) : std::nullopt;
  }
  if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object); global != nullptr && !global->isDeclaration())
    return layout.getTypeAllocSize(global->getValueType());
  if (is_private(object)) return layout.getTypeAllocSize(llvm::cast<llvm::Argument>(object)->getParamByValType());
  return std::nullopt;
}

std::uint64_t Subject::alignment_of(const llvm::Value* object) const {
  const std::uint64_t own = object->getPointerAlignment(ir.getDataLayout()).value();
  const auto slot = slot_of(object);
  if (!slot) return own;
  std::uint64_t known = std::max(own, contract.parameters[*slot].alignment());
  for (const Expression& requirement : contract.requirements)
    known = std::max(known, required_alignment(requirement, *slot));
  return known;
}

std::string Subject::describe(const llvm::Value* object) const {
  if (const auto slot = slot_of(object)) return quote(contract.parameters[*slot].name);
  if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object))
    return is_dynamic_shared(*global) ? "dynamic shared memory" : quote_symbol(object->getName());
  // Inlining adds suffixes to a variable's name.
  const llvm::StringRef name = object->getName().split('.').first;
  return name.empty() ? "a local array" : quote(name);
}

bool Subject::is_certain(const llvm::Instruction& instruction) {
  return analyses.getResult<llvm::PostDominatorTreeAnalysis>(ir).dominates(instruction.getParent(),
                                                                           &ir.getEntryBlock());
}

Evidence Subject::evidence(const llvm::Instruction& instruction) const {
  for (const llvm::DILocation* place = instruction.getDebugLoc(); place != nullptr; place = place->getInlinedAt()) {
    const auto author = program.functions.find(std::string_view(place->getScope()->getSubprogram()->getName()));
    if (author != program.functions.end() && author->second.is_reported() && !author->second.is_libdevice())
      return {location_of(instruction), author->second.definition().symbol->language};
  }
  return {location_of(instruction), function.definition().symbol->language};
}

Note Subject::note(const llvm::Instruction& instruction, std::string_view what) const {
  const Evidence found = evidence(instruction);
  return {found.location, concat(what, ", in ", found.language)};
}

void Subject::doubt(Property property, const std::string& reason, const llvm::Instruction& instruction) {
  if (summary.verdicts[property].status != Status::Trusted)
    summary.verdicts[property] = Verdict::trusted(reason, location_of(instruction));
}

void Subject::violate(Property property, const std::string& headline, std::vector<Note> notes, const Contract* other) {
  summary.verdicts[property].weaken(Verdict::trusted(headline, notes.front().location));
  if (contract.find_trust(property) != nullptr || (other != nullptr && other->find_trust(property) != nullptr)) return;
  summary.has_errors = true;
  // An unrolled loop commits one fault many times.
  if (llvm::none_of(program.diagnostics.all(),
                    [&](const Diagnostic& earlier) { return earlier.headline == headline || earlier.notes == notes; }))
    program.diagnostics.error(headline, std::move(notes));
}

bool is_private(const llvm::Value* object) {
  const auto* argument = llvm::dyn_cast<llvm::Argument>(object);
  return llvm::isa<llvm::AllocaInst>(object) || (argument != nullptr && argument->hasByValAttr());
}

bool permits(Access access, Use use) {
  switch (access) {
  case Access::Read: return !writes(use);
  case Access::Write: return use == Use::Store || use == Use::AtomicStore;
  case Access::Atomic: return use != Use::Load && use != Use::Store;
  case Access::Mut: break;
  }
  return true;
}

std::optional<Integer> try_evaluate(const Expression& expression, const Environment& environment) {
  try {
    return evaluate(expression, environment);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Integer> span_of(const Parameter& parameter, const Environment& environment) {
  const ArraySpec spec = parameter.array.value_or(ArraySpec());
  Integer last = 0;
  for (std::size_t axis = 0; axis < spec.extents.size(); ++axis) {
    const Size& size = spec.extents[axis];
    const Size step = stride_of(spec, axis);
    const auto extent = size ? try_evaluate(*size, environment) : std::nullopt;
    const auto stride = step ? try_evaluate(*step, environment) : std::nullopt;
    if (extent && *extent <= 0) return extent;
    if (!extent || !stride || *stride < 0 || *extent >> 48 != 0 || *stride >> 48 != 0) return std::nullopt;
    last += (*extent - 1) * *stride;
  }
  const Integer bytes = (last + 1) * parameter.type.size;
  return bytes >> 62 == 0 ? std::optional(bytes) : std::nullopt;
}

std::optional<Integer> CallEnvironment::value(std::size_t slot) const {
  const llvm::Value* argument = call_.getArgOperand(slot);
  if (llvm::isa<llvm::ConstantPointerNull>(argument)) return 0;
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(argument);
  if (constant == nullptr) return std::nullopt;
  return contract_.parameters[slot].type.is(ScalarClass::Signed) ? Integer{constant->getSExtValue()}
                                                                 : Integer{constant->getZExtValue()};
}

} // namespace ferrule::ownership
