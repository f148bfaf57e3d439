// The grammar of PTX's directives, declarations and statements.
#include "abi/support/text.hpp"
#include "frontends/ptx/operand_parser.hpp"

#include <algorithm>
#include <bit>
#include <cstdio>

namespace ferrule::ptx {
namespace {

using Kind = Token::Kind;

constexpr std::uint64_t max_elements = std::uint64_t{1} << 40;
/// ptxas sets memory aside for each register that is declared.
constexpr std::uint64_t max_registers = 1 << 22;
/// A kernel's parameters have less than 32 KiB.
constexpr std::size_t max_physical_parameters = 8192;
/// Of all of a file's variables that have initial values. Their zeros take memory too.
constexpr std::uint64_t max_initialized_bytes = 256 << 20;

constexpr auto linkages = std::to_array<std::pair<std::string_view, Linkage>>({{".visible", Linkage::Visible},
                                                                               {".extern", Linkage::Extern},
                                                                               {".weak", Linkage::Weak},
                                                                               {".common", Linkage::Common}});

constexpr auto function_directives = std::to_array<std::string_view>(
    {".maxnreg", ".maxntid", ".reqntid", ".minnctapersm", ".maxnctapersm", ".noreturn", ".explicitcluster",
     ".reqnctapercluster", ".maxclusterrank", ".blocksareclusters", ".abi_preserve", ".abi_preserve_control"});

class Parser {
public:
  Parser(std::string_view text, const std::string& path) : tokens_(text, path), operands_(tokens_) {
    module_.path = path;
  }

  Module parse_module() {
    parse_header();
    while (!tokens_.at(Kind::End)) parse_top_level();
    return std::move(module_);
  }

  /// Up to the end of the text, or to the brace that closes a function.
  std::vector<Statement> parse_statements(bool in_function) {
    std::vector<Statement> body;
    for (int depth = 0; in_function || depth > 0 || !tokens_.at(Kind::End);) {
      if (tokens_.accept("{")) {
        if (++depth > max_nesting)
          tokens_.fail(tokens_.peek().position, concat("blocks nest at most ", max_nesting, " deep"));
        body.emplace_back(OpenScope{});
      } else if ((depth > 0 || in_function) && tokens_.accept("}")) {
        if (depth-- == 0) break;
        body.emplace_back(CloseScope{});
      } else if (!tokens_.accept(";")) {
        parse_statement(body);
      }
    }
    return body;
  }

private:
  /// With a dot in it, a function's name could be taken for one of LLVM's or of the linker's.
  std::string parse_name(std::string_view what) {
    if (tokens_.peek().text.find('.') != std::string_view::npos) tokens_.fail_expecting(what);
    return std::string(tokens_.expect(Kind::Word, what).text);
  }

  template <class Parse> auto parse_list(Parse parse) {
    std::vector<decltype(parse())> items;
    do items.push_back(parse());
    while (tokens_.accept(","));
    return items;
  }

  void skip_group(std::string_view open, std::string_view close) {
    tokens_.expect(open);
    for (int depth = 1; depth > 0; tokens_.take()) {
      if (tokens_.at(Kind::End)) tokens_.fail_expecting(quote(close));
      depth += static_cast<int>(tokens_.at(open)) - static_cast<int>(tokens_.at(close));
    }
  }

  void parse_header() {
    module_.version_position = tokens_.peek().position;
    if (!tokens_.accept(".version")) tokens_.fail_expecting("'.version', which starts every PTX file");
    const std::string_view version = tokens_.peek().text;
    if (!tokens_.at(Kind::Number) || version.size() < 3 || version.size() > 4 || version[version.size() - 2] != '.' ||
        std::ranges::count_if(version, [](char letter) { return letter < '0' || letter > '9'; }) != 1)
      tokens_.fail_expecting("a version such as 8.0");
    for (const char digit : tokens_.take().text)
      if (digit != '.') module_.version = module_.version * 10 + (digit - '0');

    module_.target_position = tokens_.peek().position;
    tokens_.expect(".target");
    bool named = false;
    for (const std::string& word : parse_list([&] { return parse_name("a target"); })) {
      const auto target = Architecture::parse(word);
      named |= target.has_value();
      module_.target = target.value_or(module_.target);
    }
    if (!named) tokens_.fail(module_.target_position, "'.target' names no architecture");
    const Position position = tokens_.peek().position;
    if (!tokens_.accept(".address_size") || operands_.parse_integer() != 64)
      tokens_.fail(position, "only PTX with '.address_size 64' can be linked");
  }

