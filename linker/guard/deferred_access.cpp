// A branch around each access of the source would keep LLVM from unrolling loops, from sharing loads, and from moving
// arrays into registers. So until that is done, an access and its check are one call, which LLVM takes for a load or a
// store of that address, and can neither look into nor speculate:
//
//   %v = load float, ptr %p      ->      %v = call float @ferrule.checked(ptr %p, ptr %x, i64 %bytes_of_x)
//
// merged_checks.cpp then writes the checks of the accesses that are left.
#include "linker/guard/deferred_access.hpp"

#include "abi/support/text.hpp"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/xxhash.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

constexpr llvm::StringLiteral array_attribute = "ferrule.array";
constexpr llvm::StringLiteral element_attribute = "ferrule.element";
constexpr llvm::StringLiteral lead_attribute = "ferrule.lead";
constexpr llvm::StringLiteral bytes_attribute = "ferrule.bytes";
constexpr llvm::StringLiteral align_attribute = "ferrule.align";
constexpr llvm::StringLiteral invariant_attribute = "ferrule.invariant";
constexpr unsigned stored_operand = 3;

constexpr std::uint64_t vector_bytes = 16;
constexpr std::uint64_t max_pieces = 16;

/// Zero unless its length is a constant.
std::uint64_t length_of(const llvm::MemCpyInst& copy) {
  return copy.getLengthInBytes().value_or(llvm::APInt()).getZExtValue();
}

/// A local variable will be taken apart or moved about, so its alignment does not limit the pieces.
std::uint64_t piece_of(const llvm::MemCpyInst& copy) {
  std::uint64_t piece = llvm::MinAlign(length_of(copy), vector_bytes);
  for (const auto& [address, align] :
       {std::pair(copy.getRawSource(), copy.getSourceAlign()), {copy.getRawDest(), copy.getDestAlign()}})
    if (!llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(address)))
      piece = std::min(piece, align.valueOrOne().value());
  return piece;
}

llvm::Function& declare(const Instruction& access, llvm::FunctionType& type, const AllowedMemory& memory,
                        DeferredAccess::Span span) {
  llvm::AttrBuilder attributes(access.getContext());
  const bool is_load = llvm::isa<llvm::LoadInst>(access);
  attributes.addAttribute(array_attribute, memory.name)
      .addAttribute(element_attribute, std::to_string(memory.element))
      .addAttribute(lead_attribute, std::to_string(span.lead))
      .addAttribute(bytes_attribute, std::to_string(span.bytes))
      .addAttribute(align_attribute, std::to_string(llvm::getLoadStoreAlignment(&access).value()))
      .addMemoryAttr(llvm::MemoryEffects::argMemOnly(is_load ? llvm::ModRefInfo::Ref : llvm::ModRefInfo::Mod));
  if (access.hasMetadata(llvm::LLVMContext::MD_invariant_load)) attributes.addAttribute(invariant_attribute);
  // Merged with another, it would lose its source line.
  for (const auto kind : {llvm::Attribute::NoMerge, llvm::Attribute::NoUnwind, llvm::Attribute::WillReturn,
                          llvm::Attribute::NoSync, llvm::Attribute::NoFree, llvm::Attribute::NoCallback})
    attributes.addAttribute(kind);

  std::string key = llvm::AttributeSet::get(access.getContext(), attributes).getAsString();
  llvm::raw_string_ostream(key) << type;
  auto& module = const_cast<llvm::Module&>(*access.getModule());
  auto& function = *llvm::cast<llvm::Function>(
      module.getOrInsertFunction(concat("ferrule.checked.", std::hex, llvm::xxh3_64bits(key)), &type).getCallee());
  function.addFnAttrs(attributes);
  // The check looks at both addresses, so LLVM must not pass other memory that has the same contents.
  const llvm::CaptureInfo captures(llvm::CaptureComponents::Address);
  for (const unsigned pointer : {0, 1})
    function.addParamAttr(pointer, llvm::Attribute::getWithCaptureInfo(access.getContext(), captures));
  function.addParamAttr(1, llvm::Attribute::ReadNone);
  return function;
}

} // namespace

