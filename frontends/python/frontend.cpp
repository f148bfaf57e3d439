// Triton and Numba bring their own LLVM, and the user's file may do anything, so ferrule_producer compiles it in a
// process of its own. That process sends one message at a time, named by its "kind":
//
//   contract    the text of a decorator or a declaration; answered with what it declares
//   functions   the file's Triton and Numba functions; answered with the contracts that name them
//   unit        the PTX of one function, with its recipe and launch shape
//   error       a refusal
//   done        the last message
#include "frontends/python/frontend.hpp"

#include "abi/files.hpp"
#include "abi/installation.hpp"
#include "abi/text.hpp"
#include "frontends/llvm/target.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/python/conversation.hpp"
#include "frontends/unit_notes.hpp"

namespace ferrule {
namespace {

namespace json = llvm::json;

std::string text_of(const json::Object& message, llvm::StringRef key) {
  return message.getString(key).value_or("").str();
}

Location location_in(const json::Object& message) {
  return {text_of(message, "file"), static_cast<std::uint32_t>(message.getInteger("line").value_or(0)),
          static_cast<std::uint32_t>(message.getInteger("column").value_or(0))};
}

std::vector<std::string> texts_of(const json::Object& message, llvm::StringRef key) {
  std::vector<std::string> texts;
  if (const json::Array* array = message.getArray(key))
    for (const json::Value& item : *array) texts.push_back(item.getAsString().value_or("").str());
  return texts;
}

/// Whether `condition` says that the parameter is a multiple of 16, which is what Triton specialises on.
bool implies_multiple_of_16(const Expression& condition, std::size_t parameter) {
  const auto& sides = condition.operands;
  if (condition.op == Operator::And)
    return implies_multiple_of_16(sides[0], parameter) || implies_multiple_of_16(sides[1], parameter);
  const auto by_16 = [&](const Expression& pair) {
    return pair.operands[0].op == Operator::Name && pair.operands[0].slot == parameter &&
           evaluate(pair.operands[1]).value_or(1) % 16 == 0;
  };
  if (condition.op == Operator::Aligned) return by_16(condition);
  return condition.op == Operator::Equal && sides[0].op == Operator::Remainder && evaluate(sides[1]) == 0 &&
         by_16(sides[0]);
}

json::Value describe(const Contract& contract) {
  json::Array parameters;
  for (const auto& [index, parameter] : llvm::enumerate(contract.parameters)) {
    const std::size_t slot = index;
    const bool by_16 = (parameter.array && parameter.alignment() >= 16) ||
                       llvm::any_of(contract.requirements, [&](const Expression& condition) {
                         return implies_multiple_of_16(condition, slot);
                       });
    json::Object entry{{"name", parameter.name},
                       {"type", to_json(parameter.type)},
                       {"multiple_of_16", by_16},
                       {"sizes_an_array", contract.is_derived(slot)}};
    if (const auto& array = parameter.array) {
      const auto known = [](const Size& size) { return size.has_value(); };
      entry["array"] =
          json::Object{{"rank", array->extents.size()},
                       {"dense", array->strides.empty()},
                       {"shape_known", llvm::all_of(array->extents, known) && llvm::all_of(array->strides, known)},
                       {"read_only", array->access == Access::Read}};
    }
    parameters.push_back(std::move(entry));
  }
  json::Object constants;
  for (const Constant& constant : contract.constants)
    constants[constant.name] = to_string(evaluate(constant.value).value_or(0));
  json::Object described{{"name", contract.name},
                         {"kernel", contract.is_kernel()},
                         {"location", to_json(contract.location)},
                         {"parameters", std::move(parameters)},
                         {"result", to_json(contract.result)},
                         {"constants", std::move(constants)}};
  if (const auto block = constant_shape(contract.block))
    described["block"] =
        json::Array(llvm::map_range(*block, [](Integer size) { return static_cast<std::int64_t>(size); }));
  else if (!contract.block.empty())
    described["block"] = json::Array();
  return described;
}

class PythonReader {
public:
  PythonReader(const std::string& path, FrontendContext& context)
      : path_(path), context_(context),
        producer_({find_python(), "-B", installation_prefix() / "lib/ferrule/python/ferrule_producer", path,
                   std::to_string(context.architecture.number),
                   std::string(context.architecture.suffix == 0 ? 0 : 1, context.architecture.suffix),
                   std::to_string(context.toolkit.ptx_version), context.toolkit.root}) {}

