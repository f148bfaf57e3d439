#include "frontends/ptx/lifter.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ptx/frame.hpp"
#include "frontends/ptx/line_table.hpp"
#include "frontends/ptx/parameter_addresses.hpp"
#include "frontends/ptx/variables.hpp"

namespace ferrule::ptx {
namespace {

/// PTX's tuning directives, and the function attributes from which LLVM emits them again.
constexpr auto directive_attributes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"maxntid", "nvvm.maxntid"},
    {"reqntid", "nvvm.reqntid"},
    {"minnctapersm", "nvvm.minctasm"},
    {"maxnreg", "nvvm.maxnreg"},
    {"reqnctapercluster", "nvvm.cluster_dim"},
    {"maxclusterrank", "nvvm.maxclusterrank"},
});

class Lifter {
public:
  Lifter(const Module& source, llvm::LLVMContext& context, Machine* machine)
      : source_(source), module_(create_module(source.path, context)), machine_(machine), debug_(*module_) {}

  std::unique_ptr<llvm::Module> run() {
    create_line_unit(debug_, *module_, source_.path);
    // Definitions first: they speak for a name that is also declared.
    for (const bool definitions : {true, false}) {
      for (const Function& function : source_.functions)
        if (function.body.has_value() == definitions) declare(function);
      for (const Variable& variable : source_.variables)
        if ((variable.linkage != Linkage::Extern) == definitions &&
            claim(variable.name, variable.position, definitions))
          globals_[variable.name] = declare_variable(variable, *module_);
    }
    for (const auto& [alias, aliasee] : source_.aliases) define_alias(alias, aliasee);
    for (const Variable& variable : source_.variables)
      if (auto* global = llvm::dyn_cast<llvm::GlobalVariable>(globals_[variable.name]))
        initialize_variable(variable, *global, globals_, source_.path);

    Diagnostics errors;
    for (const Function& function : source_.functions)
      if (function.body) errors.attempt([&] { define(function, *function.body); });
    debug_.finalize();
    errors.throw_if_errors();
    return std::move(module_);
  }

private:
  /// Whether the name is new.
  bool claim(const std::string& name, Position position, bool defining) const {
    if (defining && globals_.contains(name)) throw Error(source_.locate(position), quote(name) + " is defined twice");
    return !globals_.contains(name);
  }

  void declare(const Function& source) {
    const Prototype& prototype = source.prototype;
    if (!claim(prototype.name, source.position, source.body.has_value())) return;
    llvm::LLVMContext& context = module_->getContext();
    // A kernel without `.visible` can be launched all the same.
    const bool external = !source.body || (source.is_kernel && source.linkage == Linkage::Private);
    llvm::Function* function =
        llvm::Function::Create(function_type(prototype, context, machine_ != nullptr),
                               llvm_linkage(external ? Linkage::Visible : source.linkage), prototype.name, *module_);
    function->setAttributes(parameter_attributes(prototype, context, machine_ != nullptr));
    function->setDoesNotThrow();
    function->setConvergent();
    if (source.is_kernel) function->setCallingConv(llvm::CallingConv::PTX_Kernel);
    for (const auto& [directive, attribute] : directive_attributes)
      if (const auto found = source.directives.find(std::string(directive)); found != source.directives.end())
        function->addFnAttr(attribute, join(found->second, ","));
    globals_[prototype.name] = function;
  }

  void define_alias(const std::string& alias, const std::string& aliasee) {
    auto* function = llvm::dyn_cast_or_null<llvm::Function>(globals_.lookup(alias));
    auto* target = llvm::dyn_cast_or_null<llvm::Function>(globals_.lookup(aliasee));
    if (function == nullptr || target == nullptr || function->getFunctionType() != target->getFunctionType() ||
        function == target)
      throw Error(Location{source_.path}, concat(quote(alias), " cannot be an alias of ", quote(aliasee)));
    llvm::IRBuilder<> ir(llvm::BasicBlock::Create(module_->getContext(), "", function));
    llvm::CallInst* call =
        ir.CreateCall(target, llvm::to_vector_of<llvm::Value*>(llvm::make_pointer_range(function->args())));
    call->setAttributes(target->getAttributes());
    ir.CreateRet(call->getType()->isVoidTy() ? nullptr : call);
  }

  void define(const Function& source, const std::vector<Statement>& body) {
    auto& function = llvm::cast<llvm::Function>(*globals_[source.prototype.name]);
    if (!function.empty())
      throw Error(source_.locate(source.position), quote(source.prototype.name) + " is defined twice");
    LineTable lines(source_, source, function, debug_);
    Frame frame(function, source_.path, globals_, machine_);
    frame.declare_parameters(source.prototype);
    frame.lift(body, &lines);
    frame.emit_return();
    frame.finish();
    if (source.is_kernel && !widen_parameter_addresses(function))
      throw Error(source_.locate(source.position),
                  quote(source.prototype.name) +
                      " keeps a parameter's address in 32 bits, where it cannot be followed");
  }

  const Module& source_;
  std::unique_ptr<llvm::Module> module_;
  Machine* machine_;
  llvm::DIBuilder debug_;
  llvm::StringMap<llvm::GlobalValue*> globals_;
};

} // namespace

std::unique_ptr<llvm::Module> lift_module(const Module& source, llvm::LLVMContext& context, Machine* machine) {
  return Lifter(source, context, machine).run();
}

} // namespace ferrule::ptx