bool is_deferred_access(const llvm::Function& function) { return function.hasFnAttribute(array_attribute); }

std::optional<DeferredAccess> DeferredAccess::of(Instruction& instruction) {
  auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
  return callee != nullptr && is_deferred_access(*callee) ? std::optional(DeferredAccess(*call)) : std::nullopt;
}

bool DeferredAccess::can_defer(const Instruction& instruction) {
  if (instruction.isVolatile() || instruction.isAtomic()) return false;
  if (const auto* copy = llvm::dyn_cast<llvm::MemCpyInst>(&instruction))
    return length_of(*copy) != 0 && length_of(*copy) <= max_pieces * piece_of(*copy);
  return llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction);
}

void DeferredAccess::defer(Instruction& access, const AllowedMemory& memory, Span span) {
  llvm::IRBuilder<> ir(&access);
  Value* address = llvm::getLoadStorePointerOperand(&access);
  Value* base = memory.base;
  // Only a generic address can be cast to another space.
  if (base->getType() != address->getType())
    base = ir.CreateAddrSpaceCast(ir.CreateAddrSpaceCast(base, ir.getPtrTy()), address->getType());
  llvm::SmallVector<Value*> arguments = {address, base, memory.run};
  if (auto* store = llvm::dyn_cast<llvm::StoreInst>(&access)) arguments.push_back(store->getValueOperand());
  auto* type =
      llvm::FunctionType::get(access.getType(), llvm::map_to_vector(arguments, std::mem_fn(&Value::getType)), false);
  access.replaceAllUsesWith(ir.CreateCall(&declare(access, *type, memory, span), arguments));
  access.eraseFromParent();
}

std::uint64_t DeferredAccess::number(llvm::StringRef attribute) const {
  return call_->getCalledFunction()->getFnAttributeAsParsedInteger(attribute);
}

AllowedMemory DeferredAccess::memory() const {
  return {call_->getFnAttr(array_attribute).getValueAsString().str(), call_->getArgOperand(1),
          number(element_attribute), call_->getArgOperand(2)};
}

DeferredAccess::Span DeferredAccess::span() const { return {number(lead_attribute), number(bytes_attribute)}; }

llvm::Align DeferredAccess::align() const { return llvm::Align(number(align_attribute)); }

Instruction& DeferredAccess::unwrap() const {
  llvm::IRBuilder<> ir(call_);
  Instruction* access = nullptr;
  if (call_->getType()->isVoidTy())
    access = ir.CreateAlignedStore(call_->getArgOperand(stored_operand), address(), align());
  else
    access = ir.CreateAlignedLoad(call_->getType(), address(), align());
  if (call_->hasFnAttr(invariant_attribute))
    access->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir.getContext(), {}));
  call_->replaceAllUsesWith(access);
  call_->eraseFromParent();
  return *access;
}

std::array<llvm::SmallVector<Instruction*>, 2> split_copy(llvm::MemCpyInst& copy) {
  llvm::IRBuilder<> ir(&copy);
  const std::uint64_t piece = piece_of(copy);
  llvm::Type* type = ir.getIntNTy(8 * std::min<std::uint64_t>(piece, 4));
  if (piece > 4) type = llvm::FixedVectorType::get(type, piece / 4);
  llvm::SmallVector<Instruction*> loads;
  llvm::SmallVector<Instruction*> stores;
  const auto at = [&](Value* start, std::size_t index) { return ir.CreatePtrAdd(start, ir.getInt64(index * piece)); };
  const auto align_of = [&](llvm::MaybeAlign whole) { return llvm::commonAlignment(whole.valueOrOne(), piece); };
  while (loads.size() * piece < length_of(copy))
    loads.push_back(ir.CreateAlignedLoad(type, at(copy.getRawSource(), loads.size()), align_of(copy.getSourceAlign())));
  for (Instruction* load : loads)
    stores.push_back(ir.CreateAlignedStore(load, at(copy.getRawDest(), stores.size()), align_of(copy.getDestAlign())));
  copy.eraseFromParent();
  return {stores, loads};
}

} // namespace ferrule
