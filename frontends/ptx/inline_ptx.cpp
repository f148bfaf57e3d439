#include "frontends/ptx/inline_ptx.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/float_modes.hpp"
#include "frontends/ptx/site.hpp"
#include "frontends/ptx/unlifted.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule::ptx {
namespace {

/// One of the assembly's `$N`.
struct Placeholder {
  std::string spelling;
  /// Null for an immediate.
  llvm::Type* type = nullptr;
  /// The argument that it starts with.
  std::optional<unsigned> argument;
  bool is_output = false;
};

std::optional<std::vector<Placeholder>> find_placeholders(const llvm::CallInst& call, const llvm::InlineAsm& assembly) {
  std::vector<Placeholder> found;
  unsigned argument = 0;
  for (const llvm::InlineAsm::ConstraintInfo& constraint : assembly.ParseConstraints()) {
    if (constraint.Type == llvm::InlineAsm::isClobber) continue;
    if (constraint.isIndirect || constraint.Codes.size() != 1) return std::nullopt;
    Placeholder placeholder{concat("%operand", found.size(), '_')};
    const std::string& code = constraint.Codes.front();
    if (constraint.Type == llvm::InlineAsm::isOutput) {
      placeholder.is_output = true;
      placeholder.type =
          call.getType()->isStructTy() ? call.getType()->getStructElementType(found.size()) : call.getType();
    } else if (code == "n" || code == "i") {
      const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(call.getArgOperand(argument++));
      if (constant == nullptr) return std::nullopt;
      placeholder.spelling = std::to_string(constant->getSExtValue());
    } else if (llvm::isDigit(code[0])) {
      Placeholder& output = found[std::stoul(code)];
      output.argument = argument++;
      placeholder.spelling = output.spelling;
    } else {
      placeholder.type = call.getArgOperand(argument)->getType();
      placeholder.argument = argument++;
    }
    if (placeholder.type != nullptr && !placeholder.type->isSingleValueType()) return std::nullopt;
    found.push_back(std::move(placeholder));
  }
  return found;
}

std::optional<std::string> substitute(llvm::StringRef text, const std::vector<Placeholder>& placeholders) {
  std::string result;
  while (!text.empty()) {
    result += text.take_until([](char letter) { return letter == '$'; });
    text = text.drop_until([](char letter) { return letter == '$'; });
    if (!text.consume_front("$")) break;
    unsigned index = 0;
    if (text.consume_front("$")) {
      result += '$';
    } else if (text.consume_front("(") || text.consume_front("|") || text.consume_front(")")) {
      // Clang's escapes for the characters that other targets use to choose a dialect.
      result += text.data()[-1] == '|' ? '|' : "{}"[text.data()[-1] == ')' ? 1 : 0];
    } else if (text.consume_front("{:uid}")) {
      result += '0';
    } else {
      const bool braced = text.consume_front("{");
      if (text.consumeInteger(10, index) || index >= placeholders.size()) return std::nullopt;
      if (braced) text = text.split('}').second;
      result += placeholders[index].spelling;
    }
  }
  return result;
}

/// Whether the statements mean the same when taken out of their function.
bool stands_alone(const std::vector<Statement>& body) {
  int depth = 0;
  bool carry_set = false;
  for (const Statement& statement : body) {
    depth += static_cast<int>(std::holds_alternative<OpenScope>(statement)) -
             static_cast<int>(std::holds_alternative<CloseScope>(statement));
    if (depth == 0 && (std::holds_alternative<Variable>(statement) || std::holds_alternative<Label>(statement)))
      return false;
    if (std::holds_alternative<NoUnroll>(statement)) return false;
    const auto* instruction = std::get_if<Instruction>(&statement);
    if (instruction == nullptr) continue;
    const OpcodeInfo& info = find_opcode(instruction->opcode);
    const bool is_unmodelled_form =
        info.footprint && operation_as_assembly(instruction->opcode) == Operation::Unmodelled;
    if (info.operation == Operation::Unmodelled || is_unmodelled_form || info.name == "ret" || info.name == "call")
      return false;
    // The carry flag may come from the assembly before this one, or go to the next.
    const bool takes_carry = info.name == "addc" || info.name == "subc" || info.name == "madc";
    if (takes_carry && !carry_set) return false;
    carry_set = instruction->opcode.find(".cc") != std::string::npos || (carry_set && !takes_carry);
  }
  return !carry_set;
}

bool awaits_registers(const std::vector<Statement>& body) {
  return llvm::any_of(body, [](const Statement& statement) {
    const auto* instruction = std::get_if<Instruction>(&statement);
    return instruction != nullptr && find_opcode(instruction->opcode).operation == Operation::WarpgroupFence;
  });
}

/// Code names the accumulators as operands of `wgmma.wait_group`, so that no use of them moves before it.
llvm::Value* hold_in_place(llvm::IRBuilder<>& ir, llvm::Value* value) {
  llvm::Type* type = value->getType();
  if (!type->isIntegerTy(32)) return value;
  llvm::CallInst* call =
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(type, type, false), "", "=r,0", true), value);
  mark_unlifted(*call, {}, false);
  return call;
}

