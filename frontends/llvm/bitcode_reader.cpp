// LLVM's bitcode reader trusts its input: a damaged file can make it crash, loop, or ask for all the memory there is.
// So a copy of this process reads the file, under limits, and sends back what LLVM's own writer makes of it.
#include "frontends/llvm/bitcode_reader.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/files.hpp"
#include "abi/support/interruption.hpp"
#include "abi/support/text.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/Errno.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ferrule {
namespace {

constexpr std::string_view not_bitcode = "this is not valid LLVM bitcode: ";

struct ReadingLimits {
  explicit ReadingLimits(std::uint64_t size) : mebibytes(512 + 100 * (size >> 20)), seconds(5 + 2 * (size >> 20)) {}

  std::uint64_t mebibytes;
  /// Of the processor.
  std::uint64_t seconds;
};

/// The first byte of the copy's answer. The last is the same, so that a part of an answer does not pass for one.
enum class Answer : char { Bitcode = 'B', Refusal = 'R', OutOfMemory = 'M' };

/// Set only in the copy.
int answer_descriptor = -1;

[[noreturn]] void answer(Answer kind, llvm::StringRef first, llvm::StringRef second = "") {
  llvm::raw_fd_ostream stream(answer_descriptor, false, true);
  stream << static_cast<char>(kind) << first << second << static_cast<char>(kind);
  _exit(0);
}

void lower_limit(decltype(RLIMIT_AS) resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, value);
  setrlimit(resource, &limit);
}

void confine(const ReadingLimits& limits) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int signal = 1; signal < NSIG; ++signal) static_cast<void>(std::signal(signal, SIG_DFL));
  dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  lower_limit(RLIMIT_CORE, 0);
  lower_limit(RLIMIT_CPU, limits.seconds);
  if (std::uint64_t pages = 0; std::ifstream("/proc/self/statm") >> pages)
    lower_limit(RLIMIT_AS, pages * getpagesize() + (limits.mebibytes << 20));
  alarm(10 * limits.seconds);
  std::set_new_handler([] { answer(Answer::OutOfMemory, ""); });
  llvm::remove_bad_alloc_error_handler();
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { answer(Answer::OutOfMemory, ""); });
  llvm::remove_fatal_error_handler();
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { answer(Answer::Refusal, not_bitcode, reason); });
}

/// An exception must end the copy, and not unwind into the linker's frames.
[[noreturn]] void rewrite(llvm::MemoryBufferRef file) noexcept { // NOLINT(bugprone-exception-escape)
  llvm::LLVMContext context;
  auto module = llvm::parseBitcodeFile(file, context);
  if (!module) answer(Answer::Refusal, not_bitcode, llvm::toString(module.takeError()));
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (bool broken_lines = false; llvm::verifyModule(**module, &stream, &broken_lines))
    answer(Answer::Refusal, "this IR is not valid: ", llvm::StringRef(text).rtrim());
  text.clear();
  llvm::WriteBitcodeToFile(**module, stream, /*ShouldPreserveUseListOrder=*/true);
  answer(Answer::Bitcode, text);
}

/// What the copy sent, and the signal that ended it, if one did.
std::pair<std::string, int> ask_copy(llvm::MemoryBufferRef file, const ReadingLimits& limits) {
  std::array<int, 2> ends{};
  pid_t copy = -1;
  {
    // It also keeps another thread's copy from holding this pipe open.
    const Uninterrupted step;
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw EnvironmentError("cannot create a pipe: " + llvm::sys::StrError());
    if (copy = fork(); copy == 0) {
      answer_descriptor = ends[1];
      confine(limits);
      rewrite(file);
    }
    close(ends[1]);
  }
  const llvm::scope_exit close_pipe([&] { close(ends[0]); });
  if (copy < 0) throw EnvironmentError("cannot start a process: " + llvm::sys::StrError());
  llvm::SmallString<0> sent;
  llvm::consumeError(llvm::sys::fs::readNativeFileToEOF(ends[0], sent));
  int status = 0;
  llvm::sys::RetryAfterSignal(-1, waitpid, copy, &status, 0);
  return {std::string(sent), WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

std::string rewritten_bitcode(const std::string& path) {
  const std::string bytes = read_file(path);
  const ReadingLimits limits(bytes.size());
  auto [sent, signal] = ask_copy({bytes, path}, limits);
  // A copy that waits, and does not work, was made while another thread held a lock.
  if (signal == SIGALRM) std::tie(sent, signal) = ask_copy({bytes, path}, limits);
  const auto refusal = [&](const auto&... cause) { return Error(Location{path}, concat(not_bitcode, cause...)); };
  if (signal == SIGXCPU || signal == SIGALRM) throw refusal("reading it takes more than ", limits.seconds, " s");
  if (signal != 0 || sent.size() < 2 || sent.front() != sent.back()) throw refusal("LLVM's reader crashes on it");
  const auto kind = static_cast<Answer>(sent.front());
  if (kind == Answer::OutOfMemory) throw refusal("reading it takes more than ", limits.mebibytes, " MiB");
  sent = sent.substr(1, sent.size() - 2);
  if (kind == Answer::Refusal) throw Error(Location{path}, sent);
  return sent;
}

} // namespace

std::unique_ptr<llvm::Module> parse_bitcode_file(const std::string& path, llvm::LLVMContext& context) {
  const std::string bytes = rewritten_bitcode(path);
  auto module = llvm::parseBitcodeFile({bytes, path}, context);
  if (!module) throw Error(Location{path}, concat(not_bitcode, llvm::toString(module.takeError())));
  return std::move(*module);
}

} // namespace ferrule
