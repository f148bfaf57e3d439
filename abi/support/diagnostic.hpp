// Errors and warnings: a headline, then one located line for each party.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <vector>

namespace ferrule {

/// A place in a file. A line or column of zero is unknown.
struct Location {
  std::string file;
  std::uint32_t line = 0;
  std::uint32_t column = 0;

  bool operator==(const Location&) const = default;
};
std::string to_string(const Location& location);

struct Note {
  Location location;
  std::string text;

  bool operator==(const Note&) const = default;
};

enum class Severity : std::uint8_t { Warning, Error };

struct Diagnostic {
  Severity severity = Severity::Error;
  Location location;
  std::string headline;
  std::vector<Note> notes;

  bool operator==(const Diagnostic&) const = default;
};
std::string to_string(const Diagnostic& diagnostic);

/// The input or the launch was refused, or the kernel faulted.
class Error : public std::exception {
public:
  explicit Error(std::vector<Diagnostic> diagnostics);
  explicit Error(std::string headline, std::vector<Note> notes = {});
  Error(Location location, std::string headline, std::vector<Note> notes = {});

  const char* what() const noexcept override { return text_.c_str(); }
  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }

private:
  std::vector<Diagnostic> diagnostics_;
  std::string text_;
};

/// The fault lies with the command line or the machine, not with the input.
class EnvironmentError : public Error {
public:
  using Error::Error;
};

/// Collects what a phase finds, so that one run reports all of it. Repeats are dropped.
class Diagnostics {
public:
  void add(Diagnostic diagnostic);
  void error(std::string headline, std::vector<Note> notes = {});
  void warning(std::string headline, std::vector<Note> notes = {});

  /// Runs `step`, and records its refusal instead of stopping.
  template <class Step> void attempt(Step step) {
    try {
      step();
    } catch (const EnvironmentError&) {
      throw;
    } catch (const Error& error) {
      for (const Diagnostic& diagnostic : error.diagnostics()) add(diagnostic);
    }
  }

  /// Ends a phase: throws everything collected if any of it is an error.
  void throw_if_errors() const;
  const std::vector<Diagnostic>& all() const { return all_; }

private:
  std::vector<Diagnostic> all_;
};

} // namespace ferrule
