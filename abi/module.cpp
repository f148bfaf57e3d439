#include "abi/module.hpp"

#include "abi/contract_terms.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"

#include <boost/crc.hpp>

#include <algorithm>

namespace ferrule {
namespace {

/// As in PNG, the line endings in the magic reveal a transfer in text mode.
constexpr std::string_view magic = "\x89"
                                   "FER\r\n\x1a\n";
constexpr std::size_t header_size = 24;
/// It has none on initialisation.
constexpr std::size_t verdicts_in_format_1 = 6;

std::uint32_t checksum(std::string_view bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

class Writer {
public:
  template <class Number> void number(const Number& value) {
    for (std::size_t byte = 0; byte < sizeof(Number); ++byte)
      bytes += static_cast<char>(static_cast<std::uint64_t>(value) >> (8 * byte));
  }
  void text(std::string_view value) {
    number<std::uint64_t>(value.size());
    bytes += value;
  }
  template <class Item, class Each> void list(const std::vector<Item>& items, Each each) {
    number(static_cast<std::uint32_t>(items.size()));
    std::ranges::for_each(items, each);
  }
  void architecture(Architecture value) { text(to_string(value)); }
  void contract(const Contract& value) { text(to_string(value)); }

  std::string bytes;
};

class Reader {
public:
  Reader(std::string_view bytes, const std::string& name)
      : rest_(bytes), name_(name), allowance_(max_contract_expansion + bytes.size()) {}

  template <class Number> void number(Number& value) {
    std::uint64_t bits = 0;
    int shift = -8;
    for (const unsigned char byte : take(sizeof(Number))) bits |= std::uint64_t{byte} << (shift += 8);
    value = static_cast<Number>(bits);
  }
  void text(std::string& value) {
    std::uint64_t size = 0;
    number(size);
    value = take(size);
  }
  template <class Item, class Each> void list(std::vector<Item>& items, Each each) {
    std::uint32_t count = 0;
    number(count);
    if (count > max_module_records) fail(concat("a list has at most ", max_module_records, " records, not ", count));
    for (; count > 0; --count) each(items.emplace_back());
  }
  void architecture(Architecture& value) {
    std::string name;
    text(name);
    const auto parsed = Architecture::parse(name);
    if (!parsed) fail("it names an unknown architecture");
    value = *parsed;
  }
  void contract(Contract& value) {
    std::string source;
    text(source);
    std::vector<Contract> parsed;
    try {
      parsed = parse_contracts(source, {name_}, allowance_);
    } catch (const Error& error) {
      fail("a contract is refused: " + error.diagnostics().front().headline);
    }
    if (parsed.size() != 1) fail("a function has no single contract");
    value = std::move(parsed.front());
  }

  bool at_end() const { return rest_.empty(); }
  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(Location{name_}, concat("this module is damaged: ", cause));
  }

private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) fail("a record runs past its end");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
  const std::string& name_;
  Allowance allowance_;
};

/// The payload's layout, stated once for both directions.
void transfer(auto& stream, auto& module, std::uint32_t version) {
  const std::size_t verdicts = version == 1 ? verdicts_in_format_1 : property_names.size();
  const auto location = [&](auto& place) {
    stream.text(place.file);
    stream.number(place.line);
    stream.number(place.column);
  };
  stream.list(module.functions, [&](auto& function) {
    stream.text(function.name);
    stream.list(function.bodies, [&](auto& body) {
      stream.architecture(body.architecture);
      stream.contract(body.contract);
      stream.text(body.language);
      location(body.location);
      for (auto& verdict : std::span(body.verdicts.all).first(verdicts)) {
        stream.number(verdict.status);
        stream.text(verdict.reason);
        location(verdict.location);
      }
      stream.number(body.image);
      stream.text(body.entry);
      stream.number(body.uses_dynamic_shared);
      if (version > 1) stream.number(body.overlaps_launches);
    });
  });
  stream.list(module.images, [&](auto& image) {
    stream.architecture(image.architecture);
    stream.text(image.ptx);
    stream.text(image.cubin);
  });
}

void mark_unchecked(Module& module, Property property) {
  for (Function& function : module.functions)
    for (Body& body : function.bodies)
      body.verdicts[property] = Verdict::trusted("the release that linked it did not check this; link it again");
}

void validate(const Module& module, const Reader& reader) {
  if (!reader.at_end()) reader.fail("data follows its last record");
  for (const Function& function : module.functions) {
    if (function.bodies.empty()) reader.fail("a function has no body");
    for (const Body& body : function.bodies) {
      if (function.is_kernel() && !take_same_arguments(body.contract, function.bodies.front().contract))
        reader.fail("the bodies of a kernel differ in their parameters");
      if (function.is_kernel() && body.image >= module.images.size()) reader.fail("a kernel has no code");
      for (const Verdict& verdict : body.verdicts.all)
        if (verdict.status > Status::Trusted) reader.fail("it holds an unknown verdict");
    }
  }
}

} // namespace