  std::vector<Unit> run() {
    while (const auto message = producer_.receive()) {
      const std::string kind = text_of(*message, "kind");
      if (kind == "contract") answer_contract(*message);
      if (kind == "functions") answer_functions(*message);
      if (kind == "unit") errors_.attempt([&] { add_unit(*message); });
      if (kind == "error") add_error(*message);
      if (kind != "done") continue;
      errors_.throw_if_errors();
      llvm::append_range(context_.dependencies, texts_of(*message, "dependencies"));
      // Contracts beside the code that name none of its functions are for the linker to place, or to refuse.
      if (!beside_.empty())
        units_.push_back({.path = path_, .ir = create_module(path_, context_.llvm), .contracts = std::move(beside_)});
      return std::move(units_);
    }
    throw Error(Location{path_}, "Python stopped before it had compiled this file");
  }

private:
  void answer_contract(const json::Object& message) {
    const std::vector<Contract> parsed = context_.parse_embedded(text_of(message, "text"), location_in(message));
    llvm::append_range(message.getBoolean("imported").value_or(false) ? imported_ : beside_, parsed);
    producer_.send(json::Array(llvm::map_range(parsed, describe)));
  }

  void answer_functions(const json::Object& message) {
    json::Array answer;
    const json::Object* drafts = message.getObject("drafts");
    for (const std::string& name : texts_of(message, "names")) {
      const Contract* contract = find(beside_, name);
      if (contract == nullptr) contract = find(context_.contract_files.contracts, name);
      if (contract != nullptr) answer.push_back(describe(compiled_.emplace_back(*contract)));
      if (contract == nullptr && drafts != nullptr) context_.drafts[name] = text_of(*drafts, name);
      std::erase_if(beside_, [&](const Contract& other) { return other.name == name; });
    }
    producer_.send(std::move(answer));
  }

  static const Contract* find(const std::vector<Contract>& contracts, const std::string& name) {
    const auto found = std::ranges::find(contracts, name, &Contract::name);
    return found == contracts.end() ? nullptr : &*found;
  }

  void add_unit(const json::Object& message) {
    const std::string name = text_of(message, "name");
    Unit unit = unit_from_ptx(text_of(message, "ptx"),
                              concat(path_, "(PTX of ", name.empty() ? "support code" : name, ')'), context_);
    unit.path = path_;
    // Producers leave their helpers visible, under names that are unique only in one process.
    for (llvm::GlobalValue& value : unit.ir->global_values()) {
      if (value.isDeclaration() || value.hasLocalLinkage() || value.getName() == name) continue;
      const bool shared = name.empty() && llvm::isa<llvm::Function>(value);
      value.setLinkage(shared ? llvm::GlobalValue::WeakAnyLinkage : llvm::GlobalValue::InternalLinkage);
      if (!shared) unit.symbols.erase(value.getName().str());
    }
    const json::Object* recipes = message.getObject("recipes");
    for (auto& [symbol_name, symbol] : unit.symbols) {
      symbol.language = text_of(message, "language");
      const Contract* declared = symbol_name == name ? find(compiled_, name) : find(imported_, symbol_name);
      if (declared == nullptr) continue;
      symbol.location = symbol_name == name ? location_in(message) : declared->location;
      Contract& contract = unit.contracts.emplace_back(*declared);
      if (recipes != nullptr && recipes->get(symbol_name) != nullptr)
        contract.recipe = parse_recipe(text_of(*recipes, symbol_name), contract);
      if (symbol_name != name) continue;
      if (const auto threads = message.getInteger("threads"); threads && contract.block.empty())
        contract.block = {Expression::constant(*threads)};
      if (const auto bytes = message.getInteger("shared")) set_shared(contract, *bytes);
    }
    units_.push_back(std::move(unit));
  }

  static void set_shared(Contract& contract, std::int64_t bytes) {
    if (contract.shared && evaluate(*contract.shared).value_or(-1) < bytes)
      throw Error(contract.shared->location, concat("Triton needs ", bytes, " bytes of shared memory for ",
                                                    quote(contract.name), "; leave 'shared' out, and it is filled in"));
    if (!contract.shared && bytes != 0) contract.shared = Expression::constant(bytes);
  }

  void add_error(const json::Object& message) {
    Diagnostic diagnostic{Severity::Error, location_in(message), text_of(message, "headline")};
    for (const std::string& note : texts_of(message, "notes")) diagnostic.notes.push_back({{}, note});
    if (message.getBoolean("environment").value_or(false)) throw EnvironmentError(std::vector{diagnostic});
    errors_.add(std::move(diagnostic));
  }

  const std::string& path_;
  FrontendContext& context_;
  Conversation producer_;
  std::vector<Contract> beside_;
  std::vector<Contract> imported_;
  std::vector<Contract> compiled_;
  std::vector<Unit> units_;
  Diagnostics errors_;
};

} // namespace

std::vector<Unit> read_python(const std::string& path, FrontendContext& context) {
  read_file(path); // An unreadable file gets the same error as any other input.
  return PythonReader(path, context).run();
}

} // namespace ferrule
