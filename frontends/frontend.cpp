#include "frontends/frontend.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/binary/frontend.hpp"
#include "frontends/cuda/frontend.hpp"
#include "frontends/llvm/frontend.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/python/frontend.hpp"
#include "frontends/simt/frontend.hpp"
#include "frontends/tile/frontend.hpp"

namespace ferrule {
namespace {

struct Frontend {
  std::string_view ending;
  std::vector<Unit> (*read)(const std::string& path, FrontendContext& context);
};

template <auto Read> std::vector<Unit> single(const std::string& path, FrontendContext& context) {
  std::vector<Unit> units;
  units.push_back(Read(path, context));
  return units;
}

constexpr auto frontends = std::to_array<Frontend>({
    {".simt.cpp", single<read_simt>},
    {".tile.cpp", single<read_tile>},
    {".cu", single<read_cuda>},
    {".cuh", single<read_cuda>},
    {".ptx", single<read_ptx>},
    {".bc", single<read_bitcode>},
    {".ll", single<read_bitcode>},
    {".cubin", single<read_cubin>},
    {".fatbin", single<read_fatbin>},
    {".ltoir", single<read_lto_ir>},
    {".py", [](const std::string& path, FrontendContext& context) { return read_python(path, context).units; }},
});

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

std::vector<Unit> read_input(const std::string& path, FrontendContext& context) {
  context.structs = context.contract_files.structs;
  if (path.starts_with(python_module_prefix)) return read_python(path, context).units;
  for (const Frontend& frontend : frontends)
    if (llvm::StringRef(path).ends_with_insensitive(frontend.ending)) return frontend.read(path, context);
  throw Error(Location{path}, concat("unknown kind of input: the endings are ",
                                     join(frontends, ", ", [](const Frontend& frontend) { return frontend.ending; }),
                                     " and .contract"));
}

} // namespace ferrule
