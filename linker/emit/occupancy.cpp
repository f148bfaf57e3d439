// Registers decide how many blocks run at once, in steps. With 256 threads in a block, 128 registers allow two blocks
// and 129 only one, and a matrix product loses a fifth of its speed there. ptxas takes registers freely if the code is
// a little more parallel, so one kernel falls on either side of such a step by chance.
//
// The contract fixes the block, so the steps are known. A kernel that has few warps resident, and is not far above a
// step, is assembled again with `.minnctapersm` set to one block more. The result is kept unless it spills.
//
// Checks take a few registers, some of them only for a report. So a guarded kernel is tried with more warps resident
// too, and may spill a little.
#include "linker/emit/occupancy.hpp"

#include "abi/support/text.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MathExtras.h>

namespace ferrule {
namespace {

/// Each of a multiprocessor's four schedulers has this many registers. A thread gets a multiple of eight.
constexpr std::uint64_t registers_per_scheduler = 16384;
/// More resident warps than this are enough to hide latency.
constexpr std::uint64_t few_warps = 16;
constexpr std::uint64_t few_warps_with_checks = 31;
constexpr std::uint64_t bytes_that_checks_may_spill = 16;
/// The driver takes this much shared memory for each block.
constexpr std::uint64_t reserved_shared = 1024;

struct Usage {
  std::uint64_t registers = 0;
  std::uint64_t stack = 0;
  std::uint64_t shared = 0;
};

std::map<std::string, Usage> parse_report(llvm::StringRef report) {
  std::map<std::string, Usage> kernels;
  for (const llvm::StringRef part : llvm::drop_begin(llvm::split(report, "Compiling entry function '"))) {
    const auto number_before = [&](llvm::StringRef unit) {
      std::uint64_t number = 0;
      if (part.contains(unit)) part.split(unit).first.rsplit(' ').second.getAsInteger(10, number);
      return number;
    };
    kernels[part.split('\'').first.str()] = {number_before(" registers"), number_before(" bytes stack frame"),
                                             number_before(" bytes smem")};
  }
  return kernels;
}

/// Zero if the kernel is best left as it is.
std::uint64_t blocks_to_ask_for(const Usage& usage, const BlockNeeds& block, Architecture architecture) {
  const std::uint64_t warps = llvm::divideCeil(block.threads, 32);
  const auto blocks_with = [&](std::uint64_t registers) {
    return 4 * (registers_per_scheduler / (32 * llvm::alignTo(std::max<std::uint64_t>(registers, 1), 8))) / warps;
  };
  const std::uint64_t blocks = blocks_with(usage.registers);
  const bool has_room = (blocks + 1) * (usage.shared + block.dynamic_shared + reserved_shared) <=
                        architecture.max_shared() + reserved_shared;
  return blocks * warps <= (block.has_checks ? few_warps_with_checks : few_warps) &&
                 blocks_with(usage.registers * 3 / 4) > blocks && has_room
             ? blocks + 1
             : 0;
}

/// Each `.minnctapersm` goes last among its kernel's directives, in place of any that it has.
std::string with_directives(llvm::StringRef ptx, const std::map<std::string, std::uint64_t>& blocks) {
  std::string text;
  auto wanted = blocks.end();
  for (const llvm::StringRef line : llvm::split(ptx, '\n')) {
    if (line.contains(".entry ")) wanted = blocks.find(line.split(".entry ").second.split('(').first.str());
    if (wanted != blocks.end() && line.starts_with("{"))
      text += concat(".minnctapersm ", std::exchange(wanted, blocks.end())->second, ' ');
    if (wanted == blocks.end() || !line.starts_with(".minnctapersm")) text += line;
    text += '\n';
  }
  return text;
}

} // namespace

bool raise_occupancy(const std::string& ptx, const std::string& report,
                     const std::map<std::string, BlockNeeds>& kernels, Architecture architecture,
                     llvm::function_ref<std::optional<std::string>(const std::string& ptx)> assemble) {
  std::map<std::string, Usage> before = parse_report(report);
  std::map<std::string, std::uint64_t> blocks;
  for (const auto& [entry, block] : kernels)
    if (const std::uint64_t count = blocks_to_ask_for(before[entry], block, architecture)) blocks[entry] = count;
  while (!blocks.empty()) {
    const std::optional<std::string> second = assemble(with_directives(ptx, blocks));
    if (!second) return false;
    std::map<std::string, Usage> after = parse_report(*second);
    const auto spills = [&](const auto& kernel) {
      return after[kernel.first].stack >
             before[kernel.first].stack + (kernels.at(kernel.first).has_checks ? bytes_that_checks_may_spill : 0);
    };
    if (std::erase_if(blocks, spills) == 0) return true;
  }
  return false;
}

} // namespace ferrule
