#include "frontends/tests/ptx_round_trip.hpp"

#include "abi/support/text.hpp"
#include "abi/tests/fuzzing.hpp"

#include <bit>
#include <iomanip>

namespace ferrule::fuzzing {
namespace {

using namespace ptx;
using Kind = Operand::Kind;

/// More initial values than this are not printed, since the zeros between them would have to be.
constexpr std::uint64_t printed_values = 64;

std::string print(const Operand& operand) {
  const auto parts = [&](const char* separator) {
    return join(operand.parts, separator, [](const Operand& part) { return print(part); });
  };
  const auto bits = [&](const char* prefix, int digits) {
    return concat(prefix, std::hex, std::setw(digits), std::setfill('0'), operand.value);
  };
  switch (operand.kind) {
  case Kind::Integer: return std::to_string(operand.value);
  case Kind::Float32: require(operand.value >> 32 == 0, "an f32 has 32 bits"); return bits("0f", 8);
  case Kind::Float64: return bits("0d", 16);
  case Kind::Sink: return "_";
  case Kind::Address: require(!operand.parts.empty(), "an address is not empty"); return '[' + parts(", ") + ']';
  case Kind::Vector: require(!operand.parts.empty(), "a vector is not empty"); return '{' + parts(", ") + '}';
  case Kind::List: return '(' + parts(", ") + ')';
  case Kind::Pair: return print(operand.parts.at(0)) + "|(" + print(operand.parts.at(1)) + ')';
  case Kind::Name: break;
  }
  require(!operand.name.empty(), "a name is not empty");
  std::string text = (operand.negated ? "!" : "") + operand.name;
  if (operand.generic) text = "generic(" + text + ')';
  if (operand.value != 0) text += '+' + std::to_string(operand.value);
  return operand.mask != 0 ? concat(operand.mask, '(', text, ')') : text;
}

std::string print(Linkage linkage) {
  return std::array{"", ".visible ", ".extern ", ".weak ", ".common "}[static_cast<std::size_t>(linkage)];
}

std::string print_initializer(const Variable& variable) {
  require(variable.initializer.rbegin()->first < variable.count * variable.vector, "a variable holds its values");
  const auto end = variable.initializer.lower_bound(printed_values);
  if (end == variable.initializer.begin()) return "";
  std::vector<std::string> elements;
  for (std::uint64_t index = 0; index <= std::prev(end)->first;) {
    std::vector<std::string> lanes;
    for (; lanes.size() < variable.vector; ++index)
      lanes.push_back(variable.initializer.contains(index) ? print(variable.initializer.at(index)) : "0");
    elements.push_back(variable.vector > 1 ? '{' + join(lanes, ", ") + '}' : lanes.front());
  }
  return " = " + (variable.is_array ? '{' + join(elements, ", ") + '}' : elements.front());
}

std::string print(const Variable& variable) {
  require(std::has_single_bit(variable.align()), "an alignment is a power of two");
  require(variable.count <= std::uint64_t{1} << 41, "a size cannot overflow");
  constexpr std::array spaces = {"", ".global", "", ".shared", ".const", ".local", ".param", ".reg"};
  std::string text = print(variable.linkage) + spaces[static_cast<std::size_t>(variable.space)];
  if (variable.declared_align != 0) text += concat(" .align ", variable.declared_align);
  if (variable.vector > 1) text += concat(" .v", variable.vector);
  text += concat(" .", variable.type.name, variable.is_pointer ? " .ptr " : " ", variable.name);
  if (variable.range) text += concat('<', *variable.range, '>');
  if (variable.is_array) text += concat('[', variable.count, ']');
  return variable.initializer.empty() ? text : text + print_initializer(variable);
}

std::string print(const std::vector<Variable>& parameters) {
  return '(' + join(parameters, ", ", [](const Variable& parameter) { return print(parameter); }) + ')';
}

struct StatementPrinter {
  std::string operator()(const Instruction& instruction) const {
    return concat(instruction.predicate ? '@' + print(*instruction.predicate) + ' ' : "", instruction.opcode, ' ',
                  join(instruction.operands, ", ", [](const Operand& operand) { return print(operand); }), ';');
  }
  std::string operator()(const Variable& variable) const { return print(variable) + ';'; }
  std::string operator()(const Label& label) const { return label.name + ':'; }
  std::string operator()(const Prototype& prototype) const {
    return concat(prototype.name, ": .callprototype ", print(prototype.results), " _ ", print(prototype.parameters),
                  ';');
  }
  std::string operator()(const BranchTargets& targets) const {
    return concat(targets.name, ": .branchtargets ", join(targets.labels, ", "), ';');
  }
  std::string operator()(const CallTargets& targets) const {
    return concat(targets.name, ": .calltargets ", join(targets.functions, ", "), ';');
  }
  std::string operator()(const OpenScope& /*scope*/) {
    ++depth;
    return "{";
  }
  std::string operator()(const CloseScope& /*scope*/) {
    require(--depth >= 0, "only an open scope is closed");
    return "}";
  }
  std::string operator()(const NoUnroll& /*pragma*/) const { return ".pragma \"nounroll\";"; }
  std::string operator()(const SourceLine& line) const {
    return ".loc " + join(line.place, " ") +
           (line.inlined_at ? ", function_name f, inlined_at " + join(*line.inlined_at, " ") : "");
  }

  int depth = 0;
};

std::string print(const std::vector<Statement>& body) {
  StatementPrinter printer;
  std::string text;
  for (const Statement& statement : body) text += "  " + std::visit(printer, statement) + '\n';
  require(printer.depth == 0, "each scope is closed");
  return text;
}

std::string print(const Function& function) {
  const Prototype& prototype = function.prototype;
  std::string text =
      concat(print(function.linkage), function.is_kernel ? ".entry" : ".func " + print(prototype.results), ' ',
             prototype.name, print(prototype.parameters));
  for (const auto& [name, values] : function.directives) text += concat(" .", name, ' ', join(values, ", "));
  return text + (function.body ? " {\n" + print(*function.body) + "}\n" : ";\n");
}

} // namespace

std::string print_ptx(const ptx::Module& module) {
  std::string text = concat(".version ", module.version / 10, '.', module.version % 10, "\n.target ",
                            to_string(module.target), "\n.address_size 64\n");
  const auto octal = [](unsigned char byte) { return concat('\\', byte / 64, byte / 8 % 8, byte % 8); };
  for (const auto& [number, path] : module.files)
    text += concat(".file ", number, " \"", join(path, "", octal), "\"\n");
  for (const Variable& variable : module.variables) text += print(variable) + ";\n";
  for (const Function& function : module.functions) text += print(function);
  for (const auto& [alias, aliasee] : module.aliases) text += concat(".alias ", alias, ", ", aliasee, ";\n");
  return text;
}

bool check_ptx_text(std::string_view text) {
  const auto module = unless_refused([&] { return parse_module(text, "input"); });
  if (module) {
    const std::string printed = print_ptx(*module);
    require_same(printed, print_ptx(never_refused(printed, [&] { return parse_module(printed, "printed"); })),
                 "a print parses to the same");
  } else if (const auto body = unless_refused([&] { return parse_statements(text, "inline"); })) {
    const std::string printed = print(*body);
    require_same(printed, print(never_refused(printed, [&] { return parse_statements(printed, "printed"); })),
                 "a print of inline PTX parses to the same");
  }
  return module.has_value();
}

} // namespace ferrule::fuzzing
