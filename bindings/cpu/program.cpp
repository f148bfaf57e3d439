#include "bindings/cpu/program.hpp"

#include "abi/support/text.hpp"
#include "bindings/cpu/instrumentation.hpp"
#include "bindings/cpu/lowering.hpp"
#include "frontends/ir/analyses.hpp"
#include "frontends/ir/references.hpp"

#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <mutex>

namespace ferrule::cpu {
namespace {

/// For spills, recursion and the host's own functions, on top of the kernel's local arrays.
constexpr std::uint64_t spare_stack = 256 << 10;

void check(llvm::Error error) {
  if (error) throw EnvironmentError("the CPU device cannot compile: " + llvm::toString(std::move(error)));
}

template <class Value> Value check(llvm::Expected<Value> expected) {
  check(expected.takeError());
  return std::move(*expected);
}

llvm::orc::JITTargetMachineBuilder host() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  llvm::orc::JITTargetMachineBuilder builder = check(llvm::orc::JITTargetMachineBuilder::detectHost());
  builder.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  return builder;
}

/// Variables, and functions whose address is taken, exist once for all of an image's kernels.
bool is_common(const llvm::GlobalValue& value) {
  const auto* function = llvm::dyn_cast<llvm::Function>(&value);
  return function == nullptr || function->hasAddressTaken();
}

std::uint64_t local_bytes(const llvm::Function& function) {
  std::uint64_t bytes = 0;
  for (const llvm::Instruction& instruction : llvm::instructions(function))
    if (const auto* local = llvm::dyn_cast<llvm::AllocaInst>(&instruction))
      bytes += local->getAllocationSize(function.getDataLayout()).value_or(llvm::TypeSize::getZero());
  return bytes;
}

} // namespace

struct Program::State {
  explicit State(bool is_checked) : models(is_checked) {}

  llvm::LLVMContext context;
  HostMachine models;
  bool has_heap = false;
  std::unique_ptr<llvm::Module> module;
  Lowered lowered;
  GlobalSet common;
  /// For checked launches: from a function's address in the plain program to its address in this one.
  std::map<std::uint64_t, std::uint64_t> checked_functions;
  std::unique_ptr<llvm::TargetMachine> machine = check(host().createTargetMachine());
  std::unique_ptr<llvm::orc::LLJIT> jit = check(llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(host()).create());

