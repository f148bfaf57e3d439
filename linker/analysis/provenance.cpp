// PTX has no pointer type, so every value is described as a sum of origins. That is what makes a difference of pointers
// come out right: with p derived from x, y + (p - x) has the one origin y, and x + (y - x) has too. A value is an
// address if each of its forms has exactly one origin, once. Any arithmetic that a sum cannot express tangles the
// origins, and the checks trust what is tangled.
//
// Memory that stays in the function is followed without regard to order: a load may give whatever any store put at its
// offset. Where that could mix up two things that the program keeps apart, the origin is marked as not plausible.
#include "linker/analysis/provenance.hpp"

#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/space.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

constexpr std::size_t max_forms = 32;
constexpr std::size_t max_terms = 4;
constexpr std::uint64_t address_bytes = 8;
/// An address masked or divided down to fewer bits than this says nothing about which object it is in.
constexpr unsigned harmless_bits = 16;

bool has_short_addresses(const Value* object) {
  return llvm::isa<llvm::AllocaInst>(object) ||
         object->getType()->getPointerAddressSpace() > static_cast<unsigned>(Space::Global);
}

} // namespace

bool is_in_shared_memory(const Value* object) {
  return object->getType()->getPointerAddressSpace() == static_cast<unsigned>(Space::Shared);
}

bool Provenance::Fact::has_origins() const {
  return !tangled.empty() || llvm::any_of(forms, [](const Form& form) { return !form.terms.empty(); });
}

void Provenance::Fact::tangle(const Fact& other) {
  llvm::append_range(tangled, other.tangled);
  for (const Form& form : other.forms) llvm::append_range(tangled, llvm::make_first_range(form.terms));
  llvm::sort(tangled);
  tangled.erase(llvm::unique(tangled), tangled.end());
}

bool Provenance::Fact::join(const Fact& other) {
  const std::size_t before = forms.size() + tangled.size();
  if (!other.tangled.empty()) tangle({.tangled = other.tangled});
  for (const Form& form : other.forms) {
    if (llvm::is_contained(forms, form)) continue;
    const bool is_small = form.terms.size() <= max_terms &&
                          llvm::all_of(form.terms, [](const auto& term) { return std::abs(term.second) <= 2; });
    if (form.terms.empty() || (is_small && forms.size() < max_forms))
      forms.push_back(form);
    else
      tangle({{form}});
  }
  return forms.size() + tangled.size() != before;
}

Provenance::Fact Provenance::sum(const Fact& left, const Fact& right, int sign) {
  Fact result{.tangled = left.tangled};
  result.join({.tangled = right.tangled});
  for (const Form& first : left.forms) {
    for (const Form& second : right.forms) {
      Form form{first.terms, false, first.is_plausible && second.is_plausible};
      for (const auto& [origin, coefficient] : second.terms) {
        auto* term = llvm::lower_bound(form.terms, std::pair(origin, INT_MIN));
        if (term == form.terms.end() || term->first != origin) term = form.terms.insert(term, {origin, 0});
        term->second += sign < 0 ? -coefficient : coefficient;
        if (term->second == 0) form.terms.erase(term);
      }
      form.is_plausible |= form.terms.empty();
      result.join({{form}});
    }
  }
  return result;
}

Provenance::Provenance(llvm::Function& function, AddressAnalysis& addresses, bool tracks_shared)
    : addresses_(addresses), layout_(function.getDataLayout()), tracks_shared_(tracks_shared) {
  for (const llvm::Argument& argument : function.args())
    if (argument.hasByValAttr()) memory_[&argument][{&argument, 0}] = {.content = number()};
  std::vector<std::pair<Instruction*, Effects>> instructions;
  for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function))
    for (Instruction& instruction : *block) instructions.emplace_back(&instruction, effects_of(instruction));
  for (const auto& [instruction, effects] : instructions)
    is_shared_clobbered_ |=
        effects.unmodelled && (effects.unmodelled->writes() & spaces::shared) != 0 && !is_tile_code(*instruction);
  solve(instructions);
  if (holders_.empty()) return;
  std::vector<llvm::GlobalValue*> callees;
  for (const auto& entry : instructions)
    if (llvm::Function* callee = direct_callee(*entry.first)) callees.push_back(callee);
  callees_reach_ = reachable_from(callees);
  // Facts only grow, and some were drawn before it was known which objects hold addresses, and where.
  facts_.clear();
  solve(instructions);
}

