// The contract language's declarations and clauses. Names are resolved afterwards, in contract_resolver.cpp.
#include "abi/contract_resolver.hpp"
#include "abi/contract_terms.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace ferrule {
namespace {

using Token = ContractToken;
using Kind = Token::Kind;

std::size_t count_operands(const Expression& expression) {
  std::size_t count = 1 + Allowance::cost_of(expression.name);
  for (const Expression& operand : expression.operands) count += count_operands(operand);
  return count;
}

class Parser : TermParser {
public:
  using TermParser::TermParser;

  std::vector<Contract> parse_file() {
    // Structs come first, so that a function may use one that is declared further down.
    while (!tokens_.at(Kind::End)) {
      if (at_declaration("struct"))
        parse_line([&] { parse_struct(); });
      else
        tokens_.skip_line();
    }
    errors_.throw_if_errors();
    tokens_.rewind();

    std::vector<Contract> contracts;
    while (!tokens_.at(Kind::End)) {
      if (at_declaration("struct"))
        tokens_.skip_line();
      else
        std::ranges::move(parse_function(), std::back_inserter(contracts));
    }
    for (std::uint32_t number = 0; Contract& contract : contracts) contract.variant = number++;
    errors_.throw_if_errors();
    return contracts;
  }

  Recipe parse_lone_recipe() {
    Recipe recipe = parse_recipe_steps();
    if (!tokens_.at(Kind::End)) tokens_.expect(Kind::LineEnd, "the end of the recipe");
    return recipe;
  }

private:
  struct Clause {
    std::string_view word;
    void (Parser::*parse)(Contract&, const Location&);
    /// The one kind of function that may have it.
    std::optional<FunctionKind> only;
    bool repeats = false;
  };

  static std::span<const Clause> clauses() {
    static constexpr auto table = std::to_array<Clause>({
        {"for", &Parser::skip_for, FunctionKind::Kernel, true},
        {"when", &Parser::parse_when, FunctionKind::Kernel, true},
        {"prefer", &Parser::parse_prefer, FunctionKind::Kernel, true},
        {"cost", &Parser::parse_cost, FunctionKind::Kernel},
        {"from", &Parser::parse_from, {}},
        {"option", &Parser::parse_option, {}, true},
        {"assume", &Parser::parse_assume, FunctionKind::Kernel, true},
        {"cooperative", &Parser::parse_cooperative, FunctionKind::Kernel},
        {"cluster", &Parser::parse_cluster, FunctionKind::Kernel},
        {"const", &Parser::parse_const, {}, true},
        {"block", &Parser::parse_block, FunctionKind::Kernel},
        {"grid", &Parser::parse_grid, FunctionKind::Kernel},
        {"shared", &Parser::parse_shared, FunctionKind::Kernel},
        {"requires", &Parser::parse_requires, {}, true},
        {"inplace", &Parser::parse_inplace, {}, true},
        {"collective", &Parser::parse_collective, FunctionKind::Device},
        {"trust", &Parser::parse_trust, {}, true},
        {"recipe", &Parser::parse_recipe, {}},
    });
    return table;
  }

  bool at_declaration(std::string_view word) const { return tokens_.at(word) && tokens_.peek(1).kind == Kind::Word; }
  bool at_declaration() const {
    return at_declaration("struct") || at_declaration("kernel") || at_declaration("device");
  }

  /// An error costs the rest of its line, and parsing goes on with the next.
  template <class Parse> bool parse_line(Parse parse) {
    bool parsed = false;
    operators_ = 0;
    errors_.attempt([&] {
      parse();
      if (!tokens_.at(Kind::LineEnd)) tokens_.fail_expecting("the end of the line");
      parsed = true;
    });
    tokens_.skip_line();
    stop_past_limits();
    return parsed;
  }

  void stop_past_limits() {
    const bool has_enough = errors_.all().size() >= max_contract_errors && !tokens_.at(Kind::End);
    if (has_enough)
      errors_.add({Severity::Error, tokens_.peek().location,
                   concat("after ", max_contract_errors, " errors, the rest is not read")});
    if (has_enough || allowance_.is_exceeded()) errors_.throw_if_errors();
  }

