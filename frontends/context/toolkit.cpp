#include "frontends/context/toolkit.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"

#include <llvm/ADT/SmallVector.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/Program.h>

#include <cstdlib>
#include <sys/auxv.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

bool is_toolkit(const fs::path& root) {
  std::error_code ignored;
  return fs::exists(Toolkit{root}.ptxas(), ignored) && fs::exists(Toolkit{root}.libdevice(), ignored);
}

fs::path find_root() {
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const auto root = environment(variable);
    if (root && is_toolkit(*root)) return *root;
    if (root)
      throw EnvironmentError(concat(variable, " is ", quote(*root), ", which lacks bin/ptxas or nvvm/libdevice"));
  }
  if (const auto ptxas = llvm::sys::findProgramByName("ptxas"))
    if (fs::path root = fs::canonical(*ptxas).parent_path().parent_path(); is_toolkit(root)) return root;
  if (is_toolkit("/usr/local/cuda")) return "/usr/local/cuda";
  const ProgramResult packages =
      run_program({find_python(), "-c", "import sysconfig; print(sysconfig.get_path('platlib'), end='')"});
  if (fs::path root = fs::path(packages.output) / "nvidia/cu13"; packages.status == 0 && is_toolkit(root)) return root;
  throw EnvironmentError("cannot find NVIDIA's assembler, ptxas",
                         {{{},
                           "set CUDA_HOME to a CUDA toolkit, or run: pip install "
                           "'cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,curand]==13.*'"}});
}

} // namespace

Toolkit Toolkit::find() {
  Toolkit toolkit{find_root()};
  toolkit.banner = run_program({toolkit.ptxas(), "--version"}).output;
  const llvm::StringRef release = llvm::StringRef(toolkit.banner).split("release ").second.split(',').first;
  int major = 0;
  int minor = 0;
  if (release.split('.').first.getAsInteger(10, major) || release.split('.').second.getAsInteger(10, minor) ||
      major < 12)
    throw EnvironmentError(concat(quote(toolkit.ptxas().string()), " does not report CUDA 12 or newer"));
  toolkit.release = release;
  // PTX 8.6 came with no release of its own, and 12.9 brought 8.8.
  const bool lags = major == 12 && minor >= 6;
  toolkit.ptx_version = (major - 4) * 10 + minor - (lags ? 1 : 0);
  return toolkit;
}

std::set<Architecture> Toolkit::architectures() const {
  // Only its help lists them, each in quotes.
  const std::string help = run_program({ptxas(), "--help"}).output;
  std::set<Architecture> found;
  for (const std::string_view word : split(help, '\''))
    if (const auto architecture = Architecture::parse(word)) found.insert(*architecture);
  if (found.empty())
    throw EnvironmentError(
        concat(quote(ptxas().string()), " listed no architecture; is the disk of the temporary folder full?"));
  return found;
}

fs::path find_python() {
  if (const auto chosen = environment("FERRULE_PYTHON")) {
    if (const auto found = llvm::sys::findProgramByName(*chosen)) return *found;
    throw EnvironmentError(concat("FERRULE_PYTHON is ", quote(*chosen), ", which is not a program"));
  }
  // The path that was executed, before links are followed: a virtual environment's bin/ holds a link to this program.
  const fs::path command = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (fs::path beside = command.parent_path() / "python3"; command.has_parent_path() && fs::exists(beside))
    return beside;
  if (const auto found = llvm::sys::findProgramByName("python3")) return *found;
  throw EnvironmentError("cannot find python3; set FERRULE_PYTHON to an interpreter");
}

ProgramResult run_program(const std::vector<std::string>& command) {
  const TemporaryFolder folder;
  const std::string log = folder.path() / "output";
  std::string problem;
  const int status =
      llvm::sys::ExecuteAndWait(command.front(), llvm::to_vector_of<llvm::StringRef>(command), std::nullopt,
                                {llvm::StringRef(), llvm::StringRef(log), llvm::StringRef(log)}, 0, 0, &problem);
  if (status < 0) throw EnvironmentError(concat("cannot run ", quote(command.front()), ": ", problem));
  return {status, read_file(log)};
}

std::string llvm_version() { return LLVM_VERSION_STRING; }

std::string spell_ptx_version(int version) { return concat(version / 10, '.', version % 10); }

} // namespace ferrule
