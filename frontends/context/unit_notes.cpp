#include "frontends/context/unit_notes.hpp"

#include "abi/support/text.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

namespace ferrule {
namespace {

namespace json = llvm::json;

constexpr int notes_format = 1;
constexpr llvm::StringLiteral contract_comment = "// ferrule:";
constexpr llvm::StringLiteral symbol_comment = "// ferrule.symbol:";
constexpr llvm::StringLiteral contract_metadata = "ferrule.contracts";
constexpr llvm::StringLiteral symbol_metadata = "ferrule.symbols";

constexpr auto kind_names =
    std::to_array<llvm::StringRef>({"void", "scalar", "pointer", "array", "struct", "slot", "bytes"});
constexpr auto depth_names = std::to_array<llvm::StringRef>({"sizes", "machine", "source"});

constexpr std::size_t max_note_size = 64 << 20;
/// Each nested struct takes three levels of JSON. LLVM's parser has no limit of its own.
constexpr int max_note_nesting = 1024;

int nesting_of(llvm::StringRef json) {
  int depth = 0;
  int deepest = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < json.size(); at += is_in_string && json[at] == '\\' ? 2 : 1) {
    if (json[at] == '"') is_in_string = !is_in_string;
    if (!is_in_string && (json[at] == '[' || json[at] == '{')) deepest = std::max(deepest, ++depth);
    if (!is_in_string && (json[at] == ']' || json[at] == '}')) --depth;
  }
  return deepest;
}

class NoteReader {
public:
  /// A note's claim that code is safe is accepted only if it carries `seal`, the hash of the code as it is now.
  NoteReader(Location place, std::string seal) : place_(std::move(place)), seal_(std::move(seal)) {}

  void read(llvm::StringRef text, Unit& unit) const {
    if (text.size() > max_note_size || nesting_of(text) > max_note_nesting)
      throw Error(place_, concat("a note on a symbol has at most ", max_note_size >> 20, " MiB, and nests at most ",
                                 max_note_nesting, " deep"));
    auto parsed = json::parse(text);
    if (!parsed) fail(llvm::toString(parsed.takeError()));
    const json::Object& note = object(&*parsed);
    if (note.getInteger("format") != notes_format)
      throw Error(place_,
                  concat("this unit was written by a newer Ferrule: its notes are not of format ", notes_format));
    const auto symbol = unit.symbols.find(string(note, "name"));
    if (symbol == unit.symbols.end()) return;
    if (note.get("parameters") == nullptr) {
      symbol->second.language = string(note, "language");
      symbol->second.location = location(note.get("location"));
      return;
    }

    Signature signature{.depth = choice<Signature::Depth>(note, "depth", depth_names),
                        .result = type(note.get("result"))};
    for (const json::Value& entry : array(note, "parameters"))
      signature.parameters.push_back({string(object(&entry), "name"), type(object(&entry).get("type")),
                                      object(&entry).getBoolean("used_as_float").value_or(false)});
    signature.returns_float = note.getBoolean("returns_float").value_or(false);
    if (signature.parameters.size() != symbol->second.signature.parameters.size()) fail("it does not fit the function");
    Symbol& described =
        symbol->second = {string(note, "language"), location(note.get("location")), std::move(signature)};
    if (const json::Object* safety = note.getObject("safety"); safety != nullptr && string(*safety, "seal") == seal_) {
      const json::Value* unsafe_block = safety->get("unsafe_block");
      described.safety = {unsafe_block != nullptr ? std::optional(location(unsafe_block)) : std::nullopt, true,
                          safety->getBoolean("tile").value_or(false),
                          safety->getBoolean("overlaps_launches").value_or(false)};
    }
    if (const auto declaration = note.getString("safe_declaration")) {
      const std::vector<Contract> parsed = parse_contracts(*declaration, place_);
      if (parsed.size() != 1) fail("it has no single declaration");
      described.safe_declaration.emplace(parsed.front()).location = described.location;
    }
  }

private:
  Location location(const json::Value* value) const {
    const json::Object& where = object(value);
    return {string(where, "file"), static_cast<std::uint32_t>(number(where, "line")),
            static_cast<std::uint32_t>(number(where, "column"))};
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(place_, "a note on a symbol is damaged: " + cause);
  }