void Provenance::solve(std::vector<std::pair<Instruction*, Effects>>& instructions) {
  for (bool changed = true; changed;) {
    changed = false;
    for (auto& [instruction, effects] : instructions) {
      if (instruction->mayWriteToMemory()) changed |= record_stores(*instruction, effects);
      if (instruction->getType()->isVoidTy()) continue;
      Fact now;
      if (llvm::isa<llvm::LoadInst>(instruction)) {
        now = load(effects.accesses.front().address, 0, effects.accesses.front().bytes);
      } else if (!effects.accesses.empty()) {
        now = number();
        for (const MemoryAccess& access : effects.accesses) now.tangle(load(access.address, 0, 0));
      } else {
        now = derive(llvm::cast<llvm::Operator>(*instruction));
      }
      changed |= facts_[instruction].join(now);
    }
  }
}

bool Provenance::is_tracked(const Value* object) const {
  const auto* argument = llvm::dyn_cast<llvm::Argument>(object);
  if (argument != nullptr) return argument->hasByValAttr();
  return llvm::isa<llvm::AllocaInst>(object) || (tracks_shared_ && is_in_shared_memory(object));
}

bool Provenance::has_address_in_shared() const { return llvm::any_of(holders_, is_in_shared_memory); }

Provenance::Fact Provenance::fact(const Value* value) {
  if (llvm::isa<llvm::AllocaInst, llvm::GlobalVariable>(value) ||
      (llvm::isa<llvm::Argument>(value) && value->getType()->isPointerTy())) {
    const unsigned index = numbers_.try_emplace(value, objects_.size()).first->second;
    objects_.insert(value);
    return {{Form{{{index, 1}}}}};
  }
  if (llvm::isa<Instruction>(value)) return facts_.lookup(value);
  if (llvm::isa<llvm::ConstantExpr>(value)) return derive(*llvm::cast<llvm::Operator>(value));
  Fact result = number();
  const auto* constant = llvm::dyn_cast<llvm::Constant>(value);
  result.forms.front().is_null =
      constant != nullptr && (constant->isNullValue() || llvm::isa<llvm::UndefValue>(constant));
  if (llvm::isa<llvm::ConstantAggregate>(value))
    for (const Value* part : constant->operands()) result.tangle(fact(part));
  return result;
}

Provenance::Fact Provenance::derive_bitwise(const llvm::Operator& op) {
  Fact left = fact(op.getOperand(0));
  Fact right = fact(op.getOperand(1));
  const Value* other = op.getOperand(1);
  if (!left.has_origins()) {
    std::swap(left, right);
    other = op.getOperand(0);
  }
  const auto* mask = llvm::dyn_cast<llvm::ConstantInt>(other);
  if (mask != nullptr && op.getOpcode() == Instruction::Xor && mask->isMinusOne()) return sum(number(), left, -1);
  if (mask != nullptr && op.getOpcode() == Instruction::And && mask->getValue().getActiveBits() <= harmless_bits) {
    Fact all;
    all.tangle(left);
    for (const unsigned origin : all.tangled) inspected_.insert(objects_[origin]);
    return number();
  }
  // Aligning an address, or setting or swizzling its low bits, moves it within its object as adding would.
  const bool aligns = mask != nullptr && (~mask->getValue()).getActiveBits() <= harmless_bits;
  if (!right.has_origins() && (op.getOpcode() != Instruction::And || aligns)) return sum(left, right, 1);
  Fact result = number();
  result.tangle(left);
  result.tangle(right);
  return result;
}

