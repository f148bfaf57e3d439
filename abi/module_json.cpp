#include "abi/module_json.hpp"

#include "abi/support/text.hpp"

#include <bit>
#include <iomanip>

namespace ferrule {
namespace {

/// Each key with its value, already spelled.
using Members = std::vector<std::pair<std::string_view, std::string>>;

/// Of the character that `text` starts with. Zero if that is not UTF-8, as a file's name need not be.
std::size_t utf8_length(std::string_view text) {
  const std::size_t length = std::countl_one(static_cast<unsigned char>(text.front()));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t point = text.front() & (0x7f >> length);
  for (const char trailing : text.substr(1, length - 1)) {
    if ((trailing & 0xc0) != 0x80) return 0;
    point = point << 6 | (trailing & 0x3f);
  }
  constexpr std::array<char32_t, 3> least = {0x80, 0x800, 0x10000};
  return point >= least[length - 2] && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff) ? length : 0;
}

std::string string(std::string_view text) {
  std::string spelled = "\"";
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(std::max<std::size_t>(length, 1))) {
    const auto letter = static_cast<unsigned char>(text.front());
    length = utf8_length(text);
    if (length == 0)
      spelled += "\\ufffd";
    else if (letter == '"' || letter == '\\' || letter == '\n')
      spelled += {'\\', letter == '\n' ? 'n' : text.front()};
    else if (letter < ' ')
      spelled += concat("\\u", std::hex, std::setw(4), std::setfill('0'), int{letter});
    else
      spelled += text.substr(0, length);
  }
  return spelled + '"';
}

std::string object(const Members& members) {
  return concat(
      '{', join(members, ", ", [](const auto& member) { return concat(string(member.first), ": ", member.second); }),
      '}');
}

template <class Items, class Spell> std::string array(const Items& items, Spell spell) {
  return concat('[', join(items, ", ", spell), ']');
}

std::string expression(const Size& size) { return size ? string(to_string(*size)) : "null"; }

std::string location(const Location& place) {
  return place.file.empty()
             ? "null"
             : object({{"file", string(place.file)}, {"line", concat(place.line)}, {"column", concat(place.column)}});
}

std::string parameter(const Parameter& entry) {
  Members members = {{"name", string(entry.name)}, {"type", string(to_string(entry.type))}};
  if (const auto& spec = entry.array)
    members.insert(members.end(), {{"access", spec->access ? string(to_string(*spec->access)) : "null"},
                                   {"extents", array(spec->extents, expression)},
                                   {"strides", spec->strides.empty() ? "null" : array(spec->strides, expression)},
                                   {"align", concat(entry.alignment())},
                                   {"optional", spec->optional ? "true" : "false"},
                                   {"flattens", spec->flattens ? "true" : "false"}});
  return object(members);
}

std::string body(const Body& entry) {
  Members verdicts;
  for (std::size_t property = 0; property < property_names.size(); ++property) {
    const Verdict& verdict = entry.verdicts.all[property];
    verdicts.emplace_back(property_names[property], object({{"verdict", string(to_string(verdict.status))},
                                                            {"reason", string(verdict.reason)},
                                                            {"location", location(verdict.location)}}));
  }
  const Contract& contract = entry.contract;
  Members members = {{"architecture", string(to_string(entry.architecture))},
                     {"language", string(entry.language)},
                     {"location", location(entry.location)},
                     {"contract", string(to_string(contract))},
                     {"parameters", array(contract.parameters, parameter)},
                     {"verdicts", object(verdicts)}};
  if (contract.is_kernel())
    members.insert(members.end(), {{"variant", string(describe_variant(contract))},
                                   {"when", array(contract.conditions, expression)},
                                   {"cluster", array(contract.cluster, expression)},
                                   {"cooperative", contract.is_cooperative ? "true" : "false"},
                                   {"block", array(contract.block, expression)},
                                   {"grid", array(contract.grid, expression)},
                                   {"shared", expression(contract.shared)},
                                   {"recipe", string(to_string(contract.effective_recipe()))},
                                   {"image", concat(entry.image)},
                                   {"entry", string(entry.entry)}});
  else
    members.emplace_back("result", string(to_string(contract.result)));
  return object(members);
}

} // namespace

std::string to_json(const Module& module) {
  const auto function = [](const Function& entry) {
    return object({{"name", string(entry.name)},
                   {"kind", string(entry.is_kernel() ? "kernel" : "device")},
                   {"bodies", array(entry.bodies, body)}});
  };
  const auto image = [](const Image& entry) {
    return object({{"architecture", string(to_string(entry.architecture))},
                   {"ptx_bytes", concat(entry.ptx.size())},
                   {"cubin_bytes", concat(entry.cubin.size())}});
  };
  return object({{"format", concat(module_format_version)},
                 {"functions", array(module.functions, function)},
                 {"images", array(module.images, image)}});
}

} // namespace ferrule
