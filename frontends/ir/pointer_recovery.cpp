// Pointer recovery: turns integer arithmetic on addresses back into a base pointer plus an offset.
//
// PTX has no pointers. An address is an integer register, so lifted code reaches memory through inttoptr. To LLVM such
// a pointer may point anywhere: its accesses stay generic and scalar, local arrays stay in memory, and the checks
// cannot tell which array is touched. Take a loop that walks along x:
//
//   %start = ptrtoint %x                              %base = phi [%x, entry], [%base, loop]
//   %at = phi [%start, entry], [%next, loop]    ->    %offset = phi [0, entry], [%offset.next, loop]
//   load (inttoptr %at)                               load (getelementptr i8, %base, %offset)
//   %next = add %at, 4                                %offset.next = add %offset, 4
//
// First a dataflow analysis gives each integer one of these facts:
//
//   Offset     no pointer has a part in it
//   Address    one ptrtoint plus or minus Offsets, or a phi or select of such values
//   Mixed      everything else
//
// It is optimistic, as sparse constant propagation is. When it first sees %at, %next has no fact yet and is ignored, so
// %at is an Address. Then %next is one too, and a second round confirms both. Next, each Address is rebuilt as two
// values, a base and an offset, and each inttoptr of one becomes a getelementptr. Later passes fold phis such as %base.
//
// It would be simpler to take any pointer in a sum as its base, but that is wrong. Compilers emit x + (y - x), where
// the pointer that is added to is not the one that is accessed, and a getelementptr from x would tell LLVM that y is
// not touched. Here the difference is Mixed, so the sum is, and the inttoptr stays.
#include "frontends/ir/pointer_recovery.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/space.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Operator.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

struct Fact {
  /// Zero is an Offset that may also stand for a null Address, as an unwritten register does.
  enum Kind : std::uint8_t { Unseen, Zero, Offset, Address, Mixed };
  Kind kind = Unseen;
  /// Of an Address. Global and generic addresses are the same numbers, and count as generic.
  unsigned space = 0;

  bool is_offset() const { return kind == Zero || kind == Offset; }
  bool operator==(const Fact&) const = default;
};

unsigned window_of(const llvm::Type* pointer) {
  const unsigned space = pointer->getPointerAddressSpace();
  return space == static_cast<unsigned>(Space::Global) ? 0 : space;
}

Fact join(Fact left, Fact right) {
  if (left.kind > right.kind) std::swap(left, right);
  return left.kind <= Fact::Zero || left == right ? right : Fact{Fact::Mixed};
}

class Recovery {
public:
  explicit Recovery(llvm::Function& function) : function_(function), order_(&function) {}

  bool run() {
    classify();
    // In this order the parts of each operand exist before they are needed, except around loops.
    std::vector<Instruction*> addresses;
    std::vector<Instruction*> casts;
    for (llvm::BasicBlock* block : order_) {
      for (Instruction& instruction : *block) {
        if (fact(&instruction).kind == Fact::Address) addresses.push_back(&instruction);
        if (llvm::isa<llvm::IntToPtrInst>(instruction) && instruction.getType()->isPointerTy() &&
            fact(instruction.getOperand(0)) == Fact{Fact::Address, window_of(instruction.getType())})
          casts.push_back(&instruction);
      }
    }
    if (casts.empty()) return false;
    for (Instruction* address : addresses) split_instruction(*address);
    for (Instruction* address : addresses)
      if (auto* phi = llvm::dyn_cast<llvm::PHINode>(address)) complete(*phi);

    // A base may itself be one of the casts, so all replacements are built before any is made.
    std::vector<llvm::WeakTrackingVH> replacements;
    for (Instruction* cast : casts) {
      llvm::IRBuilder<> ir(cast);
      const Parts parts = parts_of(cast->getOperand(0), window_of(cast->getType()));
      Value* base = ir.CreateAddrSpaceCast(parts.base, cast->getType());
      replacements.emplace_back(ir.CreatePtrAdd(base, ir.CreateSExt(parts.offset, ir.getInt64Ty())));
    }
    for (const auto& [cast, replacement] : llvm::zip(casts, replacements)) {
      cast->replaceAllUsesWith(replacement);
      cast->eraseFromParent();
    }
    return true;
  }

private:
  /// The offset has the width of the integer, so that it wraps as that does.
  struct Parts {
    Value* base = nullptr;
    Value* offset = nullptr;
  };

  Fact fact(const Value* value) const {
    if (is_arbitrary(value)) return {Fact::Zero};
    if (llvm::isa<Instruction>(value)) return facts_.lookup(value);
    if (llvm::isa<llvm::ConstantExpr>(value) && value->getType()->isIntegerTy())
      return derive(llvm::cast<llvm::Operator>(*value));
    const auto* constant = llvm::dyn_cast<llvm::Constant>(value);
    return {constant != nullptr && constant->isNullValue() ? Fact::Zero : Fact::Offset};
  }

  bool adds(const llvm::Operator& op) const {
    if (op.getOpcode() != Instruction::Or) return op.getOpcode() == Instruction::Add;
    return llvm::cast<llvm::PossiblyDisjointInst>(op).isDisjoint() ||
           llvm::haveNoCommonBitsSet(op.getOperand(0), op.getOperand(1),
                                     llvm::SimplifyQuery(function_.getDataLayout()));
  }

