// A child process that exchanges lines of JSON with this one, over its file descriptor 3.
#pragma once

#include <llvm/Support/JSON.h>

#include <sys/types.h>

namespace ferrule {

class Conversation {
public:
  /// The child's standard output goes to standard error, so that what it prints cannot pass for ours.
  explicit Conversation(const std::vector<std::string>& command);
  ~Conversation();
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;

  /// Nothing once the child has hung up.
  std::optional<llvm::json::Object> receive();
  void send(const llvm::json::Value& message) const;

private:
  pid_t child_ = 0;
  int socket_ = -1;
  std::string unread_;
};

} // namespace ferrule
