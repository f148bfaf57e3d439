#include "abi/contract_tokens.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace ferrule {
namespace {

using Kind = ContractToken::Kind;

constexpr std::array<std::string_view, 8> long_punctuation = {"...", "->", "<=", ">=", "==", "!=", "&&", "||"};
constexpr std::string_view short_punctuation = "()[]{},:?+-*/%<>!=.";

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter == '$'; }

std::size_t read_number(std::string_view rest, ContractToken& token) {
  token.kind = Kind::Number;
  std::size_t length = 0;
  while (length < rest.size() &&
         (is_word_letter(rest[length]) || (rest[length] == '.' && !rest.substr(length).starts_with("..."))))
    ++length;
  token.text = rest.substr(0, length);
  const bool hexadecimal = token.text.starts_with("0x");
  if (double real = 0; !hexadecimal && token.text.find_first_of(".eE") != std::string::npos) {
    const auto [stop, error] = std::from_chars(rest.begin(), rest.end(), real);
    if (error != std::errc() || stop < rest.begin() + token.text.size())
      throw Error(token.location, quote(token.text) + " is not a number");
    token.kind = Kind::Real;
    token.text = {rest.begin(), stop};
    return token.text.size();
  }
  const char* end = token.text.data() + token.text.size();
  std::uint64_t value = 0;
  const auto [stop, error] =
      std::from_chars(token.text.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
  if (error == std::errc::result_out_of_range) throw Error(token.location, quote(token.text) + " overflows 64 bits");
  if (error != std::errc() || stop != end) throw Error(token.location, quote(token.text) + " is not an integer");
  token.value = value;
  return token.text.size();
}

std::size_t read_string(std::string_view rest, ContractToken& token) {
  token.kind = Kind::String;
  for (std::size_t at = 1; at < rest.size(); ++at) {
    if (rest[at] == '"') return at + 1;
    if (rest[at] == '\\' && at + 1 < rest.size()) ++at;
    token.text += rest[at];
  }
  throw Error(token.location, "this string has no closing '\"'");
}

/// Reads the token that `rest` starts with, and returns its length.
std::size_t read_token(std::string_view rest, ContractToken& token) {
  if (std::isdigit(static_cast<unsigned char>(rest[0])) != 0) return read_number(rest, token);
  if (rest[0] == '"') return read_string(rest, token);
  token.kind = Kind::Punctuation;
  const auto* pair =
      std::ranges::find_if(long_punctuation, [&](std::string_view text) { return rest.starts_with(text); });
  if (is_word_letter(rest[0])) {
    token.kind = Kind::Word;
    token.text = {rest.begin(), std::ranges::find_if_not(rest, is_word_letter)};
  } else if (pair != long_punctuation.end()) {
    token.text = *pair;
  } else if (short_punctuation.find(rest[0]) != std::string_view::npos) {
    token.text = rest[0];
  } else {
    const auto* end = std::find_if(rest.begin() + 1, rest.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
    throw Error(token.location, "unexpected character " + quote({rest.begin(), end}));
  }
  return token.text.size();
}

/// Text pasted from a web page brings no-break spaces.
std::size_t blank_length(std::string_view rest) {
  if (rest.starts_with("\xc2\xa0")) return 2;
  return std::isspace(static_cast<unsigned char>(rest[0])) != 0 ? 1 : 0;
}

} // namespace

ContractTokens::ContractTokens(std::string_view text, const Location& origin) {
  Location here{origin.file, std::max(origin.line, 1U), 1};
  std::uint32_t first_column = std::max(origin.column, 1U);
  std::vector<ContractToken> open_brackets;
  bool is_continued = false;
  for (std::size_t start = 0; start <= text.size();) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    start += line.size() + 1;
    bool opens_line = open_brackets.empty() && !is_continued;
    for (std::size_t at = 0; at < line.size() && line[at] != '#';) {
      if (const std::size_t blank = blank_length(line.substr(at))) {
        at += blank;
        continue;
      }
      here.column = first_column + static_cast<std::uint32_t>(at);
      ContractToken token{.location = here, .indented = opens_line && at > 0};
      const std::size_t length = read_token(line.substr(at), token);
      if (token.text.size() > max_token_size)
        throw Error(here, concat("a name or a string has at most ", max_token_size, " bytes"));
      if (tokens_.size() >= max_contract_tokens)
        throw Error(here, concat("a file of contracts has at most ", max_contract_tokens, " tokens"));
      at += length;
      here.column += static_cast<std::uint32_t>(length);
      opens_line = false;
      if (token.kind == Kind::Punctuation && token.text.find_first_of("([{") == 0) open_brackets.push_back(token);
      if (token.kind == Kind::Punctuation && token.text.find_first_of(")]}") == 0 && !open_brackets.empty())
        open_brackets.pop_back();
      tokens_.push_back(std::move(token));
    }
    is_continued = !opens_line && tokens_.back().kind == Kind::Punctuation && tokens_.back().text == ",";
    if (open_brackets.empty() && !opens_line && !is_continued)
      tokens_.push_back({.kind = Kind::LineEnd, .location = here});
    ++here.line;
    first_column = 1;
  }
  if (!open_brackets.empty())
    throw Error(open_brackets.back().location, concat("this ", quote(open_brackets.back().text), " is never closed"));
  if (is_continued) tokens_.push_back({.kind = Kind::LineEnd, .location = tokens_.back().location});
  tokens_.push_back({.location = tokens_.empty() ? origin : tokens_.back().location});
}

const ContractToken& ContractTokens::take() {
  const ContractToken& token = peek();
  if (token.kind != Kind::End) ++position_;
  return token;
}

bool ContractTokens::at(std::string_view text, std::size_t ahead) const {
  return peek(ahead).kind != Kind::String && peek(ahead).text == text;
}

bool ContractTokens::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void ContractTokens::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(quote(text));
}

const ContractToken& ContractTokens::expect(Kind kind, std::string_view what) {
  if (!at(kind)) fail_expecting(what);
  return take();
}

void ContractTokens::fail_expecting(std::string_view what) const {
  const bool ended = at(Kind::LineEnd) || at(Kind::End);
  throw Error(peek().location,
              concat("expected ", what, ", but found ", ended ? "the end of the line" : quote(peek().text)));
}

void ContractTokens::skip_line() {
  while (!at(Kind::End) && take().kind != Kind::LineEnd) {
  }
}

} // namespace ferrule
