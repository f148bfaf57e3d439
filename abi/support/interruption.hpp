// Ending a command on a signal, with no temporary file and no child process left.
#pragma once

#include <filesystem>
#include <mutex>

namespace ferrule {

/// For a program's main(): a library leaves signals alone. From here on SIGINT, SIGTERM, SIGHUP and SIGPIPE end the
/// child processes, remove the temporary files, and then take their course. One that is ignored stays so.
void clean_up_on_signals();

/// Ends the process as the signal does where nothing handles it, so that a shell stops its loop too.
[[noreturn]] void end_by_signal(int signal);

/// A short step that a signal does not cut in two. Once a signal has come, a thread that begins one never goes on.
class Uninterrupted {
public:
  Uninterrupted();

  /// A file or a folder to remove after a signal.
  void mark_temporary(const std::filesystem::path& path) const;
  void remove_temporary(const std::filesystem::path& path) const;

private:
  struct State;
  friend void clean_up_on_signals();
  static State& state();

  State& state_;
  std::unique_lock<std::mutex> lock_;
};

} // namespace ferrule
