// A child process that exchanges lines with this one.
#pragma once

#include <llvm/Support/JSON.h>

#include <chrono>
#include <unistd.h>

namespace ferrule {

class ChildProcess {
public:
  enum class Channel : bool {
    /// Its standard output and standard error both go to `output`, so that what it prints cannot pass for ours.
    Descriptor3,
    StandardStreams,
  };

  explicit ChildProcess(const std::vector<std::string>& command, Channel channel = Channel::Descriptor3,
                        int output = STDERR_FILENO);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Nothing once the child has hung up, or has been silent for longer than `patience`.
  std::optional<std::string> receive_line(std::optional<std::chrono::milliseconds> patience = std::nullopt);
  std::optional<llvm::json::Object> receive();
  void send_text(llvm::StringRef text) const;
  void send(const llvm::json::Value& message) const;

private:
  pid_t child_ = 0;
  int socket_ = -1;
  std::string unread_;
};

} // namespace ferrule