void define(llvm::Function& function, const std::vector<Statement>& body, const std::vector<Placeholder>& placeholders,
            bool is_volatile) {
  const llvm::StringMap<llvm::GlobalValue*> no_globals;
  Frame frame(function, "", no_globals, nullptr);
  frame.keeps_accesses = is_volatile;
  llvm::IRBuilder<>& ir = frame.ir();
  std::vector<std::pair<llvm::AllocaInst*, llvm::Type*>> outputs;
  for (const Placeholder& placeholder : placeholders) {
    if (placeholder.type == nullptr) continue;
    const unsigned bits = function.getDataLayout().getTypeSizeInBits(placeholder.type);
    llvm::AllocaInst* storage = frame.declare_register(placeholder.spelling, bits == 8 ? 16 : bits);
    if (placeholder.argument) {
      llvm::Value* value = ir.CreateBitOrPointerCast(function.getArg(*placeholder.argument), ir.getIntNTy(bits));
      ir.CreateStore(ir.CreateZExt(value, storage->getAllocatedType()), storage);
    }
    if (placeholder.is_output) outputs.emplace_back(storage, placeholder.type);
  }
  frame.lift(body, nullptr);
  std::vector<llvm::Value*> results;
  for (const auto& [storage, type] : outputs) {
    llvm::Value* value = ir.CreateLoad(storage->getAllocatedType(), storage);
    if (awaits_registers(body)) value = hold_in_place(ir, value);
    value = ir.CreateTrunc(value, ir.getIntNTy(function.getDataLayout().getTypeSizeInBits(type)));
    results.push_back(ir.CreateBitOrPointerCast(value, type));
  }
  if (results.size() > 1)
    ir.CreateAggregateRet(results.data(), results.size());
  else
    ir.CreateRet(results.empty() ? nullptr : results.front());
  frame.finish();
}

/// To nvcc the immediate `true` is 1. LLVM would extend its sign.
llvm::CallInst& widen_booleans(llvm::CallInst& call) {
  const auto& old = llvm::cast<llvm::InlineAsm>(*call.getCalledOperand());
  llvm::IRBuilder<> ir(&call);
  auto arguments = llvm::to_vector_of<llvm::Value*>(call.args());
  auto* argument = arguments.begin();
  for (const llvm::InlineAsm::ConstraintInfo& constraint : old.ParseConstraints()) {
    if (!constraint.hasArg()) continue;
    if (llvm::is_contained({"n", "i"}, constraint.Codes.front()) && (*argument)->getType()->isIntegerTy(1))
      *argument = ir.CreateZExt(*argument, ir.getInt32Ty());
    ++argument;
  }
  if (llvm::equal(arguments, call.args())) return call;
  const auto types = llvm::to_vector(llvm::map_range(arguments, std::mem_fn(&llvm::Value::getType)));
  auto* type = llvm::FunctionType::get(call.getType(), types, false);
  call.setCalledFunction(
      type, llvm::InlineAsm::get(type, old.getAsmString(), old.getConstraintString(), old.hasSideEffects()));
  for (const auto& [operand, value] : llvm::zip(call.args(), arguments)) operand.set(value);
  return call;
}

OperandRegisters registers_of(const std::vector<Placeholder>& placeholders) {
  OperandRegisters registers;
  for (const Placeholder& placeholder : placeholders) {
    if (placeholder.argument) registers.inputs.insert(placeholder.spelling);
    if (placeholder.is_output) registers.outputs.insert(placeholder.spelling);
  }
  return registers;
}

bool is_part_of_pipeline(const Statement& statement) {
  const auto* instruction = std::get_if<Instruction>(&statement);
  return instruction != nullptr && llvm::any_of(std::array{"mbarrier", "async.bulk", "wgmma"}, [&](const char* word) {
           return llvm::StringRef(instruction->opcode).contains(word);
         });
}

void lift(llvm::CallInst& call, Pipelines pipelines) {
  const auto& assembly = llvm::cast<llvm::InlineAsm>(*call.getCalledOperand());
  const auto placeholders = find_placeholders(call, assembly);
  const auto text = placeholders ? substitute(assembly.getAsmString(), *placeholders) : std::nullopt;
  if (!placeholders || !text) return;
  llvm::Function* function =
      llvm::Function::Create(call.getFunctionType(), llvm::GlobalValue::InternalLinkage, "", call.getModule());
  if (flushes_subnormals(*call.getFunction())) flush_subnormals(*function);
  const llvm::scope_exit discard([&] { function->eraseFromParent(); });
  try {
    const std::vector<Statement> body = parse_statements(*text, "");
    // Empty assembly is there to stop the optimiser.
    if (body.empty() || !stands_alone(body) ||
        (pipelines == Pipelines::Kept && llvm::any_of(body, is_part_of_pipeline)))
      return describe_unlifted(call, body, registers_of(*placeholders));
    define(*function, body, *placeholders, assembly.hasSideEffects());
  } catch (const Error&) {
    return; // It may use names from its surroundings. If it is wrong, ptxas will say so.
  }
  // In a compiled unit of safe code, this tells the phase of shared memory.
  llvm::SmallVector<std::pair<unsigned, llvm::MDNode*>> marks;
  call.getAllMetadataOtherThanDebugLoc(marks);
  for (llvm::Instruction& instruction : llvm::instructions(function))
    for (const auto& [kind, mark] : marks)
      if (llvm::isa<llvm::CallInst>(instruction) && llvm::cast<llvm::CallInst>(instruction).isInlineAsm())
        instruction.setMetadata(kind, mark);
  llvm::IRBuilder<> ir(&call);
  llvm::CallInst* replacement = ir.CreateCall(function, llvm::to_vector_of<llvm::Value*>(call.args()));
  call.replaceAllUsesWith(replacement);
  call.eraseFromParent();
  llvm::InlineFunctionInfo info;
  llvm::InlineFunction(*replacement, info, false, nullptr, false);
}

} // namespace

void lift_inline_ptx(llvm::Function& function, Pipelines pipelines) {
  std::vector<llvm::CallInst*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
        call != nullptr && call->isInlineAsm() && !Assembly::of(*call))
      calls.push_back(call);
  // Inlining moves the rest of the block, which is short when the calls are taken from the end.
  for (llvm::CallInst* call : llvm::reverse(calls)) lift(widen_booleans(*call), pipelines);
}

} // namespace ferrule::ptx