std::span<const Expression> Function::limits_of(const Body& body) const {
  if (&body == &bodies.back() || !is_past_limits((&body)[1])) return {};
  const std::span conditions = body.contract.conditions;
  return conditions.subspan(std::min((&body)[1].contract.conditions.size(), conditions.size()));
}

std::vector<const Body*> Module::kernel(std::string_view name) const {
  for (const bool by_entry : {false, true}) {
    std::vector<const Body*> bodies;
    for (const Function& function : functions) {
      for (const Body& body : function.bodies) {
        const Body& named = function.is_past_limits(body) ? (&body)[-1] : body;
        if (function.is_kernel() && (by_entry ? named.entry : function.name) == name) bodies.push_back(&body);
      }
    }
    if (!bodies.empty()) return bodies;
  }
  std::vector<std::string> names;
  for (const Function& function : functions) {
    if (function.name == name) throw Error(quote(name) + " is a device function, and only kernels can be launched");
    if (function.is_kernel()) names.push_back(function.name);
  }
  throw Error(concat("the module has no kernel ", quote(name), spelling_hint(name, names)),
              {{{}, names.empty() ? "it has no kernels" : "its kernels are " + join(names, ", ")}});
}

bool looks_like_module(std::string_view bytes) { return bytes.starts_with(magic.substr(0, 4)); }

std::string encode_module(const Module& module) {
  Writer payload;
  transfer(payload, module, module_format_version);
  Writer file{std::string(magic)};
  file.number(module_format_version);
  file.number(checksum(payload.bytes));
  file.text(payload.bytes);
  return std::move(file.bytes);
}

Module decode_module(std::string_view bytes, const std::string& name) {
  if (!looks_like_module(bytes)) throw Error(Location{name}, "this is not a Ferrule module");
  Reader header(bytes.substr(std::min(magic.size(), bytes.size())), name);
  if (bytes.size() < header_size) header.fail("it is truncated inside its header");
  if (!bytes.starts_with(magic)) header.fail("it was copied as text");
  std::uint32_t version = 0;
  std::uint32_t sum = 0;
  std::uint64_t size = 0;
  header.number(version);
  header.number(sum);
  header.number(size);
  if (version < 1 || version > module_format_version)
    throw Error(Location{name}, concat("this module has format version ", version,
                                       ", and this Ferrule reads versions 1 to ", module_format_version));
  const std::string_view payload = bytes.substr(header_size);
  if (payload.size() != size)
    header.fail(concat(payload.size() < size ? "it is truncated, with " : "it has ", payload.size(),
                       " bytes of contents instead of ", size));
  if (checksum(payload) != sum) header.fail("its checksum does not match");
  Module module;
  Reader reader(payload, name);
  transfer(reader, module, version);
  if (version == 1) mark_unchecked(module, Property::Initialisation);
  validate(module, reader);
  return module;
}

std::string encode_loadable(const Module& module) {
  std::string bytes = encode_module(module);
  try {
    decode_module(bytes, "the module");
  } catch (const Error& error) {
    throw Error("the inputs make a module that could not be loaded", {{{}, error.diagnostics().front().headline}});
  }
  return bytes;
}

Module read_module(const std::filesystem::path& path) {
  return decode_module(read_file(path, max_module_size), path.string());
}

} // namespace ferrule
