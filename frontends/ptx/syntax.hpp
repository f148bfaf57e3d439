// PTX as it is written: the parser's output.
#pragma once

#include "abi/architecture.hpp"
#include "abi/support/diagnostic.hpp"
#include "frontends/ir/data_type.hpp"
#include "frontends/ir/space.hpp"

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <variant>

namespace ferrule::ptx {

struct Position {
  std::uint32_t line = 0;
  std::uint32_t column = 0;
};

std::optional<Space> space_named(std::string_view name);

struct Operand {
  enum class Kind : std::uint8_t {
    /// A register, variable, function or label, plus `value`.
    Name,
    Integer,
    /// `value` holds the bits.
    Float32,
    Float64,
    /// _
    Sink,
    /// [a + 4], or [descriptor, {x, y}]
    Address,
    /// {a, b}
    Vector,
    /// (a, b), in a call
    List,
    /// a|b
    Pair,
  };
  Kind kind = Kind::Integer;
  std::string name;
  std::uint64_t value = 0;
  /// !p
  bool negated = false;
  /// In an initializer: generic(name).
  bool generic = false;
  /// In an initializer: 0xff00(name) selects a byte of an address.
  std::uint64_t mask = 0;
  std::vector<Operand> parts;
};

struct Instruction {
  std::optional<Operand> predicate;
  /// With its modifiers: "ld.global.f32".
  std::string opcode;
  std::vector<Operand> operands;
  Position position;
};

enum class Linkage : std::uint8_t { Private, Visible, Extern, Weak, Common };

struct Variable {
  std::string name;
  Space space = Space::Global;
  Linkage linkage = Linkage::Private;
  DataType type;
  unsigned vector = 1;
  std::uint64_t declared_align = 0;
  bool is_array = false;
  /// Of all dimensions together. Zero for `[]`.
  std::uint64_t count = 1;
  /// `%r<10>` declares %r0 to %r9.
  std::optional<std::uint64_t> range;
  /// A parameter marked `.ptr`.
  bool is_pointer = false;
  /// What that says of the memory that it points to.
  Space pointee_space = Space::Generic;
  std::uint64_t pointee_align = 1;
  /// By index of scalar element. Those left out are zero.
  std::map<std::uint64_t, Operand> initializer;
  Position position;

  std::uint64_t size() const { return std::uint64_t{(type.bits + 7) / 8} * vector * count; }
  std::uint64_t align() const {
    return declared_align != 0 ? declared_align : std::uint64_t{(type.bits + 7) / 8} * vector;
  }
  bool is_aggregate() const { return is_array || vector > 1; }
};

struct Prototype {
  std::string name;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
};

struct Label {
  std::string name;
  Position position;
};
struct BranchTargets {
  std::string name;
  std::vector<std::string> labels;
};
struct CallTargets {
  std::string name;
  std::vector<std::string> functions;
};
struct OpenScope {};
struct CloseScope {};
struct NoUnroll {};

/// A `.loc` directive: file number, line, column.
struct SourceLine {
  using Place = std::array<std::uint32_t, 3>;
  Place place{};
  std::optional<Place> inlined_at;
};

using Statement = std::variant<Instruction, Variable, Label, Prototype, BranchTargets, CallTargets, OpenScope,
                               CloseScope, NoUnroll, SourceLine>;

struct Function {
  Prototype prototype;
  bool is_kernel = false;
  Linkage linkage = Linkage::Private;
  /// "reqntid" -> {128}
  std::map<std::string, std::vector<std::uint64_t>> directives;
  std::optional<std::vector<Statement>> body;
  Position position;
};

struct Module {
  std::string path;
  /// 87 for 8.7.
  int version = 0;
  Architecture target;
  Position version_position;
  Position target_position;
  std::vector<Variable> variables;
  std::vector<Function> functions;
  /// alias -> aliasee
  std::map<std::string, std::string> aliases;
  std::map<std::uint32_t, std::string> files;
  /// The first word of each `.pragma`, wherever it stands.
  std::set<std::string> pragmas;

  Location locate(Position position) const { return {path, position.line, position.column}; }
};

/// Checks the grammar alone: which instructions and names exist is for the lifter to say.
Module parse_module(std::string_view text, const std::string& path);

/// Parses the inside of a function body, such as inline assembly.
std::vector<Statement> parse_statements(std::string_view text, const std::string& path);

} // namespace ferrule::ptx