  Fact derive(const llvm::Operator& op) const {
    const unsigned opcode = op.getOpcode();
    const auto fits = [&](Fact address) {
      const unsigned bits = op.getType()->getScalarSizeInBits();
      return op.getType()->isIntegerTy() && (bits == 64 || (bits == 32 && address.space != 0)) ? address
                                                                                               : Fact{Fact::Mixed};
    };
    if (opcode == Instruction::PtrToInt) return fits({Fact::Address, window_of(op.getOperand(0)->getType())});
    if (opcode == Instruction::Load || opcode == Instruction::ICmp) return {Fact::Offset};
    if (opcode == Instruction::PHI || opcode == Instruction::Select) {
      Fact result;
      for (const Value* choice : llvm::drop_begin(op.operands(), opcode == Instruction::Select ? 1 : 0))
        result = join(result, fact(choice));
      return result;
    }
    llvm::SmallVector<Fact, 4> operands;
    for (const Value* operand : op.operands())
      if (!operand->getType()->isPointerTy()) operands.push_back(fact(operand));
    if (llvm::all_of(operands, [](Fact operand) { return operand.is_offset(); })) return {Fact::Offset};
    if (llvm::is_contained(operands, Fact{})) return {};
    if (operands[0].kind == Fact::Address && (opcode == Instruction::Trunc || opcode == Instruction::ZExt))
      return fits(operands[0]);
    if (operands.size() != 2 || !Instruction::isBinaryOp(opcode)) return {Fact::Mixed};
    if (operands[0].kind == Fact::Address && operands[1].is_offset() && (opcode == Instruction::Sub || adds(op)))
      return operands[0];
    if (operands[1].kind == Fact::Address && operands[0].is_offset() && adds(op)) return operands[1];
    return {Fact::Mixed};
  }

  void classify() {
    for (bool changed = true; changed;) {
      changed = false;
      for (llvm::BasicBlock* block : order_) {
        for (const Instruction& instruction : *block) {
          if (instruction.getType()->isVoidTy() || instruction.getType()->isPointerTy()) continue;
          const Fact old = facts_.lookup(&instruction);
          const Fact now = join(old, derive(llvm::cast<llvm::Operator>(instruction)));
          if (now == old) continue;
          facts_[&instruction] = now;
          changed = true;
        }
      }
    }
  }

  Parts parts_of(Value* value, unsigned space) {
    if (fact(value).kind != Fact::Address)
      return {llvm::ConstantPointerNull::get(llvm::PointerType::get(value->getContext(), space)),
              llvm::Constant::getNullValue(value->getType())};
    if (llvm::isa<Instruction>(value)) return parts_.lookup(value);
    llvm::IRBuilder<> folder(value->getContext());
    return split(llvm::cast<llvm::Operator>(*value), folder);
  }

  Parts split(llvm::Operator& op, llvm::IRBuilder<>& ir) {
    const unsigned space = fact(&op).space;
    const auto operand = [&](unsigned index) { return parts_of(op.getOperand(index), space); };
    switch (op.getOpcode()) {
    case Instruction::PtrToInt:
      return {ir.CreateAddrSpaceCast(op.getOperand(0), ir.getPtrTy(space)), llvm::Constant::getNullValue(op.getType())};
    case Instruction::PHI: return {ir.CreatePHI(ir.getPtrTy(space), 2), ir.CreatePHI(op.getType(), 2)};
    case Instruction::Select: {
      const Parts first = operand(1);
      const Parts second = operand(2);
      return {first.base == second.base ? first.base : ir.CreateSelect(op.getOperand(0), first.base, second.base),
              ir.CreateSelect(op.getOperand(0), first.offset, second.offset)};
    }
    case Instruction::Trunc:
    case Instruction::ZExt: return {operand(0).base, ir.CreateSExtOrTrunc(operand(0).offset, op.getType())};
    case Instruction::Sub: return {operand(0).base, ir.CreateSub(operand(0).offset, op.getOperand(1))};
    default: break;
    }
    const unsigned side = fact(op.getOperand(0)).kind == Fact::Address ? 0 : 1;
    const Parts parts = operand(side);
    Value* addend = op.getOperand(1 - side);
    const auto* known = llvm::dyn_cast<llvm::Constant>(parts.offset);
    return {parts.base, known != nullptr && known->isNullValue() ? addend : ir.CreateAdd(parts.offset, addend)};
  }

  void split_instruction(Instruction& address) {
    llvm::IRBuilder<> ir(&address);
    const Parts parts = split(llvm::cast<llvm::Operator>(address), ir);
    parts_[&address] = parts;
  }

  void complete(llvm::PHINode& phi) {
    const Parts parts = parts_.lookup(&phi);
    for (const auto& [value, block] : llvm::zip(phi.incoming_values(), phi.blocks())) {
      const Parts incoming = parts_of(value, fact(&phi).space);
      llvm::cast<llvm::PHINode>(parts.base)->addIncoming(incoming.base, block);
      llvm::cast<llvm::PHINode>(parts.offset)->addIncoming(incoming.offset, block);
    }
  }

  llvm::Function& function_;
  llvm::ReversePostOrderTraversal<llvm::Function*> order_;
  llvm::DenseMap<const Value*, Fact> facts_;
  llvm::DenseMap<const Value*, Parts> parts_;
};

} // namespace

bool recover_pointers(llvm::Function& function) {
  return llvm::any_of(llvm::instructions(function), llvm::IsaPred<llvm::IntToPtrInst>) && Recovery(function).run();
}

llvm::PreservedAnalyses RecoverPointersPass::run(llvm::Function& function,
                                                 llvm::FunctionAnalysisManager& /*analyses*/) {
  return recover_pointers(function) ? llvm::PreservedAnalyses::allInSet<llvm::CFGAnalyses>()
                                    : llvm::PreservedAnalyses::all();
}

} // namespace ferrule
