// vprintf is the one function of the driver's that safe code reaches, and it reads as much as its format says. Clang
// passes it a struct with a field for each argument, so each conversion must have its field, and `%s` a constant
// string.
#include "frontends/simt/verifier/verifier.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt::verifier {
namespace {

using llvm::Value;

/// The start of a constant string, or a choice between such.
bool is_text(const Value* address) {
  llvm::SmallSetVector<const Value*, 4> choices;
  choices.insert(address->stripPointerCasts());
  for (std::size_t next = 0; next < choices.size(); ++next) {
    const Value* choice = choices[next];
    if (llvm::isa<llvm::PHINode, llvm::SelectInst>(choice)) {
      for (const Value* part : llvm::cast<llvm::User>(choice)->operand_values())
        if (part->getType()->isPointerTy()) choices.insert(part->stripPointerCasts());
    } else if (llvm::StringRef letters; !llvm::isa<llvm::GlobalVariable>(choice) ||
                                        !llvm::getConstantStringInfo(choice, letters, false) ||
                                        !letters.contains('\0')) {
      return false;
    }
  }
  return true;
}

/// Whether each address that is stored in the struct is that of a string, and nothing else can get there.
bool holds_only_texts(const Value& place, const llvm::CallInst& call) {
  return llvm::all_of(place.uses(), [&](const llvm::Use& use) {
    const llvm::User* user = use.getUser();
    if (llvm::isa<llvm::GetElementPtrInst>(user)) return holds_only_texts(*user, call);
    if (!llvm::isa<llvm::StoreInst>(user)) return user == &call || llvm::isa<llvm::MemSetInst>(user);
    const Value* stored = user->getOperand(0);
    return use.getOperandNo() == 1 && (!stored->getType()->isPointerTy() || is_text(stored));
  });
}

bool suits(llvm::StringRef modifiers, char conversion, const llvm::Type& field) {
  if (conversion == 's') return field.isPointerTy() && !modifiers.contains('l');
  if (llvm::StringRef("aAeEfFgG").contains(conversion)) return field.isDoubleTy();
  return llvm::StringRef("cdiouxX").contains(conversion) && field.isIntegerTy(modifiers.contains('l') ? 64 : 32);
}

} // namespace

void check_format(const llvm::CallInst& call) {
  llvm::StringRef rest;
  if (call.arg_size() != 2 || !is_text(call.getArgOperand(0)) ||
      !llvm::getConstantStringInfo(call.getArgOperand(0)->stripPointerCasts(), rest))
    refuse(call, "the format of 'vprintf' is not a constant");
  const auto* list = llvm::dyn_cast<llvm::AllocaInst>(call.getArgOperand(1));
  const bool is_plain = list != nullptr && list->getAllocatedType()->isStructTy() && holds_only_texts(*list, call);
  llvm::ArrayRef<llvm::Type*> fields = is_plain ? list->getAllocatedType()->subtypes() : llvm::ArrayRef<llvm::Type*>();
  while (rest.contains('%')) {
    rest = rest.split('%').second;
    if (rest.consume_front("%")) continue;
    const llvm::StringRef modifiers = rest.take_front(rest.find_first_not_of("-+ #.0123456789hl"));
    rest = rest.drop_front(modifiers.size());
    if (rest.empty() || fields.empty() || !suits(modifiers, rest.front(), *fields.consume_front()))
      refuse(call, "the format of 'vprintf' does not fit its arguments");
  }
}

} // namespace ferrule::simt::verifier