  void parse_top_level() {
    if (tokens_.accept(".file")) return parse_file();
    if (tokens_.accept(".pragma")) return static_cast<void>(parse_pragma());
    if (tokens_.accept(".section")) {
      tokens_.take();
      return skip_group("{", "}");
    }
    if (tokens_.accept(".alias")) {
      const std::string alias = parse_name("the alias");
      tokens_.expect(",");
      module_.aliases[alias] = parse_name("a function");
      return tokens_.expect(";");
    }
    if (tokens_.at(".version"))
      tokens_.fail(tokens_.peek().position, "a second '.version': pass each PTX file on its own");
    Linkage linkage = Linkage::Private;
    for (const auto& [word, meaning] : linkages)
      if (tokens_.accept(word)) linkage = meaning;
    if (tokens_.at(".entry") || tokens_.at(".func")) return parse_function(linkage);
    if (!at_variable()) tokens_.fail_expecting("a function or a variable");
    for (Variable& variable : parse_variables()) {
      if (variable.space == Space::Register || variable.space == Space::Param || variable.space == Space::Local)
        tokens_.fail(variable.position, concat(quote(variable.name), " must be declared inside a function"));
      variable.linkage = linkage;
      module_.variables.push_back(std::move(variable));
    }
  }

  void parse_file() {
    const auto number = static_cast<std::uint32_t>(operands_.parse_integer());
    std::string path = unescape(tokens_.expect(Kind::String, "a file name").text);
    if (tokens_.at(Kind::String)) path += "/" + unescape(tokens_.take().text);
    while (tokens_.accept(",")) operands_.parse_integer();
    module_.files[number] = std::move(path);
  }

  /// Whether it forbids unrolling.
  bool parse_pragma() {
    const auto words = parse_list([&] { return unescape(tokens_.expect(Kind::String, "a string").text); });
    tokens_.expect(";");
    for (const std::string& word : words) module_.pragmas.insert(word.substr(0, word.find(' ')));
    return std::ranges::find(words, "nounroll") != words.end();
  }

  // Variables

  bool at_variable() const { return tokens_.at(Kind::Directive) && space_named(tokens_.peek().text.substr(1)); }

  /// What the names of one declaration share.
  Variable parse_variable_type() {
    if (!at_variable()) tokens_.fail_expecting("a state space such as '.param'");
    Variable variable{.space = space_named(tokens_.take().text.substr(1)).value_or(Space::Global)};
    while (tokens_.at(Kind::Directive)) {
      const Token& token = tokens_.take();
      const std::string_view word = token.text.substr(1);
      if (const auto type = DataType::named(word)) {
        variable.type = *type;
      } else if (word == "align") {
        const std::uint64_t align = operands_.parse_integer();
        if (!std::has_single_bit(align) || align > (1U << 30))
          tokens_.fail(token.position, "an alignment is a power of two");
        (variable.is_pointer ? variable.pointee_align : variable.declared_align) = align;
      } else if (word == "v2" || word == "v4" || word == "v8") {
        variable.vector = static_cast<unsigned>(word[1] - '0');
      } else if (word == "ptr") {
        variable.is_pointer = true;
      } else if (word == "attribute") {
        skip_group("(", ")");
      } else if (const auto space = space_named(word); space && variable.is_pointer) {
        variable.pointee_space = *space;
      } else {
        tokens_.fail(token.position, concat(quote(token.text), " is not a type that a variable can have here"));
      }
    }
    if (variable.type.bits == 0) tokens_.fail_expecting("a type");
    return variable;
  }