Provenance::Fact Provenance::derive(const llvm::Operator& op) {
  const auto operand = [&](unsigned index) { return fact(op.getOperand(index)); };
  const bool is_scalar = op.getType()->isIntOrPtrTy();
  Fact result;
  switch (op.getOpcode()) {
  case Instruction::Alloca: return fact(&op);
  case Instruction::ICmp:
  case Instruction::FCmp: return number();
  case Instruction::PHI:
  case Instruction::Select:
    for (const Value* choice : llvm::drop_begin(op.operands(), op.getOpcode() == Instruction::Select ? 1 : 0))
      result.join(fact(choice));
    return result;
  case Instruction::GetElementPtr:
    result = operand(0);
    // Beside an origin, null means "no array". On its own, null plus a number is a cast from an integer.
    if (llvm::isa<llvm::ConstantPointerNull>(op.getOperand(0))) result = number();
    for (auto index = llvm::gep_type_begin(&op); index != llvm::gep_type_end(&op); ++index) {
      const Fact step = fact(index.getOperand());
      if (!step.has_origins()) continue;
      if (index.isSequential() && index.getSequentialElementStride(layout_) == 1) result = sum(result, step, 1);
      // LLVM takes `x + (y - x)` to point into x, and so may drop or move an access that in truth goes to y.
      result.tangle(step);
    }
    return result;
  case Instruction::Add:
  case Instruction::Sub:
    if (is_scalar) return sum(operand(0), operand(1), op.getOpcode() == Instruction::Add ? 1 : -1);
    break;
  case Instruction::And:
  case Instruction::Or:
  case Instruction::Xor:
    if (is_scalar) return derive_bitwise(op);
    break;
  case Instruction::URem:
    if (const auto* divisor = llvm::dyn_cast<llvm::ConstantInt>(op.getOperand(1));
        divisor != nullptr && divisor->getValue().getActiveBits() <= harmless_bits) {
      for (const Origin& origin : of(op.getOperand(0)).origins) inspected_.insert(origin.object);
      return number();
    }
    break;
  case Instruction::PtrToInt:
  case Instruction::Trunc: {
    const auto fits = [&](const Origin& origin) {
      return op.getType()->getScalarSizeInBits() >= (has_short_addresses(origin.object) ? 32 : 64);
    };
    const Pointees pointees = of(op.getOperand(0));
    if (is_scalar && pointees.traces.empty() && llvm::all_of(pointees.origins, fits)) return operand(0);
    break;
  }
  case Instruction::IntToPtr:
  case Instruction::AddrSpaceCast:
  case Instruction::ZExt:
  case Instruction::Freeze: return operand(0);
  case Instruction::ExtractElement:
    if (auto* whole = llvm::dyn_cast<llvm::LoadInst>(op.getOperand(0)))
      if (const auto* lane = llvm::dyn_cast<llvm::ConstantInt>(op.getOperand(1));
          lane != nullptr && op.getType()->isIntegerTy(64))
        return load(whole->getPointerOperand(), lane->getSExtValue() * address_bytes, address_bytes);
    break;
  case Instruction::Call:
    // A callee that could return an address has been inlined, or is trusted.
    if (direct_callee(llvm::cast<Instruction>(op)) != nullptr) return number();
    // Such as `wgmma`, which is given addresses to read its factors. Were its result an address, that would be of
    // unknown origin.
    if (const auto unmodelled = effects_of(llvm::cast<Instruction>(op)).unmodelled;
        unmodelled && unmodelled->footprint && unmodelled->footprint->group != Footprint::Group::None &&
        (unmodelled->accessed() & ~spaces::shared) == 0)
      return number();
    break;
  default: break;
  }
  result = number();
  for (const Value* part : op.operands()) result.tangle(fact(part));
  return result;
}

Provenance::Fact Provenance::load(Value* address, std::int64_t offset, std::uint64_t bytes) {
  const Pointees pointees = of(address);
  Fact result;
  if (!pointees.is_traceable() && !fact(address).forms.empty()) result = number();
  for (const Origin& origin : pointees.origins) {
    if (!holders_.contains(origin.object)) {
      result.join(number());
      continue;
    }
    if (llvm::is_contained(callees_reach_, origin.object) ||
        (is_shared_clobbered_ && is_in_shared_memory(origin.object)))
      result.join(number());
    Address place = addresses_.locate(address);
    place.constant += offset;
    result.join(load_from(origin.object, place, bytes));
  }
  return result;
}

