// A choice holds for the sizes at which it was timed, and for their *bucket*: all sizes that round up to the same
// powers of two. Where several choices share a bucket, each keeps its own sizes, and the first gets the rest. So
//
//   gemm m=4096: A          A:  prefer 2048 < m && m <= 4096 && !(m == 3000)
//   gemm m=3000: B          B:  prefer m == 3000
#include "abi/tuning.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <sstream>

namespace ferrule {
namespace {

/// It leaves room for a contract's other clauses.
constexpr std::size_t max_choices = max_clauses / 2;

Integer round_up(Integer size) { return size > 0 ? std::bit_ceil(static_cast<std::uint64_t>(size)) : size; }

TunedChoice::Sizes bucket_of(TunedChoice::Sizes sizes) {
  for (auto& [name, size] : sizes) size = round_up(size);
  return sizes;
}

std::string spell_condition(const TunedChoice::Sizes& sizes, bool is_bucket) {
  if (sizes.empty()) return "true";
  return join(sizes, " && ", [&](const auto& entry) {
    const auto& [name, size] = entry;
    if (!is_bucket || size <= 2) return concat(name, " == ", to_string(size));
    return concat(to_string(round_up(size) / 2), " < ", name, " && ", name, " <= ", to_string(round_up(size)));
  });
}

/// Empty if the kernel has no such variant.
std::string types_of(const Function& kernel, const std::string& variant) {
  for (const Body& body : kernel.bodies)
    if (describe_variant(body.contract) == variant)
      return join(body.contract.parameters, ", ", [](const Parameter& each) { return to_string(each.type); });
  return "";
}

Function& find_kernel(Module& module, const TunedChoice& choice) {
  const auto kernel = std::ranges::find(module.functions, choice.kernel, &Function::name);
  if (kernel == module.functions.end() || !kernel->is_kernel())
    throw Error(choice.location, concat("no input has a kernel ", quote(choice.kernel)));
  const auto is_chosen = [&](const Body& body) { return describe_variant(body.contract) == choice.variant; };
  if (std::ranges::none_of(kernel->bodies, is_chosen))
    throw Error(choice.location, concat(quote(choice.kernel), " has no variant ", quote(choice.variant),
                                        "; delete this line, or tune it again"));
  return *kernel;
}

std::string spell_preference(const Function& kernel, const TunedChoice& choice, std::span<const TunedChoice> all) {
  std::string condition = spell_condition(choice.sizes, true);
  for (const TunedChoice& other : all) {
    if (&other == &choice || other.kernel != choice.kernel || bucket_of(other.sizes) != bucket_of(choice.sizes) ||
        types_of(kernel, other.variant) != types_of(kernel, choice.variant))
      continue;
    if (other.sizes == choice.sizes && other.variant != choice.variant)
      throw Error(other.location, "these sizes already have another variant", {{choice.location, "it is chosen here"}});
    if (&other < &choice) return spell_condition(choice.sizes, false);
    if (other.variant != choice.variant) condition += concat(" && !(", spell_condition(other.sizes, false), ')');
  }
  return condition;
}

void prefer(Contract& contract, const TunedChoice& choice, const std::string& condition) {
  for (const auto& [name, size] : choice.sizes) {
    const auto slot = contract.find_parameter(name);
    if (slot ? contract.parameters[*slot].array.has_value() : std::ranges::count(contract.bound_names, name) == 0)
      throw Error(choice.location, concat(quote(choice.kernel), " has no size ", quote(name)));
  }
  if (contract.preferences.size() >= max_choices)
    throw Error(choice.location, concat("a variant can be chosen at most ", max_choices, " times"));
  contract.preferences.push_back(parse_expression(condition, contract));
}

} // namespace

bool is_tuning_file(std::string_view path) { return path.ends_with(".tuning"); }

std::optional<TunedChoice> parse_tuned_choice(std::string_view line, const Location& location) {
  constexpr std::string_view blanks = " \t";
  const std::size_t start = line.find_first_not_of(blanks);
  if (start == std::string_view::npos || line[start] == '#') return std::nullopt;
  const std::size_t colon = line.find(':');
  const std::size_t variant = colon != std::string_view::npos ? line.find_first_not_of(blanks, colon + 1) : colon;
  TunedChoice choice{.location = location};
  std::istringstream words{std::string(line.substr(0, colon))};
  if (variant == std::string_view::npos || !(words >> choice.kernel))
    throw Error(location, "a line of a tuning file is of the form 'KERNEL SIZE=NUMBER...: VARIANT'");
  choice.variant = line.substr(variant, line.find_last_not_of(blanks) + 1 - variant);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    std::int64_t size = 0;
    const auto [end, problem] = std::from_chars(word.data() + (equals + 1), word.data() + word.size(), size);
    if (equals == std::string::npos || problem != std::errc() || end != word.data() + word.size())
      throw Error(location, quote(word) + " is not of the form SIZE=NUMBER");
    if (!choice.sizes.emplace(word.substr(0, equals), size).second)
      throw Error(location, quote(word.substr(0, equals)) + " is given twice");
  }
  return choice;
}

std::vector<TunedChoice> parse_tuning(std::string_view text, const std::string& path) {
  std::vector<TunedChoice> choices;
  for (std::uint32_t number = 0; const std::string_view line : split(text, '\n'))
    if (auto choice = parse_tuned_choice(line, {path, ++number, 1})) choices.push_back(std::move(*choice));
  return choices;
}

std::string to_string(const TunedChoice& choice) {
  std::string text = choice.kernel;
  for (const auto& [name, size] : choice.sizes) text += concat(' ', name, '=', to_string(size));
  return concat(text, ": ", choice.variant);
}

bool compete(const Function& kernel, const TunedChoice& first, const TunedChoice& second) {
  const std::string types = types_of(kernel, first.variant);
  const std::string others = types_of(kernel, second.variant);
  return first.kernel == second.kernel && first.sizes == second.sizes &&
         (types == others || types.empty() || others.empty());
}

void apply_tuning(Module& module, std::span<const TunedChoice> choices) {
  Diagnostics errors;
  for (const TunedChoice& choice : choices)
    errors.attempt([&] {
      Function& kernel = find_kernel(module, choice);
      const std::string condition = spell_preference(kernel, choice, choices);
      for (Body& body : kernel.bodies)
        if (describe_variant(body.contract) == choice.variant) prefer(body.contract, choice, condition);
    });
  errors.throw_if_errors();
}

} // namespace ferrule
