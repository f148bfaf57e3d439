#include "linker/program/ir_dumps.hpp"

#include "abi/support/text.hpp"

#include <llvm/Analysis/LazyCallGraph.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/PassInstrumentation.h>

#include <iostream>

namespace ferrule {
namespace {

bool is_wanted(llvm::StringRef pass, const LinkOptions& options) {
  return options.prints_after_all || llvm::is_contained(options.print_after, pass);
}

/// `ir` is a module or a function.
void dump(llvm::StringRef pass, const auto& ir, const Program& program) {
  std::string text =
      concat("; *** IR Dump After ", pass.str(), " on ", ir.getName().empty() ? "[module]" : quote(ir.getName()),
             " for ", to_string(program.context.architecture), " ***\n");
  llvm::raw_string_ostream stream(text);
  ir.print(stream, nullptr);
  std::cerr << text;
}

} // namespace

std::string spell_pass_name(std::string_view pass) {
  std::string name = llvm::StringRef(pass).lower();
  std::ranges::replace(name, ' ', '-');
  return name;
}

void dump_ir_after(std::string_view pass, const Program& program) {
  const std::string name = spell_pass_name(pass);
  if (!is_wanted(name, program.options)) return;
  if (program.ir) dump(name, *program.ir, program);
  for (const Unit& unit : program.units)
    if (unit.ir) dump(name, *unit.ir, program);
}

void dump_ir_in_pipeline(llvm::PassInstrumentationCallbacks& callbacks, const Program& program) {
  if (!dumps_ir(program.options)) return;
  callbacks.registerAfterPassCallback([&](llvm::StringRef type, llvm::Any ir, const llvm::PreservedAnalyses&) {
    // Pass managers and adaptors have no name.
    const llvm::StringRef name = callbacks.getPassNameForClassName(type);
    if (name.empty() || !is_wanted(name, program.options)) return;
    if (const auto* module = llvm::any_cast<const llvm::Module*>(&ir)) dump(name, **module, program);
    if (const auto* function = llvm::any_cast<const llvm::Function*>(&ir)) dump(name, **function, program);
    if (const auto* loop = llvm::any_cast<const llvm::Loop*>(&ir))
      dump(name, *(*loop)->getHeader()->getParent(), program);
    if (const auto* component = llvm::any_cast<const llvm::LazyCallGraph::SCC*>(&ir))
      for (const llvm::LazyCallGraph::Node& node : **component) dump(name, node.getFunction(), program);
  });
}

} // namespace ferrule
