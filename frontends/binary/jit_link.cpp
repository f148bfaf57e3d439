#include "frontends/binary/jit_link.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CrashRecoveryContext.h>

#include <dlfcn.h>
#include <link.h>
#include <mutex>

namespace ferrule::binary {
namespace {

/// It stays loaded.
void* open_library(const Toolkit& toolkit) {
  const std::string name = "libnvJitLink.so." + toolkit.release.substr(0, toolkit.release.find('.'));
  for (const std::filesystem::path& folder : {toolkit.root / "lib64", toolkit.root / "lib", std::filesystem::path()}) {
    observe(Query::Kind, folder / name);
    void* library = dlopen((folder / name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) continue;
    if (link_map* loaded = nullptr; dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0)
      observe(Query::Stamp, loaded->l_name);
    return library;
  }
  throw EnvironmentError(concat("cannot find NVIDIA's ", name, " in ", quote(toolkit.root.string())),
                         {{{},
                           concat("LTO-IR and relocatable cubins need it; for a toolkit of wheels, run: pip install "
                                  "'cuda-toolkit[nvjitlink]==",
                                  toolkit.release, ".*'")}});
}

struct Outcome {
  std::optional<std::string> output;
  std::string log;
};

class Session {
public:
  explicit Session(const Toolkit& toolkit) : library_(open_library(toolkit)) {}

  Outcome run(std::vector<const char*> options, const std::vector<JitInput>& inputs, const std::string& product) {
    // Its cache would start the driver, and write to the user's home.
    options.push_back("-no-cache");
    if (!call("Create", &handle_, static_cast<std::uint32_t>(options.size()), options.data()))
      return {std::nullopt, concat("it does not take ", join(options, " "))};
    const auto add = [&](const JitInput& input) {
      return call("AddData", handle_, static_cast<int>(input.kind), input.bytes.data(), input.bytes.size(),
                  input.name.c_str());
    };
    Outcome outcome;
    if (llvm::all_of(inputs, add) && call("Complete", handle_)) outcome.output = get(product);
    outcome.log = get("ErrorLog").value_or("");
    call("Destroy", &handle_);
    return outcome;
  }

private:
  template <class... Arguments> bool call(const std::string& name, Arguments... arguments) const {
    void* function = dlsym(library_, ("nvJitLink" + name).c_str());
    if (function == nullptr) throw EnvironmentError("this nvJitLink is too old: it has no nvJitLink" + name);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  std::optional<std::string> get(const std::string& what) const {
    std::size_t size = 0;
    if (!call("Get" + what + "Size", handle_, &size) || size == 0) return std::nullopt;
    std::string bytes(size, '\0');
    return call("Get" + what, handle_, bytes.data()) ? std::optional(bytes) : std::nullopt;
  }

  void* library_;
  void* handle_ = nullptr;
};

/// It can crash on a damaged input, and may then hold its locks for ever. So it is never entered again.
Outcome run_session(const Toolkit& toolkit, const std::vector<const char*>& options,
                    const std::vector<JitInput>& inputs, const std::string& product) {
  static std::mutex mutex;
  static bool has_crashed = false;
  const std::scoped_lock lock(mutex);
  Session session(toolkit);
  Outcome outcome{std::nullopt, "it crashed, as it may on a damaged file"};
  std::exception_ptr thrown;
  has_crashed = has_crashed || !llvm::CrashRecoveryContext().RunSafely([&] {
    try {
      outcome = session.run(options, inputs, product);
    } catch (const Error&) {
      thrown = std::current_exception();
    }
  });
  if (thrown) std::rethrow_exception(thrown);
  return outcome;
}

std::vector<Note> notes_from(llvm::StringRef log) {
  std::vector<Note> notes;
  for (const llvm::StringRef line : llvm::split(log.split('\0').first, '\n')) {
    std::string text = line.trim().str();
    std::ranges::replace_if(text, std::not_fn(llvm::isPrint), '?');
    if (!text.empty()) notes.push_back({{}, std::move(text)});
  }
  return notes;
}

} // namespace

std::string link_cubins(const Toolkit& toolkit, Architecture architecture, const std::vector<JitInput>& cubins) {
  const std::string target = "-arch=" + to_string(architecture);
  Outcome outcome = run_session(toolkit, {target.c_str()}, cubins, "LinkedCubin");
  // It logs some errors and still reports success.
  const std::vector<Note> notes = notes_from(outcome.log);
  if (outcome.output && notes.empty()) return std::move(*outcome.output);
  throw Error(concat("nvJitLink cannot link ", join(cubins, " and ", std::mem_fn(&JitInput::name)), " for ",
                     to_string(architecture)),
              notes);
}

std::string ptx_of_lto_ir(const Toolkit& toolkit, Architecture architecture, const JitInput& input) {
  const std::string target = "-arch=" + to_string(architecture);
  // Without --device-c it would take this input for the whole program, and drop the functions that no kernel calls.
  const Outcome outcome =
      run_session(toolkit, {target.c_str(), "-lto", "-ptx", "-Xnvvm=--device-c"}, {input}, "LinkedPtx");
  if (outcome.output) return outcome.output->substr(0, outcome.output->find('\0'));
  throw Error(
      Location{input.name},
      concat("the nvJitLink of CUDA ", toolkit.release, " cannot compile this LTO-IR for ", to_string(architecture)),
      notes_from(outcome.log));
}

} // namespace ferrule::binary
