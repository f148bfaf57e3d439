#include "frontends/cuda/options.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/StringSaver.h>

namespace ferrule {
namespace {

constexpr int max_nesting = 16;

/// A flag as it was given.
struct Given {
  CudaOptions& options;
  llvm::StringRef name;
  llvm::StringRef value;
  const std::string& folder;
  int depth;

  [[noreturn]] void fail(std::string_view wanted) const {
    throw EnvironmentError(concat(name.str(), " takes ", wanted, ", not ", quote(value)));
  }
  bool truth() const {
    if (value != "true" && value != "false") fail("true or false");
    return value == "true";
  }
  std::string path(const std::string& relative) const { return std::filesystem::path(folder) / relative; }

  /// nvcc splits values at commas, unless they are escaped or quoted.
  std::vector<std::string> list() const {
    std::vector<std::string> items(1);
    bool is_quoted = false;
    int brackets = 0;
    for (llvm::StringRef rest = value; !rest.empty(); rest = rest.drop_front()) {
      const bool is_escaped = rest.starts_with("\\,") && rest.consume_front("\\");
      if (rest.front() == '"') is_quoted = !is_quoted;
      if (!is_quoted) brackets += static_cast<int>(rest.front() == '(') - static_cast<int>(rest.front() == ')');
      if (rest.front() == ',' && !is_escaped && !is_quoted && brackets == 0)
        items.emplace_back();
      else
        items.back() += rest.front();
    }
    std::erase(items, "");
    return items;
  }
};

void read_words(CudaOptions& options, std::span<const std::string> words, const std::string& folder, int depth);

std::vector<std::string> tokenize(llvm::StringRef text) {
  llvm::BumpPtrAllocator storage;
  llvm::StringSaver saver(storage);
  llvm::SmallVector<const char*> words;
  llvm::cl::TokenizeGNUCommandLine(text, saver, words);
  return {words.begin(), words.end()};
}

void add_macros(const Given& flag, const char* spelling) {
  for (const std::string& macro : flag.list()) llvm::append_values(flag.options.preprocessor, spelling, macro);
}

void add_folders(const Given& flag, const char* spelling) {
  for (const std::string& folder : flag.list())
    llvm::append_values(flag.options.preprocessor, spelling, flag.path(folder));
}

/// A file of -include that is not in the working folder is looked for like any header.
void add_headers(const Given& flag) {
  for (const std::string& header : flag.list()) {
    observe(Query::Kind, flag.path(header));
    llvm::append_values(flag.options.preprocessor, "-include",
                        std::filesystem::exists(flag.path(header)) ? flag.path(header) : header);
  }
}

void read_files(const Given& flag) {
  for (const std::string& file : flag.list()) {
    observe(Query::Contents, flag.path(file));
    read_words(flag.options, tokenize(read_text_file(flag.path(file))), flag.folder, flag.depth + 1);
  }
}

/// The host's compiler preprocesses device code too, and ptxas spells its register limit as nvcc does.
void read_forwarded(const Given& flag) {
  const std::vector<std::string> words = tokenize(join(flag.list(), " "));
  read_words(flag.options, words, flag.folder, flag.depth + 1);
}

void set_standard(const Given& flag) {
  const auto standards = {"c++11", "c++14", "c++17", "c++20", "c++23"};
  llvm::StringRef year = flag.value;
  flag.options.standard = year.consume_front("gnu") ? "c" + year.str() : year.str();
  if (!llvm::is_contained(standards, flag.options.standard)) flag.fail("one of " + join(standards, ", "));
}

void set_max_registers(const Given& flag) {
  unsigned count = 0;
  if (flag.value.getAsInteger(10, count)) flag.fail("a number");
  flag.options.max_registers = count == 0 ? std::nullopt : std::optional(count);
}

/// "-arch=compute_90", or "-gencode=arch=compute_90,code=sm_90".
void add_architecture(const Given& flag) {
  llvm::StringRef name = flag.value.contains("code=sm_") ? flag.value.split("code=").second : flag.value;
  name.consume_front("arch=");
  name = name.split(',').first;
  flag.options.architectures.push_back(name.consume_front("compute_") ? "sm_" + name.str() : name.str());
}

enum class Value : std::uint8_t {
  None,
  /// After '=', or in the next word.
  Separate,
  /// Also straight after the short name: -DNAME
  Joined,
};

struct NvccFlag {
  /// Short and long, with a space between them. A row with no effect lists many.
  llvm::StringRef names;
  Value value;
  void (*apply)(const Given&) = nullptr;
};

constexpr auto nvcc_flags = std::to_array<NvccFlag>({
    {"-I --include-path", Value::Joined, [](const Given& flag) { add_folders(flag, "-I"); }},
    {"-isystem --system-include", Value::Joined, [](const Given& flag) { add_folders(flag, "-isystem"); }},
    {"-D --define-macro", Value::Joined, [](const Given& flag) { add_macros(flag, "-D"); }},
    {"-U --undefine-macro", Value::Joined, [](const Given& flag) { add_macros(flag, "-U"); }},
    {"-include --pre-include", Value::Separate, add_headers},
    {"-std --std", Value::Separate, set_standard},
    {"-optf --options-file", Value::Separate, read_files},
    {"-Xcompiler --compiler-options -Xptxas --ptxas-options", Value::Separate, read_forwarded},
    {"-arch --gpu-architecture -gencode --generate-code", Value::Separate, add_architecture},
    {"-maxrregcount --maxrregcount", Value::Separate, set_max_registers},
    {"-use_fast_math --use_fast_math", Value::None, [](const Given& flag) { flag.options.uses_fast_math = true; }},
    {"-ftz --ftz", Value::Separate, [](const Given& flag) { flag.options.flushes = flag.truth(); }},
    {"-prec-div --prec-div", Value::Separate, [](const Given& flag) { flag.options.divides_precisely = flag.truth(); }},
    {"-prec-sqrt --prec-sqrt", Value::Separate,
     [](const Given& flag) { flag.options.has_precise_roots = flag.truth(); }},
    {"-fmad --fmad", Value::Separate, [](const Given& flag) { flag.options.contracts = flag.truth(); }},

    // Flags that ask for what Ferrule always does.
    {"-expt-relaxed-constexpr --expt-relaxed-constexpr -extended-lambda --extended-lambda -expt-extended-lambda "
     "--expt-extended-lambda -lineinfo --generate-line-info -dc --device-c -dw --device-w -c --compile -dlto "
     "--dlink-time-opt -m64 --m64 -w --disable-warnings -allow-unsupported-compiler --allow-unsupported-compiler",
     Value::None},
    {"-O --optimize -t --threads", Value::Joined},
    {"-rdc --relocatable-device-code -x --x -m --machine -dopt --dopt -code --gpu-code", Value::Separate},

    // Flags about host code, debugging, messages or nvcc's own outputs, and promises that Ferrule does not rely on.
    {"-g --debug -G --device-debug -pg --profile -restrict --restrict -res-usage --resource-usage -keep --keep "
     "-save-temps --save-temps -src-in-ptx --source-in-ptx -shared --shared -noeh --no-exceptions -Wreorder --Wreorder "
     "-Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets -Wno-deprecated-declarations "
     "--Wno-deprecated-declarations -Wext-lambda-captures-this --Wext-lambda-captures-this -no-compress --no-compress "
     "-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler -forward-unknown-to-host-linker "
     "--forward-unknown-to-host-linker -extra-device-vectorization --extra-device-vectorization -err-no "
     "--display-error-number",
     Value::None},
    {"-ccbin --compiler-bindir -Xlinker --linker-options -Xnvlink --nvlink-options -Xfatbin -Xcudafe -Werror --Werror "
     "-diag-suppress --diag-suppress -diag-warn --diag-warn -diag-error --diag-error -cudart --cudart -default-stream "
     "--default-stream -compress-mode --compress-mode -split-compile --split-compile -keep-dir --keep-dir "
     "-static-global-template-stub --static-global-template-stub -device-entity-has-hidden-visibility "
     "--device-entity-has-hidden-visibility -ftemplate-depth --ftemplate-depth -ftemplate-backtrace-limit "
     "--ftemplate-backtrace-limit -frandom-seed --frandom-seed",
     Value::Separate},
});

struct Match {
  const NvccFlag* flag = nullptr;
  llvm::StringRef name;
  llvm::StringRef value;
  std::size_t words = 1;
};

Match match(std::span<const std::string> words) {
  const llvm::StringRef word = words.front();
  const auto [name, value] = word.split('=');
  for (const NvccFlag& flag : nvcc_flags) {
    if (!llvm::is_contained(llvm::split(flag.names, ' '), flag.value == Value::None ? word : name)) continue;
    // A build for another compiler may have a bare -Werror or -O.
    const bool takes_next = flag.value != Value::None && name == word && words.size() > 1 &&
                            (flag.apply != nullptr || !words[1].starts_with('-') || name.contains('X'));
    return takes_next ? Match{&flag, name, words[1], 2} : Match{&flag, name, value};
  }
  for (const NvccFlag& flag : nvcc_flags)
    for (const llvm::StringRef start : llvm::split(flag.names, ' '))
      if (llvm::StringRef rest = word; flag.value == Value::Joined && !start.starts_with("--") &&
                                       rest.consume_front(start) &&
                                       (flag.apply != nullptr || llvm::all_of(rest, llvm::isDigit)))
        return {&flag, start, rest};
  return {};
}

void read_words(CudaOptions& options, std::span<const std::string> words, const std::string& folder, int depth) {
  if (depth > max_nesting) throw EnvironmentError("these files of options include each other without end");
  while (!words.empty()) {
    const Match found = match(words);
    const Given given{options, found.name, found.value, folder, depth};
    if (found.flag != nullptr && found.flag->apply != nullptr) {
      if (found.flag->value != Value::None && found.value.empty())
        throw EnvironmentError(found.name.str() + " needs a value");
      found.flag->apply(given);
    } else if (words.front().starts_with('@')) {
      read_files({options, "@", llvm::StringRef(words.front()).drop_front(), folder, depth});
    }
    words = words.subspan(found.words);
  }
}

} // namespace

FloatModes CudaOptions::floats() const {
  using enum FloatModes::Division;
  const FloatModes::Division imprecise = uses_fast_math ? Approximate : FullRange;
  return {.flushes = flushes.value_or(uses_fast_math),
          .division = divides_precisely.value_or(!uses_fast_math) ? Ieee : imprecise,
          .approximates_roots = !has_precise_roots.value_or(!uses_fast_math)};
}

void CudaOptions::read(std::span<const std::string> words, const std::string& folder) {
  read_words(*this, words, folder, 0);
}

std::size_t measure_nvcc_flag(std::span<const std::string> words) {
  const Match found = match(words);
  return found.flag == nullptr ? 0 : found.words;
}

} // namespace ferrule
