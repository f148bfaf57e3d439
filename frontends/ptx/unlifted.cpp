#include "frontends/ptx/unlifted.hpp"

#include "frontends/ir/assembly.hpp"

namespace ferrule::ptx {
namespace {

/// The names in an operand, without selectors such as `.x`.
void collect_names(const Operand& operand, std::vector<std::string>& names) {
  if (operand.kind == Operand::Kind::Name) names.push_back(operand.name.substr(0, operand.name.find('.')));
  for (const Operand& part : operand.parts) collect_names(part, names);
}

class Scanner {
public:
  explicit Scanner(const OperandRegisters& operands) : operands_(operands), written_(operands.inputs) {}

  bool is_self_contained(const std::vector<Statement>& body) {
    return llvm::all_of(
               body,
               [&](const Statement& each) { return std::visit([&](const auto& own) { return add(own); }, each); }) &&
           scopes_.size() == 1 && scopes_.front().targets.empty() && std::ranges::includes(written_, operands_.outputs);
  }

  /// All but the branches.
  std::vector<std::string> opcodes;
  bool is_conditional = false;

private:
  struct Scope {
    std::set<std::string> registers;
    std::set<std::string> labels;
    /// Of its branches, and of those of its inner scopes that left them.
    std::set<std::string> targets;
  };

  static bool add(const auto& /*other*/) { return false; }

  bool add(const OpenScope& /*brace*/) {
    scopes_.emplace_back();
    return true;
  }

  bool add(const CloseScope& /*brace*/) {
    if (scopes_.size() == 1) return false;
    const Scope scope = scopes_.pop_back_val();
    std::ranges::set_difference(scope.targets, scope.labels,
                                std::inserter(scopes_.back().targets, scopes_.back().targets.end()));
    return true;
  }

  // A name outside all braces could be used by another statement.
  bool add(const Label& label) { return scopes_.size() > 1 && scopes_.back().labels.insert(label.name).second; }

  bool add(const Variable& variable) {
    if (scopes_.size() == 1 || variable.space != Space::Register || variable.range || variable.vector > 1 ||
        is_own(variable.name))
      return false;
    written_.erase(variable.name);
    return scopes_.back().registers.insert(variable.name).second;
  }

  bool add(const Instruction& instruction) {
    const OpcodeInfo& row = find_opcode(instruction.opcode);
    std::vector<std::string> sources;
    std::vector<std::string> results;
    if (instruction.predicate) collect_names(*instruction.predicate, sources);
    for (const auto& [index, operand] : llvm::enumerate(instruction.operands))
      collect_names(operand,
                    row.role(index) == Role::Result && operand.kind != Operand::Kind::Address ? results : sources);
    const auto is_unwritten = [&](const std::string& name) { return is_own(name) && !written_.contains(name); };
    if (llvm::any_of(sources, is_unwritten) ||
        !llvm::all_of(results, [&](const std::string& name) { return is_own(name); }))
      return false;
    // The carry flag could come from another statement.
    if (llvm::is_contained({"addc", "subc", "madc"}, row.name)) return false;
    if (!instruction.predicate && !has_branched_) written_.insert(results.begin(), results.end());
    if (row.name == "bra" && instruction.operands.size() == 1) {
      scopes_.back().targets.insert(instruction.operands.front().name);
      has_branched_ = true;
    } else {
      opcodes.push_back(instruction.opcode);
    }
    is_conditional |= has_branched_ || (instruction.predicate && row.operation != Operation::Compute);
    return true;
  }

  /// Whether the statement may write it.
  bool is_own(const std::string& name) const {
    return operands_.outputs.contains(name) ||
           llvm::any_of(scopes_, [&](const Scope& scope) { return scope.registers.contains(name); });
  }

  const OperandRegisters& operands_;
  /// The registers that have a value on every path to the current instruction.
  std::set<std::string> written_;
  llvm::SmallVector<Scope, 2> scopes_ = {Scope()};
  bool has_branched_ = false;
};

} // namespace

void describe_unlifted(llvm::CallInst& call, const std::vector<Statement>& body, const OperandRegisters& operands) {
  Scanner scanner(operands);
  if (scanner.is_self_contained(body)) mark_unlifted(call, scanner.opcodes, scanner.is_conditional);
}

} // namespace ferrule::ptx
