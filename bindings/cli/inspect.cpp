// `ferrule inspect`
#include "abi/module_json.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"

#include <algorithm>
#include <iostream>
#include <regex>
#include <set>

namespace ferrule::cli {
namespace {

using Row = std::vector<std::string>;

std::string tabulate(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows)
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  std::string text;
  for (const Row& row : rows)
    for (std::size_t column = 0; column < row.size(); ++column)
      text +=
          row[column] + (column + 1 == row.size() ? "\n" : std::string(widths[column] + 2 - row[column].size(), ' '));
  return text;
}

/// What tells a body from the others for its architecture. A fallback has the constants of the body before it.
std::string describe_body(const Function& function, const Body& body) {
  const auto is_sibling = [&](const Body& other) {
    return other.architecture == body.architecture && !function.is_past_limits(other);
  };
  if (std::ranges::count_if(function.bodies, is_sibling) == 1) return "";
  std::string variant = describe_variant(body.contract);
  if (!body.entry.ends_with("__fallback")) return variant;
  return variant.empty() ? "fallback" : variant + ", fallback";
}

/// For all launches: within the body's limits, and past them.
Verdicts verdicts_of(const Function& function, const Body& body) {
  Verdicts verdicts = body.verdicts;
  if (function.limits_of(body).empty()) return verdicts;
  for (std::size_t property = 0; property < property_names.size(); ++property) {
    Verdict past = (&body)[1].verdicts.all[property];
    past.reason = "past its limits, " + past.reason;
    verdicts.all[property].weaken(past);
  }
  return verdicts;
}

std::string describe_limits(const std::string& name, std::span<const Expression> limits) {
  return concat(name, " has limits, past which a launch runs a guarded body. This clause would refuse such a launch:\n",
                "  requires ", join(limits, " && ", [](const Expression& limit) { return to_string(limit); }), '\n');
}

/// The table of verdicts, then where and why each one that is not proved falls short.
std::string describe_verdicts(const Module& module) {
  std::vector<Row> rows = {{"function", "kind", "language", "arch"}};
  rows.front().insert(rows.front().end(), property_names.begin(), property_names.end());
  std::vector<std::string> reasons;
  const auto add_reason = [&](const std::string& reason) {
    if (std::ranges::find(reasons, reason) == reasons.end()) reasons.push_back(reason);
  };
  for (const Function& function : module.functions) {
    for (const Body& body : function.bodies) {
      if (function.is_past_limits(body)) continue;
      const std::string variant = describe_body(function, body);
      const std::string suffix = variant.empty() ? "" : concat(" (", variant, ')');
      const bool has_image = function.is_kernel() && !module.images.empty();
      Row& row =
          rows.emplace_back(Row{function.name + suffix, function.is_kernel() ? "kernel" : "device", body.language,
                                to_string(has_image ? module.images[body.image].architecture : body.architecture)});
      const Verdicts verdicts = verdicts_of(function, body);
      for (std::size_t property = 0; property < property_names.size(); ++property) {
        const Verdict& verdict = verdicts.all[property];
        row.emplace_back(to_string(verdict.status));
        if (verdict.status != Status::Proved)
          add_reason(concat(to_string(verdict.location.file.empty() ? body.location : verdict.location), ": ",
                            quote(function.name), ' ', property_names[property], ' ', row.back(), ": ", verdict.reason,
                            '\n'));
      }
      if (const auto limits = function.limits_of(body); !limits.empty())
        add_reason(describe_limits(quote(function.name) + suffix, limits));
    }
  }
  return tabulate(rows) + (reasons.empty() ? "" : "\n" + join(reasons, ""));
}

std::string describe_contracts(const Module& module) {
  std::vector<Contract> contracts;
  std::set<std::string> printed;
  for (const Function& function : module.functions) {
    for (const Body& body : function.bodies) {
      Contract contract = body.contract;
      contract.conditions.resize(contract.conditions.size() - function.limits_of(body).size());
      if (!function.is_past_limits(body) && printed.insert(to_string(contract)).second) contracts.push_back(contract);
    }
  }
  return print_contracts(contracts);
}

/// Breaks the lines that are too long between two parameters.
std::string wrap_declarations(std::string_view text) {
  constexpr std::size_t width = 120;
  static const std::regex before_parameter(R"( (?=[\w$]+: ))");
  return join(split(text, '\n'), "\n", [&](std::string_view whole) {
    std::string line(whole);
    if (!line.starts_with("kernel ")) return line;
    std::vector<std::string> lines;
    for (std::sregex_token_iterator part(line.begin(), line.end(), before_parameter, -1), end; part != end; ++part)
      if (!lines.empty() && lines.back().size() + part->str().size() < width)
        lines.back() += ' ' + part->str();
      else
        lines.push_back((lines.empty() ? "" : "    ") + part->str());
    return join(lines, "\n");
  });
}

/// All of it parses as a `.contract` file.
std::string describe_sources(const Inspected& inspected) {
  std::string text = describe_contracts(inspected.module);
  for (const std::string& draft : inspected.drafts) text += (text.empty() ? "" : "\n") + draft;
  if (text.empty()) return "# No function here can be launched, or called from another file.\n";
  text = wrap_declarations(text);
  for (const std::string& remark : inspected.remarks) text += concat("\n# ", join(split(remark, '\n'), " "), '\n');
  if (inspected.module.functions.empty()) return text;
  const auto is_machine_code = [](const Function& function) { return function.bodies.front().language == "cubin"; };
  if (std::ranges::any_of(inspected.module.functions, is_machine_code))
    text += "\n# A cubin states only sizes: a drafted i64 may be an array or an f64, and an i32 an f32.\n";
  const std::string verdicts = describe_verdicts(inspected.module);
  text += '\n';
  for (const std::string_view line : split(std::string_view(verdicts).substr(0, verdicts.size() - 1), '\n'))
    text += concat(line.empty() ? "#" : "# ", line, '\n');
  return text;
}

void print_ptx(const Module& module, std::optional<std::string> architecture) {
  const auto is_wanted = [&](const Image& image) {
    return !architecture || to_string(image.architecture) == *architecture;
  };
  bool found = false;
  for (const Image& image : module.images) {
    if (!is_wanted(image)) continue;
    std::cout << image.ptx;
    found |= !image.ptx.empty();
  }
  std::set<std::string> without;
  for (const Function& function : module.functions)
    for (const Body& body : function.bodies)
      if (function.is_kernel() && is_wanted(module.images[body.image]) && module.images[body.image].ptx.empty())
        without.insert(quote(function.name));
  if (!without.empty()) std::cerr << "note: only machine code is kept of " << join(without, ", ") << '\n';
  if (!found) throw Error("there is no PTX" + (architecture ? " for " + quote(*architecture) : ""));
}

void run_inspect(const CommandLine& line) {
  if (line.operands().empty()) line.fail("no file is given");
  if (line.has("--json") && line.has("--ptx")) line.fail("--json and --ptx exclude each other");
  const std::string& path = line.operands().front();
  const bool is_module = path.ends_with(".fer") || looks_like_module(read_file(path));
  if (is_module && line.operands().size() > 1) line.fail("a module is inspected on its own");
  if (line.has("--kernel") && (is_module || line.has("--json") || line.has("--ptx")))
    line.fail("--kernel is for drafts, and so not for a module, --json or --ptx");
  if (!is_module && line.operands().size() == 1 && path.ends_with(".contract")) {
    if (line.has("--json") || line.has("--ptx")) line.fail("a contract has no code; name its input too");
    std::cout << print_contracts(parse_contracts(read_text_file(path), {path}));
    return;
  }
  const Inspected inspected = is_module ? Inspected{read_module(path)} : inspect_sources(line, line.has("--ptx"));
  if (line.has("--json"))
    std::cout << to_json(inspected.module) << '\n';
  else if (line.has("--ptx"))
    print_ptx(inspected.module, line.one("--arch"));
  else if (is_module)
    std::cout << describe_contracts(inspected.module) << '\n' << describe_verdicts(inspected.module);
  else
    std::cout << describe_sources(inspected);
}

} // namespace

Command inspect_command() {
  std::vector<Flag> flags = {
      {"--json", "", "describe the functions for tools"},
      {"--ptx", "", "print the PTX"},
      {"--kernel", "NAME", "draft a contract only for this CUDA C++ kernel, or instance such as 'scale<float>'"},
      {"--no-guard", "", "give an input the verdicts that it would get from a link with this flag"},
      {"--arch", "ARCH", "compile an input for ARCH; print only a module's PTX for ARCH"}};
  std::ranges::copy(source_flags(), std::back_inserter(flags));
  return {"inspect",
          "show the contracts, verdicts or PTX of a module or an input",
          "FILE [CONTRACT...] [--json | --ptx]",
          "For a module, prints its contracts and a table of verdicts, with the reason for each 'trusted'. For any\n"
          "other input, prints a contract to start from, which parses as it is.",
          flags,
          run_inspect,
          measure_source_flag};
}

} // namespace ferrule::cli