  Variable parse_declarator(Variable variable) {
    variable.position = tokens_.peek().position;
    variable.name = parse_name("a name");
    if (tokens_.accept("<")) {
      variable.range = operands_.parse_integer();
      tokens_.expect(">");
      if (*variable.range > max_registers - registers_)
        tokens_.fail(variable.position, concat("a function declares at most ", max_registers, " registers"));
      registers_ += *variable.range;
    }
    std::vector<std::uint64_t> dimensions;
    while (tokens_.accept("[")) {
      dimensions.push_back(tokens_.at("]") ? 0 : operands_.parse_integer_expression());
      tokens_.expect("]");
      variable.is_array = true;
      if (dimensions.size() > max_nesting)
        tokens_.fail(variable.position, concat("an array has at most ", max_nesting, " dimensions"));
    }
    // Scalars in one element at each level of the initializer's braces.
    std::vector<std::uint64_t> strides = {1};
    if (variable.vector > 1) dimensions.push_back(variable.vector);
    for (std::size_t axis = dimensions.size(); axis-- > 0;) {
      if (dimensions[axis] > max_elements / std::max<std::uint64_t>(strides[0], 1))
        tokens_.fail(variable.position, concat("a variable has at most ", max_elements, " elements"));
      strides.insert(strides.begin(), strides[0] * dimensions[axis]);
    }
    variable.count = strides[0] / variable.vector;
    if (!tokens_.accept("=")) return variable;
    const std::uint64_t given = parse_initializer(variable, strides, 0, 0);
    if (variable.count == 0) variable.count = given / variable.vector;
    if (!variable.initializer.empty()) initialized_bytes_ += variable.size();
    if (initialized_bytes_ > max_initialized_bytes)
      tokens_.fail(variable.position, concat("a file's variables with initial values have at most ",
                                             max_initialized_bytes >> 20, " MiB in all"));
    return variable;
  }

  /// Returns the number of scalars that the initializer spans.
  std::uint64_t parse_initializer(Variable& variable, const std::vector<std::uint64_t>& strides, std::size_t level,
                                  std::uint64_t start) {
    if (level + 1 == strides.size()) {
      Operand value = operands_.parse_initial_value();
      if (value.kind == Operand::Kind::Name || value.value != 0) variable.initializer[start] = std::move(value);
      return 1;
    }
    tokens_.expect("{");
    std::uint64_t used = 0;
    while (!tokens_.accept("}")) {
      if (used != 0) tokens_.expect(",");
      if (used >= (strides[level] != 0 ? strides[level] : max_elements))
        tokens_.fail(tokens_.peek().position, concat("too many initial values for ", quote(variable.name)));
      parse_initializer(variable, strides, level + 1, start + used);
      used += std::max<std::uint64_t>(strides[level + 1], 1);
    }
    return used;
  }

  std::vector<Variable> parse_variables() {
    const Variable common = parse_variable_type();
    std::vector<Variable> variables = parse_list([&] { return parse_declarator(common); });
    tokens_.expect(";");
    return variables;
  }

  // Functions

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> parameters;
    if (!tokens_.accept("(")) return parameters;
    if (!tokens_.at(")")) parameters = parse_list([&] { return parse_declarator(parse_variable_type()); });
    tokens_.expect(")");
    if (parameters.size() > max_physical_parameters)
      tokens_.fail(parameters.back().position,
                   concat("a function has at most ", max_physical_parameters, " parameters"));
    for (const Variable& parameter : parameters)
      if (parameter.size() == 0 || parameter.size() > (1 << 20))
        tokens_.fail(parameter.position,
                     concat("parameter ", quote(parameter.name), " must have from 1 byte to 1 MiB"));
    return parameters;
  }

  std::map<std::string, std::vector<std::uint64_t>> parse_function_directives() {
    std::map<std::string, std::vector<std::uint64_t>> directives;
    while (true) {
      if (tokens_.accept(".pragma")) parse_pragma();
      if (std::ranges::find(function_directives, tokens_.peek().text) == function_directives.end()) return directives;
      if (tokens_.at(".blocksareclusters"))
        tokens_.fail(tokens_.peek().position, "'.blocksareclusters' cannot be linked: a contract's grid counts blocks");
      auto& values = directives[std::string(tokens_.take().text.substr(1))];
      if (tokens_.at(Kind::Number)) values = parse_list([&] { return operands_.parse_integer(); });
    }
  }

