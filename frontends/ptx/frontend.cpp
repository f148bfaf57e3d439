#include "frontends/ptx/frontend.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/unit_notes.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ptx/lifter.hpp"
#include "frontends/ptx/tokens.hpp"
#include "frontends/rust/frontend.hpp"

#include <llvm/IR/Verifier.h>

#include <set>

namespace ferrule {
namespace {

Type type_of(const ptx::Variable& variable, bool of_kernel) {
  if (variable.is_aggregate()) return Type::bytes(variable.size(), variable.align());
  if (variable.is_pointer) return Type::pointer_to({});
  if (variable.type.is_native_float()) return Type::of(variable.type.bits == 32 ? Scalar::F32 : Scalar::F64);
  // Compilers give a kernel's parameters their types, and a device function's only a size.
  const bool is_integer = variable.type.is_integer() && variable.type.category != DataType::Class::Bits;
  return Type::slot(variable.size(), is_integer && (of_kernel || variable.space == Space::Register));
}

std::set<std::string> parameters_used_as_floats(const std::vector<ptx::Statement>& body) {
  std::set<std::string> names;
  for (const ptx::Statement& statement : body) {
    const auto* access = std::get_if<ptx::Instruction>(&statement);
    if (access == nullptr || !(access->opcode.ends_with(".param.f32") || access->opcode.ends_with(".param.f64")))
      continue;
    for (const ptx::Operand& operand : access->operands)
      if (operand.kind == ptx::Operand::Kind::Address) names.insert(operand.parts.front().name);
  }
  return names;
}

Signature signature_of(const ptx::Function& function) {
  Signature signature;
  const std::set<std::string> floats =
      function.body ? parameters_used_as_floats(*function.body) : std::set<std::string>();
  for (const ptx::Variable& parameter : function.prototype.parameters)
    signature.parameters.push_back(
        {"", type_of(parameter, function.is_kernel), !parameter.is_aggregate() && floats.contains(parameter.name)});
  std::vector<Field> results;
  results.reserve(function.prototype.results.size());
  for (const ptx::Variable& result : function.prototype.results) results.push_back({"", type_of(result, false)});
  if (!results.empty()) signature.result = results.size() == 1 ? results.front().type : Type::lay_out("", results);
  signature.returns_float =
      signature.result.is(Type::Kind::Slot) && floats.contains(function.prototype.results.front().name);
  return signature;
}

/// Whether ptxas may read more into the instruction than the lifter does.
bool is_unchecked_promise(const ptx::Instruction& instruction) {
  const llvm::StringRef opcode = instruction.opcode;
  // All active threads take a branch that has no condition.
  if (opcode.contains(".uni")) return instruction.predicate || opcode.starts_with("brx");
  // ptxas 13.0 cuts a constant distance to 16 bits, which the ISA does not.
  const bool is_short_shift = (opcode.starts_with("shl.") || opcode.starts_with("shr.")) && opcode.ends_with("16");
  return opcode.starts_with("ldu.") || (is_short_shift && !instruction.operands.empty() &&
                                        (instruction.operands.back().kind != ptx::Operand::Kind::Integer ||
                                         instruction.operands.back().value > 0xffff));
}

OriginalPtx describe_original(std::string text, const ptx::Module& source) {
  constexpr std::array harmless_pragmas = {"nounroll", "frequency", "enable_smem_spilling"};
  OriginalPtx original{std::move(text), source.version};
  bool& promises = original.has_unchecked_promises;
  for (const std::string& pragma : source.pragmas) promises |= !llvm::is_contained(harmless_pragmas, pragma);
  for (const ptx::Function& function : source.functions) {
    promises |= function.directives.contains("noreturn") && function.linkage != ptx::Linkage::Extern;
    if (!function.body) continue;
    for (const ptx::Variable& parameter : function.prototype.parameters) {
      promises |= parameter.pointee_space != Space::Generic && parameter.pointee_space != Space::Global;
      if (function.is_kernel) original.pointee_alignments[function.prototype.name].push_back(parameter.pointee_align);
    }
    for (const ptx::Statement& statement : *function.body)
      if (const auto* instruction = std::get_if<ptx::Instruction>(&statement))
        promises |= is_unchecked_promise(*instruction);
  }
  return original;
}

} // namespace

Unit unit_from_ptx(std::string text, const std::string& name, FrontendContext& context) {
  // ptxas gets the text without its notes, and a line that looks like one could close a comment.
  const ptx::Module source = ptx::parse_module(without_note_lines(text), name);
  Unit unit{.path = name, .ir = ptx::lift_module(source, context.llvm), .architecture = source.target};
  std::string problems;
  if (llvm::raw_string_ostream stream(problems); llvm::verifyModule(*unit.ir, &stream))
    throw Error(Location{name}, "this PTX gives an instruction a type that it cannot have",
                {{{}, problems.substr(0, problems.find('\n'))}});
  for (const ptx::Function& function : source.functions) {
    const llvm::Function* lifted = unit.ir->getFunction(function.prototype.name);
    if (lifted == nullptr || lifted->hasLocalLinkage() ||
        (!function.body && unit.symbols.contains(function.prototype.name)))
      continue;
    const Location location = function.body ? location_of(*lifted) : source.locate(function.position);
    unit.symbols[function.prototype.name] = {language::ptx, location, signature_of(function)};
  }
  read_notes_from_comments(text, unit, context);
  unit.ptx = describe_original(std::move(text), source);
  return unit;
}

Unit read_ptx(const std::string& path, FrontendContext& context) {
  Unit unit = unit_from_ptx(read_text_file(path), path, context);
  rust::report_panics(unit);
  return unit;
}

std::string without_notes(std::string_view text) { return ptx::with_quotes_in_octal(without_note_lines(text)); }

std::string retarget_ptx(std::string_view text, int version, Architecture architecture) {
  // The parser has seen to it that the text opens with: .version X .target A, B .address_size
  ptx::Tokens tokens(text.substr(0, text.find('\n', text.rfind(".address_size 64"))), "");
  const auto offset = [&] { return static_cast<std::size_t>(tokens.peek().text.data() - text.data()); };
  const std::size_t start = offset();
  while (!tokens.at(".address_size") && !tokens.at(ptx::Token::Kind::End)) tokens.take();
  const std::size_t lines = std::max<std::size_t>(llvm::count(text.substr(start, offset() - start), '\n'), 1);
  std::string result =
      concat(text.substr(0, start), ".version ", spell_ptx_version(version), "\n.target ", to_string(architecture),
             std::string(lines - 1, '\n'), lines == 1 ? " " : "", text.substr(offset()));
  std::erase(result, '\0');
  std::ranges::replace_if(result, [](unsigned char byte) { return byte >= 0x80; }, '?');
  return result;
}

} // namespace ferrule
