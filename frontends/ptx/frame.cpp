#include "frontends/ptx/frame.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/float_modes.hpp"
#include "frontends/ptx/assembly.hpp"
#include "frontends/ptx/line_table.hpp"
#include "frontends/ptx/models.hpp"
#include "frontends/ptx/site.hpp"
#include "frontends/ptx/variables.hpp"

#include <llvm/IR/Dominators.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

namespace ferrule::ptx {

using Kind = Binding::Kind;

namespace {

/// Most registers are written once, before every read. Without its initial value such a one is promoted at once, and
/// with it only after a walk over the whole function.
void drop_unread_start(llvm::AllocaInst& storage, const llvm::DominatorTree& dominators) {
  llvm::SmallVector<llvm::StoreInst*, 2> stores;
  for (llvm::User* user : storage.users())
    if (auto* store = llvm::dyn_cast<llvm::StoreInst>(user)) stores.push_back(store);
  if (stores.size() != 2) return;
  if (dominators.dominates(stores[1], stores[0])) std::swap(stores[0], stores[1]);
  const auto comes_later = [&](const llvm::User* user) {
    return llvm::isa<llvm::StoreInst>(user) || dominators.dominates(stores[1], llvm::cast<llvm::Instruction>(user));
  };
  if (llvm::all_of(storage.users(), comes_later)) stores[0]->eraseFromParent();
}

/// The ISA does not say which value `mov.b64 {a, a}, b` leaves in `a`.
void refuse_repeated_result(Site& site) {
  if (site.frame().machine() != nullptr) return;
  std::set<std::pair<const Binding*, llvm::StringRef>> seen;
  for (const Operand& part : site.operand(0).parts) {
    const auto [stem, lane] = llvm::StringRef(part.name).split('.');
    if (part.kind == Operand::Kind::Name && !seen.emplace(site.frame().find(stem.str()), lane).second)
      site.fail(concat(quote(site.instruction().opcode), " writes two results to ", quote(part.name)));
  }
}

} // namespace

llvm::Type* value_type(const Variable& variable, llvm::LLVMContext& context) {
  if (!variable.is_aggregate()) return llvm_type(variable.type, context);
  // The element type gives the array its alignment in the PTX that LLVM emits.
  std::uint64_t unit = std::min<std::uint64_t>(variable.align(), 16);
  while (variable.size() % unit != 0) unit /= 2;
  llvm::Type* element = llvm::IntegerType::get(context, 8 * std::min<unsigned>(unit, 8));
  return llvm::ArrayType::get(unit == 16 ? llvm::FixedVectorType::get(element, 2) : element, variable.size() / unit);
}

llvm::FunctionType* function_type(const Prototype& prototype, llvm::LLVMContext& context, bool with_context) {
  llvm::Type* pointer = llvm::PointerType::get(context, 0);
  std::vector<llvm::Type*> parameters(with_context ? 1 : 0, pointer);
  for (const Variable& parameter : prototype.parameters)
    parameters.push_back(parameter.is_aggregate() ? pointer : value_type(parameter, context));
  std::vector<llvm::Type*> results;
  results.reserve(prototype.results.size());
  for (const Variable& result : prototype.results) results.push_back(value_type(result, context));
  llvm::Type* result = results.empty() ? llvm::Type::getVoidTy(context) : results.front();
  return llvm::FunctionType::get(results.size() > 1 ? llvm::StructType::get(context, results) : result, parameters,
                                 false);
}

llvm::AttributeList parameter_attributes(const Prototype& prototype, llvm::LLVMContext& context, bool with_context) {
  llvm::AttributeList attributes;
  unsigned index = with_context ? 1 : 0;
  for (const Variable& parameter : prototype.parameters) {
    if (parameter.is_aggregate())
      attributes = attributes.addParamAttributes(
          context, index,
          llvm::AttrBuilder(context).addByValAttr(value_type(parameter, context)).addAlignmentAttr(parameter.align()));
    ++index;
  }
  return attributes;
}

Frame::Frame(llvm::Function& function, std::string path, const llvm::StringMap<llvm::GlobalValue*>& globals,
             Machine* machine)
    : function_(function), path_(std::move(path)), globals_(globals), machine_(machine),
      ir_(llvm::BasicBlock::Create(function.getContext(), "", &function)), prologue_(function.getContext()),
      scopes_(1) {
  llvm::BasicBlock* body = llvm::BasicBlock::Create(function.getContext(), "", &function);
  prologue_.SetInsertPoint(ir_.CreateBr(body));
  ir_.SetInsertPoint(body);
}

void Frame::fail(Position position, const std::string& message) const {
  throw Error(Location{path_, position.line, position.column}, message);
}

// A register that was never written still holds some value. On the CPU device that is zero.
llvm::AllocaInst* Frame::create_register(unsigned bits) {
  llvm::AllocaInst* storage = prologue_.CreateAlloca(prologue_.getIntNTy(bits));
  prologue_.CreateStore(machine_ != nullptr ? prologue_.getIntN(bits, 0)
                                            : create_arbitrary(prologue_, storage->getAllocatedType()),
                        storage);
  return registers_.emplace_back(storage);
}

llvm::AllocaInst* Frame::declare_register(const std::string& name, unsigned bits) {
  llvm::AllocaInst* storage = create_register(bits);
  bind(name, {Kind::Register, storage}, {});
  return storage;
}

llvm::AllocaInst* Frame::carry_flag() { return carry_ != nullptr ? carry_ : carry_ = create_register(1); }

llvm::AllocaInst* Frame::allocate(std::uint64_t size, std::uint64_t align) {
  llvm::AllocaInst* storage = prologue_.CreateAlloca(llvm::ArrayType::get(prologue_.getInt8Ty(), size));
  storage->setAlignment(llvm::Align(align));
  return storage;
}

void Frame::bind(const std::string& name, Binding binding, Position position) {
  if (!scopes_.back().names.try_emplace(name, binding).second) fail(position, quote(name) + " is already declared");
}

void Frame::declare(const Variable& variable) {
  const bool in_registers = variable.space == Space::Register;
  if (in_registers && variable.range) {
    scopes_.back().families[variable.name] = &variable;
  } else if (in_registers || (variable.space == Space::Param && !variable.is_aggregate())) {
    bind(variable.name, {Kind::Register, create_register(variable.type.bits * variable.vector), &variable},
         variable.position);
  } else if (variable.space == Space::Param || variable.space == Space::Local) {
    bind(variable.name, {Kind::Memory, allocate(variable.size(), variable.align()), &variable}, variable.position);
  } else {
    llvm::GlobalVariable* global = declare_variable(variable, *function_.getParent());
    initialize_variable(variable, *global, globals_, path_);
    bind(variable.name, {Kind::Memory, global, &variable}, variable.position);
  }
}

void Frame::declare_parameters(const Prototype& prototype) {
  unsigned index = machine_ != nullptr ? 1 : 0;
  for (const Variable& parameter : prototype.parameters) {
    llvm::Argument* argument = function_.getArg(index++);
    if (parameter.is_aggregate()) {
      bind(parameter.name, {Kind::Memory, argument, &parameter}, parameter.position);
      continue;
    }
    llvm::AllocaInst* storage = create_register(parameter.type.bits);
    prologue_.CreateStore(prologue_.CreateBitCast(argument, storage->getAllocatedType()), storage);
    bind(parameter.name, {Kind::Register, storage, &parameter}, parameter.position);
  }
  for (const Variable& result : prototype.results) {
    const Binding binding = result.is_aggregate()
                                ? Binding{Kind::Memory, allocate(result.size(), result.align()), &result}
                                : Binding{Kind::Register, create_register(result.type.bits), &result};
    bind(result.name, results_.emplace_back(binding), result.position);
  }
}

const Binding* Frame::find_in_family(Scope& scope, const std::string& name) {
  const llvm::StringRef text = name;
  // In %r12, the family may be %r or %r1.
  for (std::size_t cut = text.size(); cut > 1 && llvm::isDigit(text[cut - 1]); --cut) {
    const Variable* family = scope.families.lookup(text.take_front(cut - 1));
    std::uint64_t number = 0;
    if (family == nullptr || text.drop_front(cut - 1).getAsInteger(10, number) || number >= family->range.value_or(0))
      continue;
    // %r01 is %r1.
    const auto [member, is_new] = scope.names.try_emplace(concat(family->name, number));
    if (is_new) member->second = {Kind::Register, create_register(family->type.bits * family->vector), family};
    return &member->second;
  }
  return nullptr;
}

const Binding* Frame::find(const std::string& name) {
  for (Scope& scope : llvm::reverse(scopes_)) {
    if (const auto found = scope.names.find(name); found != scope.names.end()) return &found->second;
    if (const Binding* member = find_in_family(scope, name)) return member;
  }
  llvm::GlobalValue* global = globals_.lookup(name);
  return global == nullptr ? nullptr : &(scopes_.front().names[name] = {Kind::Memory, global});
}

// A branch may come before its label, so a scope's labels are bound when it opens.
void Frame::open_scope(llvm::ArrayRef<Statement> body) {
  scopes_.emplace_back();
  int depth = 0;
  for (const Statement& statement : body) {
    if (depth < 0) break;
    depth += static_cast<int>(std::holds_alternative<OpenScope>(statement)) -
             static_cast<int>(std::holds_alternative<CloseScope>(statement));
    if (depth != 0) continue;
    std::visit(llvm::makeVisitor(
                   [&](const Label& label) {
                     bind(label.name, {Kind::Label, llvm::BasicBlock::Create(ir_.getContext(), "", &function_)},
                          label.position);
                   },
                   [&]<class Other>(const Other& other) {
                     if constexpr (llvm::is_one_of<Other, Prototype, BranchTargets, CallTargets>::value)
                       bind(other.name, {.kind = Kind::Declaration, .statement = &statement}, {});
                   }),
               statement);
  }
}

void Frame::lift(const std::vector<Statement>& body, LineTable* lines) {
  open_scope(body);
  for (statements_left_ = body; !statements_left_.empty();) {
    const Statement& statement = statements_left_.consume_front();
    std::visit(llvm::makeVisitor(
                   [&](const Instruction& instruction) {
                     if (lines != nullptr) ir_.SetCurrentDebugLocation(lines->locate(instruction.position));
                     lift(instruction);
                   },
                   [&](const Label& label) {
                     auto* block = llvm::cast<llvm::BasicBlock>(find(label.name)->value);
                     block->moveAfter(ir_.GetInsertBlock());
                     ir_.CreateBr(block);
                     ir_.SetInsertPoint(block);
                   },
                   [&](const SourceLine& line) {
                     if (lines != nullptr) lines->advance(line);
                   },
                   [&](const Variable& variable) { declare(variable); },
                   [&](const OpenScope&) { open_scope(statements_left_); },
                   [&](const CloseScope&) { scopes_.pop_back(); },
                   [&](const NoUnroll&) { rolled_loops_.push_back(ir_.GetInsertBlock()); }, [](const auto&) {}),
               statement);
  }
  scopes_.pop_back();
}

const Instruction* Frame::take_next(llvm::function_ref<bool(const Instruction&)> wants) {
  const auto* next = statements_left_.empty() ? nullptr : std::get_if<Instruction>(&statements_left_.front());
  if (next == nullptr || next->predicate || !wants(*next)) return nullptr;
  statements_left_.consume_front();
  return next;
}

void Frame::lift(const Instruction& instruction) {
  Site site(*this, instruction);
  llvm::BasicBlock* after = nullptr;
  if (instruction.predicate) {
    llvm::Value* predicate = site.read(*instruction.predicate, DataType::untyped(1));
    llvm::BasicBlock* next = ir_.GetInsertBlock()->getNextNode();
    llvm::BasicBlock* predicated = llvm::BasicBlock::Create(ir_.getContext(), "", &function_, next);
    after = llvm::BasicBlock::Create(ir_.getContext(), "", &function_, next);
    ir_.CreateCondBr(predicate, predicated, after);
    ir_.SetInsertPoint(predicated);
  }
  const OpcodeInfo& info = site.info();
  // LLVM's operations would take on the function's flushing, which this instruction does not ask for.
  const bool would_flush = info.operation == Operation::Compute && flushes_subnormals(function_) &&
                           info.name != "mov" && llvm::StringRef(instruction.opcode).contains(".f32");
  const bool modelled = (machine_ != nullptr && machine_->lift(site)) || (!would_flush && emit_model(site));
  if (!modelled) emit_assembly(site);
  if (modelled && info.role(0) == Role::Result) refuse_repeated_result(site);
  // The carry flag does not last across a call.
  if (info.name == "call" && carry_ != nullptr && machine_ == nullptr)
    ir_.CreateStore(create_arbitrary(ir_, ir_.getInt1Ty()), carry_);
  if (after != nullptr) {
    ir_.CreateBr(after);
    ir_.SetInsertPoint(after);
  }
}

void Frame::start_block() {
  ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "", &function_, ir_.GetInsertBlock()->getNextNode()));
}

