// Python's kernel languages bring their own compilers, and the user's file may do anything, so ferrule_producer
// compiles it in a process of its own. That process sends one message at a time, named by its "kind":
//
//   contract    the text of a decorator or a declaration; answered with what it declares
//   functions   the file's kernels and device functions; answered with each variant that is to be compiled
//   cores       how many cores it could use now; answered with how many it may use
//   unit        the PTX of one body, with its recipe and launch shape. A variant may have a second body, its fallback
//   error       a refusal
//   done        the last message, with the files that the run depends on
#include "frontends/python/frontend.hpp"

#include "abi/contract_resolver.hpp"
#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/child_process.hpp"
#include "frontends/context/cores.hpp"
#include "frontends/context/observations.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/python/description.hpp"
#include "frontends/python/tuning.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/Errno.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Program.h>

#include <sys/mman.h>
#include <unistd.h>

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

/// Triton code asks whether an argument `is None`, so it is compiled with each optional array and without.
std::vector<Contract> split_by_presence(const Contract& contract) {
  std::vector<Contract> variants = {contract};
  for (const auto& [index, parameter] : llvm::enumerate(contract.parameters)) {
    const Expression present = presence_of(contract, index);
    if (!parameter.array || !parameter.array->optional || is_settled(contract, present)) continue;
    if (variants.size() * 2 > max_variants)
      throw Error(contract.location, concat(quote(contract.name), " has more than ", max_variants, " variants"));
    for (const Contract& whole : std::exchange(variants, {}))
      for (const bool holds : {true, false}) variants.push_back(restrict_to(whole, present, holds));
  }
  return variants;
}

std::string interpreter_for(const std::string& path, const SourceOptions& options) {
  const auto own = options.interpreters.find(path);
  if (own == options.interpreters.end()) return find_python();
  const llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName(own->second);
  if (!found || !llvm::sys::fs::can_execute(*found))
    throw EnvironmentError(
        concat("the interpreter of ", quote(path), " is ", quote(own->second), ", which is not a program"));
  return *found;
}

class PythonReader {
public:
  PythonReader(const std::string& path, FrontendContext& context, PythonLog& log, int output)
      : path_(path), context_(context), log_(log),
        producer_({python_, "-B", installation_prefix() / "lib/ferrule/python/ferrule_producer", path,
                   std::to_string(context.architecture.number),
                   std::string(context.architecture.suffix == 0 ? 0 : 1, context.architecture.suffix),
                   std::to_string(context.architecture.portable_shared()), std::to_string(context.toolkit.ptx_version),
                   context.toolkit.root, context.options.cache},
                  ChildProcess::Channel::Descriptor3, output) {}

  std::vector<Unit> run() {
    while (const auto message = producer_.receive()) {
      const std::string kind = text_of(*message, "kind");
      if (kind == "contract") answer_contract(*message);
      if (kind == "functions") answer_functions(*message);
      if (kind == "cores")
        producer_.send(1 + spare_cores_.resize(message->getInteger("wanted").value_or(1) - 1));
      else
        spare_cores_.resize(0);
      if (kind == "unit") errors_.attempt([&] { add_unit(*message); });
      if (kind == "error") add_error(*message);
      if (kind != "done") continue;
      errors_.throw_if_errors();
      llvm::append_range(context_.dependencies, texts_of(*message, "dependencies"));
      record_observations(*message);
      // Contracts beside the code that name none of its functions are for the linker to place, or to refuse.
      if (!beside_.empty())
        units_.push_back({.path = path_, .ir = create_module(path_, context_.llvm), .contracts = std::move(beside_)});
      return std::move(units_);
    }
    throw Error(Location{path_}, "Python stopped before it had compiled this file");
  }

private:
  /// ferrule_producer/observations.py has the other half.
  void record_observations(const json::Object& message) const {
    const json::Array* observations = message.getArray("observations");
    // A script that starts the interpreter, such as one of pyenv's, may choose another the next time.
    if (observations == nullptr || !llvm::sys::fs::equivalent(python_, text_of(message, "interpreter")))
      return observe_unrepeatable();
    for (const json::Value& observation : *observations) {
      const json::Array* parts = observation.getAsArray();
      if (parts == nullptr || parts->size() != 3) return observe_unrepeatable();
      observe_afterwards(static_cast<Query>((*parts)[0].getAsString().value_or("").str()[0]),
                         (*parts)[1].getAsString().value_or("").str(), (*parts)[2] == true, start_);
    }
  }

  void answer_contract(const json::Object& message) {
    const std::vector<Contract> parsed = context_.parse_embedded(text_of(message, "text"), location_in(message));
    llvm::append_range(message.getBoolean("imported").value_or(false) ? imported_ : beside_, parsed);
    producer_.send(json::Array(llvm::map_range(parsed, describe_for_python)));
  }

  void answer_functions(const json::Object& message) {
    const json::Object* drafts = message.getObject("drafts");
    const std::vector<std::string> of_triton = texts_of(message, "triton");
    for (const std::string& name : texts_of(message, "names")) {
      log_.function_names.insert(name);
      std::vector<Contract> variants;
      for (const Contract& contract : take_contracts(name))
        llvm::append_range(variants,
                           llvm::is_contained(of_triton, name) ? split_by_presence(contract) : std::vector{contract});
      if (variants.empty() && drafts != nullptr) context_.drafts[name] = text_of(*drafts, name);
      for (const auto& [number, variant] : llvm::enumerate(variants)) {
        variant.symbol = variant.name;
        if (variant.is_kernel() && !variant.source.empty()) variant.symbol += "__" + name;
        if (variant.is_kernel() && variants.size() > 1) variant.symbol += concat("__", number);
        compiled_.push_back(variant);
      }
    }
    producer_.send(json::Array(llvm::map_range(compiled_, describe_for_python)));
  }