Provenance::Fact Provenance::load_from(const Value* object, const Address& place, std::uint64_t bytes) {
  const bool is_located = place.base == object && bytes != 0;
  // nvcc keeps all of a function's arrays in one object. An index runs from its array's start to the next thing
  // that is read by itself.
  std::int64_t end = INT64_MAX;
  for (const std::int64_t start : array_starts_[object])
    if (start > place.constant) end = std::min(end, start);
  if (is_located && !llvm::is_contained(array_starts_[object], place.constant))
    array_starts_[object].push_back(place.constant);

  Fact result;
  llvm::SmallDenseMap<std::int64_t, int> stores_at;
  llvm::SmallVector<std::pair<const Cell*, std::optional<std::int64_t>>> hits;
  for (const Cell& cell : llvm::make_second_range(memory_[object])) {
    const Address at = cell.address != nullptr ? addresses_.locate(cell.address) : Address();
    const std::int64_t start = at.constant + cell.offset;
    const bool is_fixed = at.base == object && at.is_constant() && cell.bytes != 0;
    if (is_fixed && is_located && place.is_constant() &&
        (start >= place.constant + static_cast<std::int64_t>(bytes) ||
         place.constant >= start + static_cast<std::int64_t>(cell.bytes)))
      continue;
    hits.emplace_back(&cell, is_fixed ? std::optional(start) : std::nullopt);
    if (is_fixed && cell.content.has_origins()) ++stores_at[start];
  }
  for (const auto& [cell, start] : hits) {
    Fact content = cell->content;
    const bool is_whole = bytes == address_bytes && cell->bytes == address_bytes &&
                          (!start || !place.is_constant() || *start == place.constant);
    if (!is_whole && content.has_origins()) {
      content = number();
      content.tangle(cell->content);
    }
    const bool is_plausible =
        is_located && (start ? stores_at[*start] == 1 && *start >= place.constant && *start < end : hits.size() == 1);
    for (Form& form : content.forms) form.is_plausible &= is_plausible || form.terms.empty();
    result.join(content);
  }
  return result;
}

bool Provenance::store(const Instruction& by, unsigned part, const Cell& cell) {
  bool changed = false;
  for (const Origin& origin : of(cell.address).origins) {
    if (!is_tracked(origin.object)) continue;
    changed |= memory_[origin.object]
                   .try_emplace({&by, part}, Cell{cell.address, cell.offset, cell.bytes})
                   .first->second.content.join(cell.content);
    if (cell.content.has_origins()) holders_.insert(origin.object);
  }
  return changed;
}

bool Provenance::record_stores(Instruction& instruction, const Effects& effects) {
  bool changed = false;
  if (auto* plain = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
    Value* value = plain->getValueOperand();
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
    if (vector == nullptr || vector->getScalarSizeInBits() != 64)
      return store(instruction, 0, {plain->getPointerOperand(), 0, effects.accesses.front().bytes, fact(value)});
    for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
      const Value* part = llvm::findScalarElement(value, lane);
      changed |= store(instruction, lane,
                       {plain->getPointerOperand(), static_cast<std::int64_t>(lane * address_bytes), address_bytes,
                        fact(part != nullptr ? part : value)});
    }
    return changed;
  }
  // Anything else stores some mixture of its operands and of what it reads.
  Fact content = number();
  if (auto* fill = llvm::dyn_cast<llvm::MemSetInst>(&instruction)) content = fact(fill->getValue());
  for (const Value* operand : instruction.operands())
    if (direct_callee(instruction) == nullptr &&
        llvm::none_of(effects.accesses, [&](const MemoryAccess& access) { return access.address == operand; }))
      content.tangle(fact(operand));
  for (const MemoryAccess& access : effects.accesses)
    if (!writes(access.kind)) content.tangle(load(access.address, 0, 0));
  for (const MemoryAccess& access : effects.accesses)
    if (writes(access.kind)) changed |= store(instruction, 0, {access.address, 0, access.bytes, content});
  if (direct_callee(instruction) != nullptr)
    for (const auto& [index, argument] : llvm::enumerate(llvm::cast<llvm::CallBase>(instruction).args()))
      changed |= store(instruction, index, {argument, 0, 0, content});
  return changed;
}

Pointees Provenance::describe(const Fact& fact) const {
  Pointees pointees;
  Fact rest{.tangled = fact.tangled};
  for (const Form& form : fact.forms) {
    if (form.terms.size() == 1 && form.terms.front().second == 1)
      pointees.origins.push_back({objects_[form.terms.front().first], form.is_plausible});
    else if (!form.terms.empty())
      rest.tangle({{form}});
    else
      (form.is_null ? pointees.may_be_null : pointees.may_be_number) = true;
  }
  for (const unsigned origin : rest.tangled) pointees.traces.push_back(objects_[origin]);
  return pointees;
}

Pointees Provenance::of(const Value* value) { return describe(fact(value)); }

Pointees Provenance::behind(const Value* address) {
  Fact content;
  for (const Origin& origin : of(address).origins)
    for (const Cell& cell : llvm::make_second_range(memory_[origin.object])) content.join(cell.content);
  return describe(content);
}

} // namespace ferrule