  // Types

  void parse_struct() {
    tokens_.take();
    const Token& name = tokens_.take();
    if (scalar_named(name.text) || name.text == "ptr" || name.text == "void" || !own_structs_.insert(name.text).second)
      throw Error(name.location, concat("there is already a type named ", quote(name.text)));
    bool packed = false;
    std::uint64_t align = 1;
    const auto parse_attributes = [&] {
      while (tokens_.at("packed") || tokens_.at("align")) {
        if (tokens_.take().text == "packed")
          packed = true;
        else
          align = parse_alignment();
      }
    };
    parse_attributes();
    tokens_.expect("{");
    std::vector<Field> fields;
    std::set<std::string_view> names;
    while (!tokens_.accept("}")) {
      const Token& field = tokens_.expect(Kind::Word, "a field's name");
      if (!names.insert(field.text).second)
        throw Error(field.location, concat(quote(name.text), " has two fields named ", quote(field.text)));
      tokens_.expect(":");
      fields.push_back({field.text, parse_field_type()});
      tokens_.accept(",");
    }
    parse_attributes();
    Type type = Type::lay_out(name.text, std::move(fields), packed, align);
    const TypeMeasure measured = measure(type);
    if (measured.depth > max_type_depth)
      throw Error(name.location, concat("structs and their arrays nest at most ", max_type_depth, " deep"));
    if (type.size > max_type_size || measured.fields > max_struct_fields)
      throw Error(name.location, concat(quote(name.text), " is too large: the limits are ", max_type_size,
                                        " bytes and ", max_struct_fields, " fields"));
    structs_[name.text] = std::move(type);
  }

  Type parse_field_type() {
    Type type = parse_type();
    if (!tokens_.at("[")) return type;
    const Location location = tokens_.peek().location;
    const std::vector<Size> counts = parse_sizes();
    for (std::size_t axis = counts.size(); axis-- > 0;) {
      const Size& size = counts[axis];
      const auto count = size ? evaluate(*size) : std::nullopt;
      if (!count || *count < 1 || *count > max_type_size / type.size)
        throw Error(location, concat("a field's extent is a positive constant, for at most ", max_type_size, " bytes"));
      type = Type::array_of(std::move(type), static_cast<std::uint64_t>(*count));
    }
    return type;
  }

  std::uint64_t parse_alignment() {
    const Token& number = tokens_.expect(Kind::Number, "an alignment in bytes");
    if (number.value > 4096 || !std::has_single_bit(static_cast<std::uint64_t>(number.value)))
      throw Error(number.location, concat("an alignment is a power of two up to 4096, not ", number.text));
    return static_cast<std::uint64_t>(number.value);
  }

  // Declarations

  /// The values of the names of the `for` clauses.
  using Choice = std::vector<Constant>;

  /// Reads the declaration once for each choice, up to the first that has an error.
  std::vector<Contract> parse_function() {
    const std::size_t start = tokens_.position();
    std::vector<Choice> choices(1);
    bool sound = true;
    for_each_clause("for", [&] { sound &= parse_line([&] { choices = multiply(choices, parse_for()); }); });
    const std::size_t length = cost_of_tokens(start, tokens_.position());
    std::vector<Contract> variants;
    for (std::size_t next = 0; sound && next < choices.size(); ++next) {
      const std::size_t spent_before = allowance_.spent();
      tokens_.rewind(start);
      const Location heading = tokens_.peek().location;
      errors_.attempt([&] {
        allowance_.spend(length, heading);
        define_aliases(choices[next]);
      });
      stop_past_limits();
      tokens_.rewind(start);
      std::optional<Contract> contract = parse_variant(std::move(choices[next]));
      sound = false;
      errors_.attempt([&] {
        const std::size_t cost = allowance_.spent() - spent_before;
        if (next == 0) allowance_.require(cost * (choices.size() - 1), heading);
        if (contract)
          std::ranges::move(resolve_variants(*contract, [&] { allowance_.spend(cost, heading); }),
                            std::back_inserter(variants));
        if (contract && (variants.size() > max_variants || (variants.empty() && next + 1 == choices.size())))
          throw Error(contract->location,
                      variants.empty() ? "no variant meets the 'when' clauses" : too_many_variants());
        sound = contract.has_value();
      });
      stop_past_limits();
    }
    aliases_.clear();
    return variants;
  }

