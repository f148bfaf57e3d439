// Clang inside this process, for CUDA C++ and for the safe frontends.
#pragma once

#include "frontends/context/context.hpp"

#include <clang/CodeGen/ModuleBuilder.h>
#include <clang/Frontend/FrontendAction.h>

namespace ferrule {

enum class Side : bool { Device, Host };

/// Generates IR and runs no pass over it. Errors must not be thrown through Clang, so an action only collects.
class ClangAction : public clang::ASTFrontendAction {
public:
  explicit ClangAction(FrontendContext& context, Side side = Side::Device) : context_(context), side_(side) {}

  /// Compiles one side of a file, with `flags` beside those that all inputs get. Throws Clang's errors.
  std::unique_ptr<llvm::Module> compile(const std::string& path, const std::string& text,
                                        const std::vector<std::string>& flags);

protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef file) override;
  /// Called once the IR is complete, while the AST is still there.
  virtual void describe(llvm::Module& module) = 0;

  /// Called before anything is read, to set what no flag can.
  virtual void configure(clang::CompilerInvocation& /*invocation*/) {}
  /// Text that is compiled after the file's own.
  virtual std::string epilogue() const { return ""; }

  /// Null for a function that the source does not declare.
  const clang::FunctionDecl* declaration_of(const llvm::Function& function) const;
  clang::CodeGenerator& generator() const { return *generator_; }
  FrontendContext& context() const { return context_; }
  Side side() const { return side_; }

private:
  void EndSourceFileAction() override;

  FrontendContext& context_;
  Side side_;
  clang::CodeGenerator* generator_ = nullptr;
  std::unique_ptr<llvm::Module> module_;
};

} // namespace ferrule
