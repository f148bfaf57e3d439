#include "frontends/binary/frontend.hpp"

#include "abi/support/files.hpp"
#include "frontends/binary/fatbin.hpp"
#include "frontends/binary/jit_link.hpp"
#include "frontends/binary/stubs.hpp"
#include "frontends/ptx/frontend.hpp"

namespace ferrule {
namespace {

using binary::FatbinEntry;
using binary::JitInput;

/// `others` is what else its file holds.
Unit unit_from_cubin(std::string bytes, const std::string& path, FrontendContext& context,
                     const std::vector<FatbinEntry>& others = {}) {
  // CuPy takes a cubin for a C string, and drops its last byte, which is always zero.
  if (binary::missing_bytes(bytes) == 1) bytes += '\0';
  const binary::Cubin cubin = binary::parse_cubin(bytes, path);
  MachineCode code{std::move(bytes), cubin.architecture, cubin.is_relocatable,
                   cubin.architecture.cubin_runs_on(context.architecture)};
  code.offers[cubin.architecture] = false;
  for (const FatbinEntry& entry : others) code.offers[entry.architecture] |= entry.kind != FatbinEntry::Kind::Cubin;
  Unit unit = binary::stub_for(cubin, std::move(code), path, context.llvm);
  unit.selects_kernels = true;
  return unit;
}

Unit unit_from_text(const std::string& ptx, const std::string& path, FrontendContext& context) {
  Unit unit = unit_from_ptx(ptx.substr(0, ptx.find('\0')), path, context);
  unit.selects_kernels = true;
  return unit;
}

/// nvJitLink compiles for nothing older than `made_for`. Its PTX is then lowered to the target as any other is.
Unit unit_from_lto_ir(const JitInput& input, Architecture made_for, FrontendContext& context) {
  const Architecture target = made_for.number > context.architecture.number ? made_for : context.architecture;
  Unit unit = unit_from_text(binary::ptx_of_lto_ir(context.toolkit, target, input), input.name, context);
  for (auto& [name, symbol] : unit.symbols) {
    symbol.language = language::lto_ir;
    // The line would be one of PTX that nobody has seen.
    if (symbol.location.file == input.name) symbol.location = {input.name};
  }
  return unit;
}

/// The header points to pairs of a tag and a value, which end at a tag of zero.
Architecture architecture_of_lto_ir(const binary::Bytes& file) {
  constexpr std::uint16_t architecture_tag = 1;
  for (std::uint64_t at = file.at<std::uint16_t>(12); file.at<std::uint16_t>(at) != 0; at += 4)
    if (file.at<std::uint16_t>(at) == architecture_tag) return {file.at<std::uint16_t>(at + 2) / 10};
  return baseline_architecture;
}

/// The newest of the best kind that serves the target. Failing that, a cubin, which can at least say what is missing.
const FatbinEntry& choose(const std::vector<FatbinEntry>& entries, Architecture target) {
  return *std::ranges::max_element(entries, {}, [&](const FatbinEntry& entry) {
    const bool is_cubin = entry.kind == FatbinEntry::Kind::Cubin;
    const bool serves = is_cubin ? entry.architecture.cubin_runs_on(target) : entry.architecture.ptx_runs_on(target);
    return std::tuple(serves, is_cubin, entry.kind == FatbinEntry::Kind::Ptx,
                      serves ? entry.architecture : Architecture{-entry.architecture.number});
  });
}

} // namespace

Unit read_cubin(const std::string& path, FrontendContext& context) {
  return unit_from_cubin(read_file(path), path, context);
}

Unit read_fatbin(const std::string& path, FrontendContext& context) {
  const std::string bytes = read_file(path);
  const std::vector<FatbinEntry> entries = binary::parse_fatbin(bytes, path);
  if (entries.empty()) throw Error(Location{path}, "this fatbin holds no cubin, PTX or LTO-IR");
  const FatbinEntry& entry = choose(entries, context.architecture);
  if (entry.kind == FatbinEntry::Kind::Cubin) return unit_from_cubin(entry.unpack(), path, context, entries);
  if (entry.kind == FatbinEntry::Kind::Ptx) return unit_from_text(entry.unpack(), path, context);
  return unit_from_lto_ir({JitInput::Kind::Fatbin, path, bytes}, entry.architecture, context);
}

Unit read_lto_ir(const std::string& path, FrontendContext& context) {
  const std::string bytes = read_file(path);
  if (!bytes.starts_with("\xed\x43\x4e\x7f")) throw Error(Location{path}, "this is not LTO-IR");
  return unit_from_lto_ir({JitInput::Kind::LtoIr, path, bytes}, architecture_of_lto_ir({bytes, path}), context);
}

} // namespace ferrule