  /// Compiles `exported`, with private copies of the other functions in `needed`.
  void add_object(const GlobalSet& exported, const GlobalSet& needed) const {
    llvm::ValueToValueMapTy copies;
    const auto is_defined = [&](const llvm::GlobalValue* value) {
      return exported.contains(value) || (needed.contains(value) && !common.contains(value));
    };
    const std::unique_ptr<llvm::Module> part = llvm::CloneModule(*module, copies, is_defined);
    for (llvm::GlobalValue* value : needed) {
      auto* copy = llvm::cast<llvm::GlobalValue>(copies[value]);
      if (!copy->isDeclaration() && !exported.contains(value)) copy->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
    llvm::PassBuilder builder(machine.get());
    Analyses analyses(builder);
    builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(*part, analyses.modules);
    check(jit->addObjectFile(check(llvm::orc::SimpleCompiler(*machine)(*part))));
  }

  std::uint64_t address_of(const llvm::GlobalValue& value) const {
    return check(jit->lookup(value.getName())).getValue();
  }

  /// Takes the variables from `plain`, and compiles only the common functions. A function pointer may be kept in memory
  /// from one launch to the next, so it is always the plain function's address, and a call through it is redirected.
  void share_with(const State& plain) {
    GlobalSet functions;
    llvm::orc::SymbolMap variables;
    for (llvm::GlobalValue* value : common) {
      const std::uint64_t address = plain.address_of(*value);
      if (!llvm::isa<llvm::Function>(value)) {
        variables[jit->mangleAndIntern(value->getName())] = {llvm::orc::ExecutorAddr(address),
                                                             llvm::JITSymbolFlags::Exported};
        continue;
      }
      functions.insert(value);
      llvm::Constant* number = llvm::ConstantInt::get(llvm::Type::getInt64Ty(context), address);
      value->replaceUsesWithIf(llvm::ConstantExpr::getIntToPtr(number, value->getType()), [](llvm::Use& use) {
        const auto* call = llvm::dyn_cast<llvm::CallInst>(use.getUser());
        return call == nullptr || !call->isCallee(&use);
      });
    }
    if (!variables.empty()) check(jit->getMainJITDylib().define(llvm::orc::absoluteSymbols(std::move(variables))));
    if (functions.empty()) return;
    add_object(functions, reachable_from(functions.getArrayRef()));
    for (const llvm::GlobalValue* function : functions)
      checked_functions[plain.address_of(*function)] = address_of(*function);
  }
};

Program::Program(const Image& image, const Program* plain) : state_(std::make_unique<State>(plain != nullptr)) {
  State& state = *state_;
  state.module = ptx::lift_module(ptx::parse_module(image.ptx, "the module's PTX"), state.context, &state.models);
  state.has_heap = state.module->getFunction("malloc") != nullptr;
  if (plain != nullptr) redirect_indirect_calls(*state.module, state.models, state.checked_functions);
  state.lowered = lower_for_host(*state.module, state.models);
  llvm::StripDebugInfo(*state.module);
  state.module->setTargetTriple(state.machine->getTargetTriple());
  state.module->setDataLayout(state.machine->createDataLayout());
  for (llvm::GlobalValue& value : state.module->global_values()) {
    if (value.isDeclaration()) continue;
    // The prefix keeps a kernel's own "memcpy" apart from the C library's.
    value.setName("ptx." + value.getName());
    value.setLinkage(llvm::GlobalValue::ExternalLinkage);
    value.setDSOLocal(false);
    if (is_common(value)) state.common.insert(&value);
  }
  if (plain != nullptr)
    state.share_with(*plain->state_);
  else if (!state.common.empty())
    state.add_object(state.common, reachable_from(state.common.getArrayRef()));
}

Program::~Program() = default;

std::optional<std::uint64_t> Program::variable(const std::string& name) const {
  const llvm::GlobalVariable* found = state_->module->getNamedGlobal("ptx." + name);
  if (found == nullptr) return std::nullopt;
  return state_->address_of(*found);
}

std::vector<Program::Variable> Program::variables() const {
  std::vector<Variable> all;
  for (const llvm::GlobalVariable& each : state_->module->globals()) {
    llvm::StringRef name = each.getName();
    if (!name.consume_front("ptx.")) continue;
    const std::uint64_t size = each.getDataLayout().getTypeAllocSize(each.getValueType());
    all.push_back({readable_name(name.str()), *variable(name.str()), size});
  }
  return all;
}

bool Program::has_heap() const { return state_->has_heap; }

CompiledKernel Program::compile(const std::string& entry, const std::string& name) {
  State& state = *state_;
  llvm::Function* kernel = state.module->getFunction("ptx." + entry);
  if (kernel == nullptr) throw Error(concat("the module's PTX has no kernel ", quote(entry)));
  CompiledKernel compiled{
      .name = name, .stack_size = spare_stack, .static_shared = state.lowered.static_shared[kernel]};
  // A function pointer may come from anywhere.
  std::vector<llvm::GlobalValue*> roots = {kernel};
  llvm::copy_if(state.common, std::back_inserter(roots), llvm::IsaPred<llvm::Function>);
  GlobalSet needed = reachable_from(roots);
  for (const llvm::GlobalValue* value : needed) {
    if (const auto found = state.lowered.unsupported.find(value); found != state.lowered.unsupported.end())
      throw Error(concat("the CPU device cannot run ", quote(name), ": it has no model of ", quote(found->second.text)),
                  {{found->second.location, "used here"}});
    const auto* function = llvm::dyn_cast<llvm::Function>(value);
    if (function == nullptr) continue;
    compiled.needs_fibers |= function->hasFnAttribute(waits_attribute);
    compiled.stack_size += align_up(2 * local_bytes(*function), 4096);
  }
  GlobalSet exported;
  exported.insert(create_entry(*kernel, compiled.needs_fibers));
  state.add_object(exported, needed);
  compiled.entry = check(state.jit->lookup(exported.front()->getName())).toPtr<decltype(compiled.entry)>();
  return compiled;
}

} // namespace ferrule::cpu