  const json::Object& object(const json::Value* value) const {
    if (value == nullptr || value->getAsObject() == nullptr) fail("an object is missing");
    return *value->getAsObject();
  }
  const json::Array& array(const json::Object& parent, llvm::StringRef key) const {
    if (parent.getArray(key) == nullptr) fail(quote(key) + " is missing");
    return *parent.getArray(key);
  }
  static std::string string(const json::Object& parent, llvm::StringRef key) {
    return parent.getString(key).value_or("").str();
  }
  static std::uint64_t number(const json::Object& parent, llvm::StringRef key) {
    return parent.getInteger(key).value_or(0);
  }

  template <class Enum>
  Enum choice(const json::Object& parent, llvm::StringRef key, llvm::ArrayRef<llvm::StringRef> names) const {
    const auto* found = llvm::find(names, string(parent, key));
    if (found == names.end()) fail(quote(key) + " is unknown");
    return static_cast<Enum>(found - names.begin());
  }

  Type type(const json::Value* value) const {
    const json::Object& note = object(value);
    Type result{.kind = choice<Type::Kind>(note, "kind", kind_names),
                .size = number(note, "size"),
                .align = number(note, "align")};
    if (result.size > max_type_size || !llvm::isPowerOf2_64(result.align)) fail("a type has an impossible layout");
    if (result.is(Type::Kind::Scalar)) {
      const auto scalar = scalar_named(string(note, "scalar"));
      if (!scalar) fail("a scalar type is unknown");
      result = Type::of(*scalar);
    }
    result.signless = note.getBoolean("signless").value_or(false);
    result.to_const = note.getBoolean("const").value_or(false);
    result.name = string(note, "name");
    if (result.is(Type::Kind::Pointer) || result.is(Type::Kind::Array))
      result.element = std::make_shared<const Type>(type(note.get("element")));
    if (!result.is(Type::Kind::Struct)) return result;
    for (const json::Value& entry : array(note, "fields")) {
      const json::Object& field = object(&entry);
      const Field& added =
          result.fields.emplace_back(Field{string(field, "name"), type(field.get("type")), number(field, "offset")});
      if (added.offset > result.size || added.type.size > result.size - added.offset)
        fail("a field lies outside its struct");
    }
    return result;
  }

  Location place_;
  std::string seal_;
};

constexpr const char* bitcode_seal = "bitcode";

/// A hash of PTX with its contracts, but without its notes on symbols and its white space.
std::string seal_of(std::string_view ptx) {
  std::string code = join(split(ptx, '\n'), "", [](llvm::StringRef line) {
    return line.ltrim().starts_with(symbol_comment) ? "" : line.str();
  });
  std::erase_if(code, llvm::isSpace);
  return llvm::utohexstr(llvm::xxh3_64bits(code));
}

std::string symbol_note(const std::string& name, const Symbol& symbol, const std::string& seal) {
  json::Array parameters;
  for (const Signature::Entry& entry : symbol.signature.parameters) {
    json::Object parameter{{"name", entry.name}, {"type", to_json(entry.type)}};
    if (entry.used_as_float) parameter["used_as_float"] = true;
    parameters.push_back(std::move(parameter));
  }
  json::Object note{
      {"format", notes_format},
      {"name", name},
      {"language", symbol.language},
      {"location", to_json(symbol.location)},
      {"depth", depth_names[static_cast<std::size_t>(symbol.signature.depth)]},
      {"parameters", std::move(parameters)},
      {"result", to_json(symbol.signature.result)},
      {"returns_float", symbol.signature.returns_float},
  };
  if (symbol.safety) {
    json::Object safety{{"seal", seal}};
    if (symbol.safety->unsafe_block) safety["unsafe_block"] = to_json(*symbol.safety->unsafe_block);
    if (symbol.safety->is_tile) safety["tile"] = true;
    if (symbol.safety->overlaps_launches) safety["overlaps_launches"] = true;
    note["safety"] = std::move(safety);
  }
  if (symbol.safe_declaration) note["safe_declaration"] = to_string(*symbol.safe_declaration);
  return llvm::formatv("{0}", json::Value(std::move(note)));
}

/// ptxas refuses other characters even in comments, and a carriage return would end one.
/// JSON can spell them all; a contract's reasons get a '?'.
std::string to_ascii(llvm::StringRef text, bool is_json) {
  llvm::SmallVector<llvm::UTF16> units;
  llvm::convertUTF8ToUTF16String(json::fixUTF8(text), units);
  return join(units, "", [&](llvm::UTF16 unit) -> std::string {
    if (unit == '\t' || (unit >= ' ' && unit < 0x7f)) return {static_cast<char>(unit)};
    return is_json ? llvm::formatv("\\u{0:x-4}", unit).str() : "?";
  });
}

} // namespace

