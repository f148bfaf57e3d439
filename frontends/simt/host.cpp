// For each kernel, Clang makes a stub that hands its parameters to cudaSetupArgument one by one, and then calls
// cudaLaunch. Those calls are pointed at their counterparts in <ferrule/host.hpp>, which go through the checked launch.
#include "frontends/simt/host.hpp"

#include "abi/support/text.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/ir/draft.hpp"
#include "frontends/simt/library.hpp"
#include "frontends/simt/lowering.hpp"
#include "frontends/simt/source.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <clang/AST/GlobalDecl.h>

namespace ferrule::simt {
namespace {

constexpr llvm::StringLiteral stub_attribute = "ferrule-stub";

void redirect(llvm::CallInst& call, llvm::StringRef name) {
  call.setCalledFunction(call.getModule()->getOrInsertFunction(name, call.getFunctionType()));
}

void replace_function(llvm::Module& host, llvm::StringRef name, llvm::StringRef replacement) {
  llvm::Function* function = host.getFunction(name);
  if (function == nullptr) return;
  function->replaceAllUsesWith(host.getOrInsertFunction(replacement, function->getFunctionType()).getCallee());
  function->eraseFromParent();
}

/// As single_source::Entry: the kernel's name, and a place for its handle.
llvm::Constant* create_entry(llvm::Module& host, const std::string& name) {
  llvm::IRBuilder<> ir(host.getContext());
  llvm::Constant* fields = llvm::ConstantStruct::getAnon(
      {ir.CreateGlobalString(name, "", 0, &host), llvm::ConstantPointerNull::get(ir.getPtrTy())});
  return new llvm::GlobalVariable(host, fields->getType(), false, llvm::GlobalValue::PrivateLinkage, fields);
}

class HostAction : public SourceAction {
public:
  HostAction(FrontendContext& context, const Module& module) : SourceAction(context, Side::Host), module_(module) {}

private:
  void examine(clang::ASTContext& ast, llvm::ArrayRef<clang::Decl*> /*declarations*/) override {
    library_ = std::make_unique<Library>(ast, library_files());
  }

  void describe(llvm::Module& host) override {
    if (llvm::GlobalVariable* marks = host.getNamedGlobal("llvm.global.annotations")) marks->eraseFromParent();
    for (llvm::Function& function : host) {
      const clang::FunctionDecl* declaration = function.isDeclaration() ? nullptr : declaration_of(function);
      if (declaration != nullptr && declaration->hasAttr<clang::CUDAGlobalAttr>()) rewire(function, *declaration);
      verifier::remove_annotations(function);
    }
    replace_function(host, marker::fault, "ferrule_host_fault");
    replace_function(host, marker::guard, "ferrule_host_guard");
  }

  /// Two sources may each have a static kernel of one name.
  const Body* find_body(const clang::FunctionDecl& kernel) const {
    const llvm::StringRef symbol =
        generator().GetMangledName(clang::GlobalDecl(&kernel, clang::KernelReferenceKind::Kernel));
    const Location location = location_of(kernel.getDefinition()->getLocation(), library_->ast.getSourceManager());
    for (const Function& function : module_.functions) {
      for (const Body& body : function.bodies)
        if (function.is_kernel() && llvm::StringRef(body.entry).split("__intern__").first == symbol &&
            (body.entry == symbol || body.location == location))
          return &body;
    }
    return nullptr;
  }

  /// The launch copies bytes, so a struct or a lambda that differs by __CUDA_ARCH__ would arrive as something else.
  void check_layout(const clang::ParmVarDecl& parameter, const Contract& contract) const {
    const std::optional<std::size_t> slot = contract.find_parameter(parameter.getName());
    if (!slot || library_->mark_of(parameter.getType(), "dynamic") != nullptr) return;
    const Parameter& theirs = contract.parameters[*slot];
    clang::QualType type = parameter.getType();
    if (const auto* view = llvm::dyn_cast_or_null<clang::ClassTemplateSpecializationDecl>(type->getAsCXXRecordDecl());
        view != nullptr && theirs.array)
      type = view->getTemplateArgs()[0].getAsType();
    const Type ours = spellable(type_of(type, library_->ast));
    const auto is_same = [](const Field& left, const Field& right) {
      return left.name == right.name && left.offset == right.offset && left.type.kind == right.type.kind &&
             left.type.scalar == right.type.scalar;
    };
    if (ours.size != theirs.type.size || !std::ranges::equal(leaves(ours), leaves(theirs.type), is_same))
      library_->refuse(parameter.getLocation(),
                       concat(Library::spell(parameter),
                              " has other fields on the host than on the device; a type, or what a "
                              "lambda captures, must not depend on __CUDA_ARCH__"));
  }

  void rewire(llvm::Function& stub, const clang::FunctionDecl& kernel) const {
    const Body* body = find_body(kernel);
    if (body == nullptr) {
      library_->refuse(kernel.getLocation(),
                       concat("the kernel ", Library::spell(kernel),
                              " is there only for the host; it must not depend on __CUDA_ARCH__"));
      return;
    }
    stub.addFnAttr(stub_attribute);
    const auto parameters = kernel.getDefinition()->parameters();
    for (const auto& [call, parameter] : llvm::zip(find_calls(stub, "cudaSetupArgument"), parameters)) {
      check_layout(*parameter, body->contract);
      const bool is_absorbed = library_->mark_of(parameter->getType(), "dynamic") != nullptr &&
                               !parameter->getName().empty() && !body->contract.find_parameter(parameter->getName());
      redirect(*call, is_absorbed ? "ferrule_stub_skip" : "ferrule_stub_take");
    }
    for (llvm::CallInst* call : find_calls(stub, "cudaLaunch")) {
      call->setArgOperand(0, create_entry(*stub.getParent(), body->entry));
      redirect(*call, "ferrule_stub_launch");
    }
  }

  const Module& module_;
  std::unique_ptr<Library> library_;
};

} // namespace

std::unique_ptr<llvm::Module> read_host_side(const std::string& path, const Module& module, FrontendContext& context) {
  return HostAction(context, module).compile_source(path);
}

void drop_unused_stubs(llvm::Module& host) {
  for (llvm::Function& function : llvm::make_early_inc_range(host)) {
    function.removeDeadConstantUsers();
    if (function.hasFnAttribute(stub_attribute) && function.use_empty()) function.eraseFromParent();
  }
}

} // namespace ferrule::simt