  /// Without the rows of the `for` clauses, of which a variant has one each.
  std::size_t cost_of_tokens(std::size_t start, std::size_t end) {
    std::size_t cost = 0;
    for (tokens_.rewind(start); tokens_.position() < end; tokens_.skip_line())
      for (bool is_for = tokens_.at("for"); !is_for && !tokens_.at(Kind::LineEnd);)
        cost += 1 + Allowance::cost_of(tokens_.take().text);
    return cost;
  }

  static std::string too_many_variants() { return concat("a declaration has at most ", max_variants, " variants"); }

  /// Goes from a heading to the end of its declaration. `visit` starts after the word, and takes the rest of the line.
  template <class Visit> void for_each_clause(std::string_view word, Visit visit) {
    for (tokens_.skip_line(); !tokens_.at(Kind::End) && !at_declaration();) {
      if (tokens_.accept(word))
        visit();
      else
        tokens_.skip_line();
    }
  }

  std::vector<Choice> parse_for() {
    const bool is_tuple = tokens_.accept("(");
    std::vector<Expression> names = is_tuple ? parse_list([&] { return parse_name(); }) : std::vector{parse_name()};
    if (is_tuple) tokens_.expect(")");
    tokens_.expect("in");
    return parse_list([&] {
      operators_ = 0;
      Choice row;
      if (is_tuple) tokens_.expect("(");
      for (const Expression& name : names) {
        if (!row.empty() && !tokens_.accept(",")) tokens_.fail_expecting("a value for " + quote(name.name));
        row.push_back(parse_value(name.name, {}));
      }
      if (is_tuple) tokens_.expect(")");
      return row;
    });
  }

  std::vector<Choice> multiply(const std::vector<Choice>& outer, const std::vector<Choice>& inner) const {
    if (outer.size() * inner.size() > max_variants) throw Error(tokens_.peek().location, too_many_variants());
    const auto cost_of = [](const std::vector<Choice>& choices) {
      std::size_t cost = 0;
      for (const Choice& choice : choices)
        for (const Constant& constant : choice)
          cost +=
              count_operands(constant.value) + Allowance::cost_of(constant.name) + Allowance::cost_of(constant.text);
      return cost;
    };
    allowance_.spend(cost_of(outer) * inner.size() + cost_of(inner) * outer.size(), tokens_.peek().location);
    std::vector<Choice> both;
    for (const Choice& first : outer)
      for (const Choice& second : inner) std::ranges::copy(second, std::back_inserter(both.emplace_back(first)));
    return both;
  }

  /// The heading may use the types that its clauses name.
  void define_aliases(const Choice& choice) {
    aliases_.clear();
    const auto define = [&](const std::string& name, const std::string& value) {
      if (const auto type = find_type(value)) aliases_[name] = *type;
    };
    for (const Constant& constant : choice)
      if (constant.kind == Constant::Kind::Type) define(constant.name, constant.text);
    for_each_clause("const", [&] {
      if (tokens_.at("=", 1) && tokens_.peek(2).kind == Kind::Word && tokens_.peek(3).kind == Kind::LineEnd)
        define(tokens_.peek().text, tokens_.peek(2).text);
      tokens_.skip_line();
    });
  }

  std::optional<Contract> parse_variant(Choice choice) {
    Contract contract{.constants = std::move(choice)};
    bool has_heading = parse_line([&] { parse_heading(contract); });
    bool sound = has_heading;
    std::set<std::string_view> seen;
    // Each name of a `for` is printed as a `const`.
    for (std::size_t clauses = contract.constants.size(); !tokens_.at(Kind::End) && !at_declaration();) {
      if (has_heading && !tokens_.at("for")) ++clauses;
      if (has_heading && clauses > max_clauses) {
        errors_.add({Severity::Error, contract.location, concat("a function has at most ", max_clauses, " clauses")});
        has_heading = sound = false;
      }
      if (has_heading)
        sound &= parse_line([&] { parse_clause(contract, seen); });
      else
        tokens_.skip_line();
    }
    return sound ? std::optional(std::move(contract)) : std::nullopt;
  }