  /// Those beside the function, and those of the contract files that have other names.
  std::vector<Contract> take_contracts(const std::string& function) {
    const auto describes = [&](const Contract& contract) { return contract.function_name() == function; };
    std::vector<Contract> taken;
    llvm::copy_if(beside_, std::back_inserter(taken), describes);
    for (const Contract& contract : context_.contract_files.contracts) {
      if (!describes(contract) || find(beside_, contract.name, &Contract::name) != nullptr) continue;
      taken.push_back(contract);
      context_.served.insert(&contract);
    }
    std::erase_if(beside_, describes);
    return taken;
  }

  static const Contract* find(const std::vector<Contract>& contracts, const std::string& name,
                              std::string Contract::* key) {
    const auto found = std::ranges::find(contracts, name, key);
    return found == contracts.end() ? nullptr : &*found;
  }

  void add_unit(const json::Object& message) {
    const std::string name = text_of(message, "name");
    Unit unit = unit_from_ptx(text_of(message, "ptx"),
                              concat(path_, "(PTX of ", name.empty() ? "support code" : name, ')'), context_);
    unit.path = path_;
    unit.is_for_one_chip = message.getBoolean("is_for_one_chip").value_or(false);
    if (const Contract* preferred = find(compiled_, text_of(message, "fallback_of"), &Contract::symbol))
      compiled_.emplace_back(Contract(*preferred)).symbol = name;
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
      const Contract* declared = symbol_name == name ? find(compiled_, name, &Contract::symbol)
                                                     : find(imported_, symbol_name, &Contract::name);
      if (declared == nullptr) continue;
      symbol.location = symbol_name == name ? location_in(message) : declared->location;
      Contract& contract = unit.contracts.emplace_back(*declared);
      if (recipes != nullptr && recipes->get(symbol_name) != nullptr)
        contract.recipe = parse_recipe(text_of(*recipes, symbol_name), contract);
      if (symbol_name != name) continue;
      for (const auto& [key, sizes] : {std::pair("block", &contract.block), {"grid", &contract.grid}})
        for (const std::string& size : sizes->empty() ? texts_of(message, key) : std::vector<std::string>())
          sizes->push_back(parse_expression(size, contract));
      for (const std::string& condition : texts_of(message, "requirements"))
        contract.requirements.push_back(parse_expression(condition, contract));
      if (const auto bytes = message.getInteger("shared")) set_shared(contract, *bytes, symbol.language);
      if (const json::Object* tuning = message.getObject("tuning"))
        for (const std::string_view option : tuning_options)
          if (const auto value = tuning->getInteger(option)) record_tuning(contract, option, *value);
    }
    units_.push_back(std::move(unit));
  }

  static void set_shared(Contract& contract, std::int64_t bytes, const std::string& language) {
    if (contract.shared && evaluate(*contract.shared).value_or(-1) < bytes)
      throw Error(contract.shared->location, concat(language, " needs ", bytes, " bytes of shared memory for ",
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
  PythonLog& log_;
  std::string python_ = interpreter_for(path_, context_.options);
  std::chrono::nanoseconds start_ = file_clock();
  SpareCores spare_cores_;
  ChildProcess producer_;
  std::vector<Contract> beside_;
  std::vector<Contract> imported_;
  std::vector<Contract> compiled_;
  std::vector<Unit> units_;
  Diagnostics errors_;
};

} // namespace

bool is_python_input(llvm::StringRef path) {
  return path.starts_with(python_module_prefix) || path.ends_with_insensitive(".py");
}

std::vector<Unit> read_python(const std::string& path, FrontendContext& context, PythonLog& log) {
  // An unreadable file gets the same error as any other input.
  if (!path.starts_with(python_module_prefix)) read_file(path);
  const int output = memfd_create("python output", MFD_CLOEXEC);
  if (output < 0) throw EnvironmentError("cannot create a file in memory: " + llvm::sys::StrError());
  const llvm::scope_exit collect_output([&] {
    llvm::SmallString<0> text;
    lseek(output, 0, SEEK_SET);
    llvm::consumeError(llvm::sys::fs::readNativeFileToEOF(output, text));
    close(output);
    log.printed = text.str();
  });
  return PythonReader(path, context, log, output).run();
}

std::string identify_python(const std::string& path, const SourceOptions& options) {
  std::set<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto [name, value] = llvm::StringRef(*entry).split('=');
    if (name == "FERRULE_LIVE_INPUTS") {
      // The caller of `ferrule.link` compiles these itself. Nothing is stored for them, and nothing must be found.
      const auto live = llvm::expectedToOptional(json::parse(value));
      const json::Object* paths = live ? live->getAsObject() : nullptr;
      if (paths == nullptr || !json::isUTF8(path) || paths->get(path) != nullptr) return "live";
    } else if (!llvm::is_contained({"_", "OLDPWD", "SHLVL"}, name)) {
      // The shell changes those three as it is used.
      variables.insert(*entry);
    }
  }
  return concat(interpreter_for(path, options), '\0', join(variables, std::string_view("\0", 1)));
}

} // namespace ferrule