  void parse_function(Linkage linkage) {
    Function function{.is_kernel = tokens_.take().text == ".entry", .linkage = linkage};
    registers_ = 0;
    if (tokens_.accept(".attribute")) skip_group("(", ")");
    if (!function.is_kernel) function.prototype.results = parse_parameters();
    function.position = tokens_.peek().position;
    function.prototype.name = parse_name("the function's name");
    function.prototype.parameters = parse_parameters();
    function.directives = parse_function_directives();
    if (tokens_.accept("{"))
      function.body = parse_statements(true);
    else if (!tokens_.accept(";") && !tokens_.at(Kind::Directive))
      tokens_.fail_expecting("'{' or ';'");
    module_.functions.push_back(std::move(function));
  }

  // Statements

  void parse_statement(std::vector<Statement>& body) {
    if (tokens_.at(Kind::Word) && tokens_.at(":", 1)) return parse_labelled(body);
    if (tokens_.accept(".file")) return parse_file();
    if (tokens_.accept(".loc")) {
      body.emplace_back(parse_source_line());
    } else if (tokens_.accept(".pragma")) {
      if (parse_pragma()) body.emplace_back(NoUnroll{});
    } else if (at_variable()) {
      for (Variable& variable : parse_variables()) body.emplace_back(std::move(variable));
    } else {
      body.emplace_back(parse_instruction());
    }
  }

  void parse_labelled(std::vector<Statement>& body) {
    const Position position = tokens_.peek().position;
    const std::string name = parse_name("a label");
    tokens_.take();
    const auto names = [&] { return parse_list([&] { return parse_name("a name"); }); };
    if (tokens_.accept(".callprototype")) {
      Prototype prototype{name, parse_parameters()};
      tokens_.expect("_");
      prototype.parameters = parse_parameters();
      parse_function_directives();
      body.emplace_back(std::move(prototype));
    } else if (tokens_.accept(".branchtargets")) {
      body.emplace_back(BranchTargets{name, names()});
    } else if (tokens_.accept(".calltargets")) {
      body.emplace_back(CallTargets{name, names()});
    } else {
      body.emplace_back(Label{name, position});
    }
  }

  SourceLine parse_source_line() {
    const auto place = [&] {
      SourceLine::Place numbers{};
      for (std::uint32_t& number : numbers) number = static_cast<std::uint32_t>(operands_.parse_integer());
      return numbers;
    };
    SourceLine line{place()};
    if (tokens_.accept(",")) {
      tokens_.expect("function_name");
      tokens_.take();
      if (tokens_.accept("+")) operands_.parse_integer();
      tokens_.expect(",");
      tokens_.expect("inlined_at");
      line.inlined_at = place();
    }
    return line;
  }

  Instruction parse_instruction() {
    Instruction instruction{.position = tokens_.peek().position};
    if (tokens_.accept("@")) {
      const bool negated = tokens_.accept("!");
      instruction.predicate = {.kind = Operand::Kind::Name, .name = parse_name("a predicate"), .negated = negated};
    }
    instruction.opcode = tokens_.expect(Kind::Word, "an instruction").text;
    while (tokens_.at(Kind::Directive)) instruction.opcode += tokens_.take().text;
    const bool is_call = instruction.opcode == "call" || instruction.opcode.starts_with("call.");
    if (!tokens_.at(";")) instruction.operands = parse_list([&] { return operands_.parse_operand(is_call); });
    if (!tokens_.accept(";")) tokens_.fail_expecting("',' or ';'");
    return instruction;
  }

  Tokens tokens_;
  OperandParser operands_;
  Module module_;
  /// In the ranges of the function being read.
  std::uint64_t registers_ = 0;
  std::uint64_t initialized_bytes_ = 0;
};

} // namespace

Module parse_module(std::string_view text, const std::string& path) { return Parser(text, path).parse_module(); }

std::vector<Statement> parse_statements(std::string_view text, const std::string& path) {
  return Parser(text, path).parse_statements(false);
}

} // namespace ferrule::ptx