  void parse_heading(Contract& contract) {
    if (!tokens_.at("kernel") && !tokens_.at("device")) tokens_.fail_expecting("'kernel', 'device' or 'struct'");
    contract.kind = tokens_.take().text == "kernel" ? FunctionKind::Kernel : FunctionKind::Device;
    contract.location = tokens_.peek().location;
    contract.name = tokens_.expect(Kind::Word, "the function's name").text;
    tokens_.expect("(");
    if (!tokens_.at(")")) contract.parameters = parse_list([&] { return parse_parameter(); });
    if (!tokens_.accept(")")) tokens_.fail_expecting("',' or ')'");
    if (contract.parameters.size() > max_parameters)
      throw Error(contract.location, concat("a function has at most ", max_parameters, " parameters"));
    if (!tokens_.at("->")) return;
    if (contract.is_kernel()) throw Error(tokens_.peek().location, "a kernel returns nothing");
    tokens_.take();
    if (!tokens_.accept("void")) contract.result = parse_type();
  }

  Parameter parse_parameter() {
    Parameter parameter{.location = tokens_.peek().location};
    parameter.name = tokens_.expect(Kind::Word, "a parameter's name").text;
    tokens_.expect(":");
    ArraySpec array;
    const auto* access = std::ranges::find(access_names, tokens_.peek().text);
    if (access != access_names.end() && tokens_.peek(1).kind == Kind::Word) {
      array.access = static_cast<Access>(access - access_names.begin());
      tokens_.take();
    }
    parameter.type = parse_type();
    if (!tokens_.at("[")) {
      if (array.access) tokens_.fail_expecting("extents such as '[n]' or '[?]'");
      return parameter;
    }
    array.extents = parse_sizes(&array.flattens);
    while (tokens_.at("strides") || tokens_.at("align") || tokens_.at("optional")) {
      const Token& word = tokens_.take();
      if (word.text == "optional") array.optional = true;
      if (word.text == "align") array.align = parse_alignment();
      if (word.text != "strides") continue;
      array.strides = parse_sizes();
      if (array.strides.size() != array.extents.size())
        throw Error(word.location, concat(quote(parameter.name), " has ", plural(array.extents.size(), "extent"),
                                          " but ", plural(array.strides.size(), "stride")));
    }
    parameter.array = std::move(array);
    return parameter;
  }

  // Clauses

  void parse_clause(Contract& contract, std::set<std::string_view>& seen) {
    const Token& word = tokens_.expect(Kind::Word, "a clause");
    const auto clause = std::ranges::find(clauses(), word.text, &Clause::word);
    if (clause == clauses().end()) {
      std::vector<std::string> known = {"kernel", "device", "struct"};
      for (const Clause& other : clauses()) known.emplace_back(other.word);
      throw Error(word.location, concat("unknown clause ", quote(word.text), spelling_hint(word.text, known)));
    }
    if (!word.indented) throw Error(word.location, concat("indent ", quote(word.text), " under its declaration"));
    if (clause->only && clause->only != contract.kind)
      throw Error(word.location,
                  concat(quote(word.text), " is a clause of ", contract.is_kernel() ? "device functions" : "kernels",
                         ", and ", quote(contract.name), " is not one"));
    if (!seen.insert(clause->word).second && !clause->repeats)
      throw Error(word.location, concat(quote(contract.name), " already has a ", quote(word.text), " clause"));
    (this->*clause->parse)(contract, word.location);
  }

  std::vector<Expression> parse_shape() {
    std::vector<Expression> sizes = parse_list([&] { return parse_expression(); });
    if (sizes.size() > 3) throw Error(sizes[3].location, "a shape has at most three sizes");
    return sizes;
  }

