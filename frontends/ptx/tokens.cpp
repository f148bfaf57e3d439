#include "frontends/ptx/tokens.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <cctype>

namespace ferrule::ptx {
namespace {

using Kind = Token::Kind;

constexpr std::array<std::string_view, 8> long_punctuation = {"<<", ">>", "<=", ">=", "==", "!=", "&&", "||"};
constexpr std::string_view short_punctuation = "()[]{},;:@!~+-*/%<>=&|^?";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '$';
}
bool letter_at(std::string_view text, std::size_t at) { return at < text.size() && is_letter(text[at]); }

std::size_t word_length(std::string_view rest, bool with_suffixes) {
  std::size_t at = 1;
  while (true) {
    while (letter_at(rest, at)) ++at;
    if (rest.substr(at).starts_with("::") && letter_at(rest, at + 2))
      at += 2;
    else if (with_suffixes && rest.substr(at).starts_with('.') && letter_at(rest, at + 1))
      at += 1;
    else
      return at;
  }
}

std::size_t number_length(std::string_view rest) {
  const bool decimal =
      rest.size() < 2 || rest[0] != '0' || std::string_view("xXfFdD").find(rest[1]) == std::string_view::npos;
  std::size_t at = 1;
  while (at < rest.size() && (is_letter(rest[at]) || rest[at] == '.' ||
                              (decimal && (rest[at] == '+' || rest[at] == '-') && std::tolower(rest[at - 1]) == 'e')))
    ++at;
  return at;
}

/// Zero if the string does not end on its line.
std::size_t string_length(std::string_view rest) {
  for (std::size_t at = 1; at < rest.size() && rest[at] != '\n'; at += rest[at] == '\\' ? 2 : 1)
    if (rest[at] == '"') return at + 1;
  return 0;
}

/// The kind and length of the token that `rest` starts with. The length is zero if there is none.
std::pair<Kind, std::size_t> scan(std::string_view rest) {
  const char first = rest[0];
  if (is_digit(first) || (first == '.' && rest.size() > 1 && is_digit(rest[1])))
    return {Kind::Number, number_length(rest)};
  if (is_letter(first) || (first == '%' && letter_at(rest, 1))) return {Kind::Word, word_length(rest, true)};
  if (first == '.' && letter_at(rest, 1)) return {Kind::Directive, word_length(rest, false)};
  if (first == '"') return {Kind::String, string_length(rest)};
  if (std::ranges::find(long_punctuation, rest.substr(0, 2)) != long_punctuation.end()) return {Kind::Punctuation, 2};
  return {Kind::Punctuation, short_punctuation.find(first) != std::string_view::npos ? 1 : 0};
}

} // namespace

Tokens::Tokens(std::string_view text, std::string path) : path_(std::move(path)) {
  // Some compilers write the zero that ends their string. Any other is dropped on the way to ptxas, and could join what
  // is apart here, such as the two characters that close a comment.
  text = text.substr(0, text.find_last_not_of(std::string_view("\0 \t\r\n", 5)) + 1);
  Position here{1, 1};
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.starts_with("//") || text.starts_with("#line") || text.starts_with("# ")) {
      length = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*")) {
      const std::size_t end = text.find("*/", 2);
      if (end == std::string_view::npos) fail(here, "this comment is never closed");
      length = end + 2;
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      const auto [kind, size] = scan(text);
      if (size == 0 && kind == Kind::String) fail(here, "this string is never closed");
      if (size == 0 && text[0] < 0) fail(here, "PTX is ASCII outside its comments and strings");
      if (size == 0) fail(here, "unexpected character " + quote(text.substr(0, 1)));
      if (size > max_token_size) fail(here, concat("a name or a string has at most ", max_token_size, " bytes"));
      tokens_.push_back({kind, text.substr(0, size), here});
      length = size;
    }
    for (const char letter : text.substr(0, length)) {
      if (letter == '\0') fail(here, "PTX has no zero byte before its end");
      here = letter == '\n' ? Position{here.line + 1, 1} : Position{here.line, here.column + 1};
    }
    text.remove_prefix(length);
  }
  tokens_.push_back({Kind::End, "", here});
}

const Token& Tokens::take() {
  const Token& token = peek();
  if (token.kind != Kind::End) ++next_;
  return token;
}

bool Tokens::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void Tokens::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(quote(text));
}

const Token& Tokens::expect(Kind kind, std::string_view what) {
  if (!at(kind)) fail_expecting(what);
  return take();
}

void Tokens::fail(Position position, const std::string& message) const {
  throw Error(Location{path_, position.line, position.column}, message);
}

void Tokens::fail_expecting(std::string_view what) const {
  fail(peek().position,
       concat("expected ", what, ", but found ", at(Kind::End) ? "the end of the file" : quote(peek().text)));
}

std::string with_quotes_in_octal(std::string text) {
  if (text.find("\\\"") == std::string::npos) return text;
  std::string result;
  std::size_t done = 0;
  for (Tokens tokens(text, "the PTX"); !tokens.at(Kind::End);) {
    const Token& token = tokens.take();
    if (token.kind != Kind::String) continue;
    const std::size_t start = token.text.data() - text.data();
    for (std::size_t at = start + 1; (at = text.find('"', at)) + 1 < start + token.text.size(); done = ++at)
      result.append(text, done, at - done).append("042");
  }
  return result.append(text, done);
}

std::string unescape(std::string_view literal) {
  std::string text;
  for (std::size_t at = 1; at + 1 < literal.size(); ++at) {
    if (literal[at] != '\\') {
      text += literal[at];
    } else if (at + 3 < literal.size() && std::ranges::all_of(literal.substr(at + 1, 3), is_digit)) {
      text += static_cast<char>((literal[at + 1] - '0') * 64 + (literal[at + 2] - '0') * 8 + (literal[at + 3] - '0'));
      at += 3;
    } else {
      const std::size_t control = std::string_view("btnfr").find(literal[++at]);
      text += control != std::string_view::npos ? "\b\t\n\f\r"[control] : literal[at];
    }
  }
  return text;
}

} // namespace ferrule::ptx
