#include "linker/program/crash_recovery.hpp"

#include <llvm/IR/DiagnosticHandler.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/raw_ostream.h>

#include <csignal>
#include <mutex>

// NOLINTNEXTLINE: LeakSanitizer's, and null in a build without it
extern "C" [[gnu::weak, gnu::visibility("default")]] void __lsan_do_leak_check();

namespace ferrule {
namespace {

thread_local std::string last_words;

void on_fatal_error(void* /*unused*/, const char* reason, bool /*crash_report*/) {
  last_words = llvm::StringRef(reason).split('\n').first;
  // Recovery abandons the frames above, and with them what they own. So this check takes the place of the one at exit.
  if (__lsan_do_leak_check != nullptr) __lsan_do_leak_check();
  if (llvm::CrashRecoveryContext* recovery = llvm::CrashRecoveryContext::GetCurrent()) recovery->HandleExit(1);
  llvm::errs() << "LLVM error: " << reason << '\n';
}

/// The handlers are the process's, so they are in place only while some thread needs them.
class Handlers {
public:
  Handlers() {
    const std::scoped_lock lock(mutex);
    if (users++ != 0) return;
    llvm::install_fatal_error_handler(on_fatal_error);
    llvm::install_bad_alloc_error_handler(on_fatal_error);
    llvm::CrashRecoveryContext::Enable();
    struct sigaction action{};
    sigaction(SIGSEGV, nullptr, &action);
    action.sa_flags |= SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr);
  }
  ~Handlers() {
    const std::scoped_lock lock(mutex);
    if (--users != 0) return;
    llvm::CrashRecoveryContext::Disable();
    llvm::remove_bad_alloc_error_handler();
    llvm::remove_fatal_error_handler();
  }
  Handlers(const Handlers&) = delete;
  Handlers& operator=(const Handlers&) = delete;

private:
  static inline std::mutex mutex;
  static inline int users = 0;
};

/// Input that nests without end overflows the stack, and then the handler needs another.
class SpareStack {
public:
  SpareStack() {
    const stack_t spare{.ss_sp = bytes_.get(), .ss_size = size};
    sigaltstack(&spare, &earlier_);
  }
  ~SpareStack() { sigaltstack(&earlier_, nullptr); }
  SpareStack(const SpareStack&) = delete;
  SpareStack& operator=(const SpareStack&) = delete;

private:
  static constexpr std::size_t size = 1 << 16;

  std::unique_ptr<char[]> bytes_ = std::make_unique_for_overwrite<char[]>(size);
  stack_t earlier_{};
};

class Forwarder : public llvm::DiagnosticHandler {
public:
  explicit Forwarder(Diagnostics& diagnostics) : diagnostics_(diagnostics) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo& found) override {
    if (found.getSeverity() != llvm::DS_Error) return true;
    std::string text;
    llvm::raw_string_ostream stream(text);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    found.print(printer);
    diagnostics_.error(llvm::StringRef(text).rtrim().str());
    return true;
  }

private:
  Diagnostics& diagnostics_;
};

} // namespace

std::optional<std::string> run_with_crash_recovery(llvm::function_ref<void()> work) {
  const Handlers handlers;
  const SpareStack stack;
  last_words.clear();
  std::optional<std::string> elsewhere;
  std::exception_ptr thrown;
  const bool survived = llvm::CrashRecoveryContext().RunSafely([&] {
    try {
      work();
    } catch (const Crash& crash) {
      elsewhere = crash.what();
    } catch (...) {
      thrown = std::current_exception();
    }
  });
  if (thrown) std::rethrow_exception(thrown);
  if (survived) return elsewhere;
  if (last_words.empty()) return "it crashed, perhaps on input that is damaged or nested too deeply";
  return std::exchange(last_words, "");
}

void forward_diagnostics(llvm::LLVMContext& context, Diagnostics& diagnostics) {
  context.setDiagnosticHandler(std::make_unique<Forwarder>(diagnostics));
}

} // namespace ferrule