  void parse_block(Contract& contract, const Location& /*start*/) { contract.block = parse_shape(); }
  void parse_grid(Contract& contract, const Location& /*start*/) { contract.grid = parse_shape(); }
  void parse_shared(Contract& contract, const Location& /*start*/) { contract.shared = parse_expression(); }
  void parse_requires(Contract& contract, const Location& /*start*/) {
    contract.requirements.push_back(parse_expression());
  }
  void parse_recipe(Contract& contract, const Location& /*start*/) { contract.recipe = parse_recipe_steps(); }

  void parse_const(Contract& contract, const Location& /*start*/) {
    const std::string name = tokens_.expect(Kind::Word, "the constant's name").text;
    tokens_.expect("=");
    contract.constants.push_back(parse_value(name, contract.constants));
  }

  void parse_option(Contract& contract, const Location& /*start*/) {
    const Token& name = tokens_.expect(Kind::Word, "the option's name");
    if (contract.find_option(name.text) != nullptr) throw Error(name.location, quote(name.text) + " is already given");
    tokens_.expect("=");
    contract.options.push_back(parse_value(name.text, contract.constants));
  }

  /// It has been read before the heading.
  void skip_for(Contract& /*contract*/, const Location& /*start*/) {
    while (!tokens_.at(Kind::LineEnd)) tokens_.take();
  }
  void parse_when(Contract& contract, const Location& /*start*/) { contract.conditions.push_back(parse_expression()); }
  void parse_prefer(Contract& contract, const Location& /*start*/) {
    contract.preferences.push_back(parse_expression());
  }
  void parse_cost(Contract& contract, const Location& /*start*/) { contract.cost = parse_expression(); }
  void parse_from(Contract& contract, const Location& /*start*/) {
    contract.source = tokens_.expect(Kind::String, "a function's name in double quotes").text;
  }
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the table holds members
  void parse_cooperative(Contract& contract, const Location& /*start*/) { contract.is_cooperative = true; }
  void parse_cluster(Contract& contract, const Location& /*start*/) { contract.cluster = parse_shape(); }

  void parse_assume(Contract& contract, const Location& /*start*/) {
    const auto* word = std::ranges::find_if(assumption_names, [&](std::string_view name) { return tokens_.at(name); });
    if (word == assumption_names.end()) tokens_.fail_expecting("'all', 'distinct' or 'ascending'");
    Assumption assumption{static_cast<Assumption::Kind>(word - assumption_names.begin())};
    tokens_.take();
    tokens_.expect("(");
    const bool is_all = assumption.kind == Assumption::Kind::All;
    if (is_all || tokens_.at("in", 1)) {
      assumption.elements.emplace_back(tokens_.expect(Kind::Word, "a name for each element").text);
      if (is_all && tokens_.accept(","))
        assumption.elements.emplace_back(tokens_.expect(Kind::Word, "a name for the next element").text);
      tokens_.expect("in");
    }
    assumption.array = parse_name();
    if (!assumption.elements.empty()) {
      tokens_.expect(":");
      assumption.condition = parse_expression();
    }
    tokens_.expect(")");
    contract.assumptions.push_back(std::move(assumption));
  }

  void parse_inplace(Contract& contract, const Location& /*start*/) {
    Expression first = parse_name();
    tokens_.expect(",");
    contract.inplace.push_back({std::move(first), parse_name()});
  }

  void parse_collective(Contract& contract, const Location& start) {
    Collective collective{.location = start};
    if (tokens_.accept("warp"))
      collective.scope = Collective::Scope::Warp;
    else if (!tokens_.accept("block"))
      tokens_.fail_expecting("'block' or 'warp'");
    else if (!tokens_.at(Kind::LineEnd))
      collective.block = parse_shape();
    contract.collective = std::move(collective);
  }

  void parse_trust(Contract& contract, const Location& start) {
    for (const Property property :
         {Property::Access, Property::Barriers, Property::Bounds, Property::Races, Property::Initialisation}) {
      if (!tokens_.accept(to_string(property))) continue;
      contract.trusts.push_back({property, tokens_.expect(Kind::String, "a reason in double quotes").text, start});
      return;
    }
    tokens_.fail_expecting("'access', 'barriers', 'bounds', 'races' or 'initialisation'");
  }

