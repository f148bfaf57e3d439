// A handler may do next to nothing, so it wakes a thread that does the cleaning. The other threads are not stopped:
// they come to rest at their next Uninterrupted step, before they could make a file, start a program or report that
// one has died.
#include "abi/support/interruption.hpp"

#include "abi/support/text.hpp"

#include <atomic>
#include <csignal>
#include <fstream>
#include <semaphore.h>
#include <set>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

std::atomic<int> received = 0;
sem_t alarm_bell;

extern "C" void on_signal(int signal) {
  if (int none = 0; received.compare_exchange_strong(none, signal)) sem_post(&alarm_bell);
}

extern "C" void on_file_too_large(int /*signal*/) {}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action{};
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code failed;
  for (fs::directory_iterator entry("/proc", failed); !failed && entry != fs::end(entry); entry.increment(failed)) {
    // PID (NAME) STATE PARENT ..., where the name may hold anything.
    std::string line;
    std::getline(std::ifstream(entry->path() / "stat"), line, '\0');
    std::istringstream fields(line.substr(0, line.find(' ')) + line.substr(line.rfind(')') + 1));
    pid_t process = 0;
    pid_t parent = 0;
    if (char state = 0; fields >> process >> state >> parent && parent == getpid()) found.push_back(process);
  }
  return found;
}

/// They are asked first, so that a compiler can remove its own temporary files. Their children become ours in turn.
void end_children() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  constexpr auto patience = 1s;
  const auto start = std::chrono::steady_clock::now();
  std::set<pid_t> asked;
  for (std::vector<pid_t> left; !(left = children()).empty(); std::this_thread::sleep_for(5ms)) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > 5 * patience) return;
    for (const pid_t child : left)
      if (waitpid(child, nullptr, WNOHANG) == 0 && (asked.insert(child).second || waited > patience))
        kill(child, waited > patience ? SIGKILL : SIGTERM);
  }
}

void say_so(int signal) {
  // Whoever closed the pipe has had enough, and nothing is wrong.
  if (signal == SIGPIPE) return;
  const char* name = signal == SIGINT ? "SIGINT" : (signal == SIGTERM ? "SIGTERM" : "SIGHUP");
  const std::string line = concat(isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "", "error: interrupted by ", name, '\n');
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

} // namespace

struct Uninterrupted::State {
  std::mutex mutex;
  std::set<fs::path> temporaries;
};

// It is never destroyed, since a signal may come while the program exits.
Uninterrupted::State& Uninterrupted::state() {
  static State& only = *new State;
  return only;
}

Uninterrupted::Uninterrupted() : state_(state()), lock_(state_.mutex) {
  if (received == 0) return;
  lock_.unlock();
  while (true) pause();
}

void Uninterrupted::mark_temporary(const fs::path& path) const { state_.temporaries.insert(path); }

void Uninterrupted::remove_temporary(const fs::path& path) const {
  std::error_code ignored;
  if (state_.temporaries.erase(path) != 0) fs::remove_all(path, ignored);
}

void clean_up_on_signals() {
  sem_init(&alarm_bell, 0, 0);
  std::thread([&state = Uninterrupted::state()] {
    while (sem_wait(&alarm_bell) != 0) {
    }
    const std::scoped_lock forever(state.mutex);
    // A second time for the program that a thread was just about to start in its folder.
    for (int round = 0; round < 2; ++round) {
      end_children();
      for (std::error_code ignored; const fs::path& path : state.temporaries) fs::remove_all(path, ignored);
    }
    say_so(received);
    end_by_signal(received);
  }).detach();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) handle(signal, on_signal);
  // The write then fails as on a full disk, with a message.
  handle(SIGXFSZ, on_file_too_large);
}

void end_by_signal(int signal) {
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
  // A container's first process is immune.
  _exit(128 + signal);
}

} // namespace ferrule