json::Value json_text(llvm::StringRef text) { return json::isUTF8(text) ? text.str() : json::fixUTF8(text); }

json::Value to_json(const Location& location) {
  return json::Object{{"file", json_text(location.file)}, {"line", location.line}, {"column", location.column}};
}

json::Value to_json(const Type& type) {
  json::Object note{
      {"kind", kind_names[static_cast<std::size_t>(type.kind)]}, {"size", type.size}, {"align", type.align}};
  if (type.is(Type::Kind::Scalar)) note["scalar"] = llvm::StringRef(info(type.scalar).name);
  if (type.signless) note["signless"] = true;
  if (type.to_const) note["const"] = true;
  if (!type.name.empty()) note["name"] = json_text(type.name);
  if (type.element) note["element"] = to_json(*type.element);
  if (type.is(Type::Kind::Struct))
    note["fields"] = json::Array(llvm::map_range(type.fields, [](const Field& field) -> json::Value {
      return json::Object{{"name", field.name}, {"offset", field.offset}, {"type", to_json(field.type)}};
    }));
  return note;
}

std::string notes_as_comments(const Unit& unit, std::string_view code) {
  std::string text;
  const std::string contracts = print_contracts(unit.contracts);
  for (const std::string_view line : split(contracts, '\n'))
    if (!line.empty()) text += concat(contract_comment.data(), ' ', to_ascii(line, false), '\n');
  const std::string seal = seal_of(concat(code, '\n', text));
  for (const auto& [name, symbol] : unit.symbols)
    text += concat(symbol_comment.data(), ' ', to_ascii(symbol_note(name, symbol, seal), true), '\n');
  return text;
}

std::string without_note_lines(std::string_view text) {
  return join(split(text, '\n'), "\n", [](llvm::StringRef line) {
    return line.ltrim().starts_with(contract_comment) || line.ltrim().starts_with(symbol_comment) ? "" : line.str();
  });
}

void read_notes_from_comments(std::string_view text, Unit& unit, FrontendContext& context) {
  // Each contract line keeps its line and column, so that errors point into the PTX file.
  std::string contracts;
  const std::string seal = text.find(symbol_comment) != std::string_view::npos ? seal_of(text) : "";
  std::uint32_t number = 0;
  for (const llvm::StringRef line : split(text, '\n')) {
    llvm::StringRef rest = line.ltrim();
    ++number;
    if (rest.consume_front(contract_comment))
      contracts += std::string(line.size() - rest.size(), ' ') + rest.str();
    else if (rest.consume_front(symbol_comment))
      NoteReader({unit.path, number}, seal).read(rest, unit);
    contracts += '\n';
  }
  unit.contracts = context.parse_embedded(contracts, {unit.path});
}

void write_notes_as_metadata(Unit& unit) {
  llvm::LLVMContext& context = unit.ir->getContext();
  const auto add = [&](llvm::StringRef list, const std::string& text) {
    unit.ir->getOrInsertNamedMetadata(list)->addOperand(llvm::MDNode::get(context, llvm::MDString::get(context, text)));
  };
  if (!unit.contracts.empty()) add(contract_metadata, print_contracts(unit.contracts));
  for (const auto& [name, symbol] : unit.symbols) add(symbol_metadata, symbol_note(name, symbol, bitcode_seal));
}

void read_notes_from_metadata(Unit& unit, FrontendContext& context) {
  const auto take = [&](llvm::StringRef name) {
    std::vector<llvm::StringRef> texts;
    llvm::NamedMDNode* list = unit.ir->getNamedMetadata(name);
    if (list == nullptr) return texts;
    for (const llvm::MDNode* node : list->operands()) {
      const auto* text =
          node->getNumOperands() == 1 ? llvm::dyn_cast_or_null<llvm::MDString>(node->getOperand(0)) : nullptr;
      if (text == nullptr)
        throw Error(Location{unit.path}, concat("each node of !", name.str(), " must hold one string"));
      texts.push_back(text->getString());
    }
    list->eraseFromParent();
    return texts;
  };
  for (const llvm::StringRef text : take(contract_metadata))
    llvm::append_range(unit.contracts,
                       context.parse_embedded(text, {concat(unit.path, "(!", contract_metadata.data(), ')')}));
  const char* seal = llvm::StringRef(unit.path).ends_with_insensitive(".bc") ? bitcode_seal : "text";
  for (const llvm::StringRef text : take(symbol_metadata)) NoteReader({unit.path}, seal).read(text, unit);
}

} // namespace ferrule