  Recipe parse_recipe_steps() {
    if (tokens_.at(Kind::LineEnd) || tokens_.at(Kind::End)) return {};
    return parse_list([&] { return tokens_.at("{") ? parse_struct_step() : parse_step(); });
  }

  RecipeStep parse_struct_step() {
    RecipeStep step{.kind = RecipeStep::Kind::Struct, .value = {.location = tokens_.take().location}};
    if (!tokens_.at("}")) step.members = parse_list([&] { return parse_member(); });
    tokens_.expect("}");
    return step;
  }

  /// `x` is short for `x: x`.
  RecipeStep parse_member() {
    const bool is_short = tokens_.at(",", 1) || tokens_.at("}", 1);
    std::string field = tokens_.peek().text;
    if (!is_short) {
      field = tokens_.at(Kind::Number) ? to_string(tokens_.take().value) : parse_field_path();
      tokens_.expect(":");
    }
    RecipeStep member = parse_step();
    member.field = std::move(field);
    return member;
  }

  std::string parse_field_path() {
    std::string path = tokens_.expect(Kind::Word, "a field's name or offset").text;
    for (;;) {
      if (tokens_.accept(".")) {
        path += '.' + tokens_.expect(Kind::Word, "a field's name").text;
      } else if (tokens_.accept("[")) {
        path += concat('[', to_string(tokens_.expect(Kind::Number, "an index").value), ']');
        tokens_.expect("]");
      } else {
        return path;
      }
    }
  }

  RecipeStep parse_step() {
    operators_ = 0;
    if (!tokens_.at("(", 1)) return {.value = parse_name()};
    RecipeStep step{.kind = RecipeStep::Kind::Computed};
    if (tokens_.accept("field")) {
      step.kind = RecipeStep::Kind::Field;
    } else if (tokens_.accept("scratch")) {
      step.kind = RecipeStep::Kind::Scratch;
      step.type = Type::pointer_to({});
    } else if (tokens_.accept("tensor_map")) {
      step.kind = RecipeStep::Kind::TensorMap;
    } else if (tokens_.accept("descriptor")) {
      step.kind = RecipeStep::Kind::Descriptor;
    } else {
      step.type = parse_type();
    }
    tokens_.expect("(");
    const auto next_number = [&](const char* what) {
      tokens_.expect(",");
      return static_cast<std::uint64_t>(tokens_.expect(Kind::Number, what).value);
    };
    step.value = step.is_map() || step.kind == RecipeStep::Kind::Field ? parse_name() : parse_expression();
    if (step.kind == RecipeStep::Kind::Field) step.offset = next_number("an offset in bytes");
    if (step.kind == RecipeStep::Kind::Descriptor) step.swizzle = next_number("a swizzle in bytes");
    while (step.is_map() && tokens_.at(",")) step.box.push_back(next_number("an extent of the box"));
    tokens_.expect(")");
    return step;
  }

  std::set<std::string> own_structs_;
  Diagnostics errors_;
};

} // namespace

std::vector<Contract> parse_contracts(std::string_view text, const Location& origin, StructTable& structs) {
  Allowance allowance;
  return Parser(text, origin, structs, allowance).parse_file();
}

std::vector<Contract> parse_contracts(std::string_view text, const Location& origin, Allowance& allowance) {
  StructTable structs;
  return Parser(text, origin, structs, allowance).parse_file();
}

std::vector<Contract> parse_contracts(std::string_view text, const Location& origin) {
  StructTable structs;
  return parse_contracts(text, origin, structs);
}

Recipe parse_recipe(std::string_view text, const Contract& contract) {
  StructTable structs;
  Allowance allowance;
  Contract copy = contract;
  copy.recipe = Parser(text, contract.location, structs, allowance).parse_lone_recipe();
  resolve_names(copy);
  return copy.effective_recipe();
}

Expression parse_expression(std::string_view text, const Contract& contract) {
  return parse_recipe(concat("i64(", text, ')'), contract).front().value;
}

} // namespace ferrule
