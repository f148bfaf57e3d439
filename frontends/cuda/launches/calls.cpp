// Calls: the launches themselves, the library functions whose meaning is known, and those that are run in place.
#include "abi/support/text.hpp"
#include "frontends/cuda/launches/interpreter.hpp"

#include <clang/AST/Attr.h>

namespace ferrule::host {
namespace {

constexpr std::size_t max_call_depth = 24;

/// They return their first argument.
constexpr std::array identities = {"forward", "move", "__builtin_expect", "floor", "floorf"};

std::string name_of(const clang::FunctionDecl* callee) { return callee != nullptr ? callee->getNameAsString() : ""; }

/// The variable or member that a callee may change through this argument, or null.
const clang::Expr* written_through(const clang::Expr* argument) {
  if (argument->isLValue()) return argument->getType().isConstQualified() ? nullptr : argument;
  const auto* address = llvm::dyn_cast<clang::UnaryOperator>(argument->IgnoreParenCasts());
  return address != nullptr && address->getOpcode() == clang::UO_AddrOf ? address->getSubExpr() : nullptr;
}

bool is_enumerator(const clang::Expr* argument, llvm::StringRef name) {
  const auto* reference = llvm::dyn_cast<clang::DeclRefExpr>(argument->IgnoreParenImpCasts());
  return reference != nullptr && reference->getDecl()->getNameAsString() == name;
}

} // namespace

Value Interpreter::value_of(const clang::CallExpr& call) {
  const clang::FunctionDecl* callee = call.getDirectCallee();
  const std::string name = name_of(callee);
  std::vector<Value> arguments;
  for (const clang::Expr* argument : call.arguments()) arguments.push_back(value_of(argument));
  if (note_launch(call, arguments)) return values_.fresh();

  if (callee != nullptr && callee->isNoReturn()) state_.is_reached = false;
  if (!arguments.empty() && llvm::is_contained(identities, name)) return arguments.front();
  if (arguments.size() == 2 && (name == "min" || name == "max"))
    return values_.apply(name == "min" ? Operator::Min : Operator::Max, {arguments[0], arguments[1]});
  if (arguments.size() == 2 && name == "operator=") return assign(call.getArg(0), arguments[1]);
  if (const auto* division = llvm::dyn_cast<clang::BinaryOperator>(
          arguments.size() == 1 && (name == "ceil" || name == "ceilf") ? call.getArg(0)->IgnoreParenCasts() : &call);
      division != nullptr && division->getOpcode() == clang::BO_Div && division->getType()->isFloatingType())
    return values_.apply(Operator::CeilDiv, {value_of(division->getLHS()), value_of(division->getRHS())});

  const clang::FunctionDecl* definition = callee != nullptr ? callee->getDefinition() : nullptr;
  if (definition != nullptr && runs_in_place(*definition, call, arguments)) {
    // An operator's first argument is its object.
    const bool has_object = llvm::isa<clang::CXXOperatorCallExpr>(call) && llvm::isa<clang::CXXMethodDecl>(callee);
    return run_in_place(*definition, llvm::ArrayRef(arguments).drop_front(has_object ? 1 : 0));
  }
  const Value number = callee != nullptr && callee->isConstexpr() ? as_constant(call) : nullptr;
  return number != nullptr ? number : call_unknown(call, arguments);
}

bool Interpreter::runs_in_place(const clang::FunctionDecl& callee, const clang::CallExpr& call,
                                llvm::ArrayRef<Value> arguments) const {
  if (!callee.hasBody() || call_stack_.size() >= max_call_depth || llvm::is_contained(call_stack_, &callee))
    return false;
  const auto* method = llvm::dyn_cast<clang::CXXMethodDecl>(&callee);
  const auto is_lambda = [](const clang::Expr* argument) {
    const clang::CXXRecordDecl* type = argument->getType()->getAsCXXRecordDecl();
    return type != nullptr && type->isLambda();
  };
  if (llvm::any_of(call.arguments(), is_lambda) ||
      llvm::any_of(arguments, [](Value each) { return !each->kernels.empty(); }))
    return true;
  const clang::QualType result = callee.getReturnType();
  const clang::CXXRecordDecl* record = result->getAsCXXRecordDecl();
  const bool gives_size =
      result->isIntegerType() || result->isFunctionPointerType() || (record != nullptr && record->getName() == "dim3");
  const bool is_constant = callee.isConstexpr() && llvm::all_of(arguments, std::mem_fn(&Node::constant));
  return gives_size && !is_constant && (method == nullptr || method->isStatic());
}

Value Interpreter::call_unknown(const clang::CallExpr& call, llvm::ArrayRef<Value> arguments) {
  const auto* method = llvm::dyn_cast<clang::CXXMemberCallExpr>(&call);
  const clang::FunctionDecl* callee = call.getDirectCallee();
  const std::string origin =
      concat(method != nullptr ? value_of(method->getImplicitObjectArgument())->key : "", ' ',
             callee != nullptr ? std::to_string(callee->getCanonicalDecl()->getID()) : values_.fresh()->key, '(',
             ferrule::join(arguments, ", ", [](Value argument) { return argument->key; }), ')');
  const bool counts_sms = llvm::any_of(call.arguments(), [](const clang::Expr* argument) {
    return is_enumerator(argument, "cudaDevAttrMultiProcessorCount");
  });
  for (const clang::Expr* argument : call.arguments())
    if (const clang::Expr* target = written_through(argument); target != nullptr && target->getType()->isScalarType())
      assign(target, counts_sms ? values_.number_of_sms() : values_.fresh());
  return values_.unknown(origin);
}

/// Returns whether the call is a launch.
bool Interpreter::note_launch(const clang::CallExpr& call, llvm::ArrayRef<Value> arguments) {
  const auto note = [&](Value kernel, Value grid, Value block, Value shared, const auto& arguments_for) {
    const auto sizes = [&](Value shape) {
      return std::array{values_.member(shape, "x"), values_.member(shape, "y"), values_.member(shape, "z")};
    };
    if (state_.is_reached)
      for (const clang::FunctionDecl* function : kernel->kernels)
        launches_.push_back({function, sizes(grid), sizes(block), shared, arguments_for(*function), state_.conditions,
                             name_of(call.getDirectCallee()) == "cudaLaunchCooperativeKernel"});
    return true;
  };
  const auto from = [&](std::size_t first) {
    return [=](const clang::FunctionDecl&) { return arguments.drop_front(first).vec(); };
  };
  if (const auto* chevrons = llvm::dyn_cast<clang::CUDAKernelCallExpr>(&call)) {
    // In a lambda, which might run on the device, Clang puts two more arguments before the four in the chevrons.
    const clang::CallExpr& config = *chevrons->getConfig();
    if (config.getNumArgs() < 4) return true;
    const auto setting = [&](unsigned place) { return value_of(config.getArg(config.getNumArgs() - 4 + place)); };
    return note(value_of(call.getCallee()), setting(0), setting(1), setting(2), from(0));
  }
  const std::string name = name_of(call.getDirectCallee());
  if (name == "cudaLaunchKernelEx" && arguments.size() >= 2) {
    const auto setting = [&](const char* member) { return values_.member(arguments[0], member); };
    return note(arguments[1], setting("gridDim"), setting("blockDim"), setting("dynamicSmemBytes"), from(2));
  }
  if ((name != "cudaLaunchKernel" && name != "cudaLaunchCooperativeKernel") || arguments.size() != 6) return false;
  return note(arguments[0], arguments[1], arguments[2], arguments[4], [&](const clang::FunctionDecl& kernel) {
    std::vector<Value> pointees(kernel.getNumParams());
    for (auto&& [index, pointee] : llvm::enumerate(pointees))
      pointee = values_.member(arguments[3], std::to_string(index));
    return pointees;
  });
}

} // namespace ferrule::host
