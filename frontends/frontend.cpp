#include "frontends/frontend.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/binary/frontend.hpp"
#include "frontends/cuda/frontend.hpp"
#include "frontends/llvm/frontend.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/simt/frontend.hpp"
#include "frontends/tile/frontend.hpp"

namespace ferrule {
namespace {

template <auto Read> std::vector<Unit> single(const std::string& path, FrontendContext& context, PythonLog& /*log*/) {
  std::vector<Unit> units;
  units.push_back(Read(path, context));
  return units;
}

constexpr auto frontends = std::to_array<Frontend>({
    {".simt.cpp", single<read_simt>},
    {".tile.cpp", single<read_tile>},
    {".cu", single<read_cuda>, ContractUse::Outline},
    {".cuh", single<read_cuda>, ContractUse::Outline},
    {".ptx", single<read_ptx>},
    {".bc", single<read_bitcode>, ContractUse::Outline, /*forks=*/true},
    {".ll", single<read_bitcode>, ContractUse::Outline},
    {".cubin", single<read_cubin>},
    {".fatbin", single<read_fatbin>},
    {".ltoir", single<read_lto_ir>},
    {".py", read_python, ContractUse::ByName},
});

Unit refuse_ending(const std::string& path, FrontendContext& /*context*/) {
  throw Error(Location{path}, concat("unknown kind of input: the endings are ",
                                     join(frontends, ", ", [](const Frontend& frontend) { return frontend.ending; }),
                                     ", .contract and .tuning"));
}

} // namespace

bool is_contract_file(const std::string& path) { return llvm::StringRef(path).ends_with_insensitive(".contract"); }

ContractFiles read_contract_files(const std::vector<std::string>& inputs) {
  ContractFiles files;
  Diagnostics errors;
  for (const std::string& path : llvm::make_filter_range(inputs, is_contract_file))
    errors.attempt(
        [&] { llvm::append_range(files.contracts, parse_contracts(read_text_file(path), {path}, files.structs)); });
  errors.throw_if_errors();
  return files;
}

const Frontend& find_frontend(const std::string& path) {
  static constexpr Frontend unknown{"", single<refuse_ending>};
  const llvm::StringRef name = is_python_input(path) ? ".py" : llvm::StringRef(path);
  const auto* found =
      llvm::find_if(frontends, [&](const Frontend& frontend) { return name.ends_with_insensitive(frontend.ending); });
  return found != frontends.end() ? *found : unknown;
}

} // namespace ferrule