void Frame::emit_return() {
  std::vector<llvm::Value*> values;
  for (const Binding& result : results_) {
    llvm::Type* type = value_type(*result.variable, ir_.getContext());
    values.push_back(result.kind == Kind::Register
                         ? ir_.CreateBitCast(ir_.CreateLoad(result.register_type(), result.value), type)
                         : ir_.CreateAlignedLoad(type, result.value, llvm::Align(result.variable->align())));
  }
  if (values.empty())
    ir_.CreateRetVoid();
  else if (values.size() == 1)
    ir_.CreateRet(values.front());
  else
    ir_.CreateAggregateRet(values.data(), values.size());
}

void Frame::forbid_unrolling() {
  const llvm::DominatorTree dominators(function_);
  llvm::LLVMContext& context = ir_.getContext();
  for (llvm::BasicBlock* header : rolled_loops_) {
    llvm::MDNode* loop = llvm::MDNode::getDistinct(
        context, {nullptr, llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
    loop->replaceOperandWith(0, loop);
    for (llvm::BasicBlock* latch : llvm::predecessors(header))
      if (dominators.dominates(header, latch)) latch->getTerminator()->setMetadata(llvm::LLVMContext::MD_loop, loop);
  }
}

void Frame::finish() {
  if (!rolled_loops_.empty()) forbid_unrolling();
  llvm::EliminateUnreachableBlocks(function_);
  llvm::DominatorTree dominators(function_);
  for (llvm::AllocaInst* storage : registers_) drop_unread_start(*storage, dominators);
  llvm::PromoteMemToReg(registers_, dominators);
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(function_.getEntryBlock()))
    if (is_arbitrary(&instruction) && instruction.use_empty()) instruction.eraseFromParent();
}

} // namespace ferrule::ptx
