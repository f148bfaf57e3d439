// ptxas assembles a kernel with a stack of any size, and only its launch then fails, with "invalid argument".
#include "linker/emit/local_memory.hpp"

#include "abi/support/text.hpp"
#include "frontends/binary/cubin.hpp"

namespace ferrule {
namespace {

/// On every architecture.
constexpr std::uint64_t max_local_bytes = 512 << 10;

} // namespace

void check_local_memory(const Module& module) {
  Diagnostics errors;
  std::map<std::size_t, std::map<std::string, std::uint64_t>> stacks;
  for (const Function& function : module.functions) {
    if (!function.is_kernel()) continue;
    const Body& body = function.bodies.front();
    const auto [sizes, is_new] = stacks.try_emplace(body.image);
    if (is_new && !module.images[body.image].cubin.empty())
      sizes->second = binary::read_stack_sizes(module.images[body.image].cubin, body.location.file);
    if (const std::uint64_t bytes = sizes->second[body.entry]; bytes > max_local_bytes)
      errors.add({Severity::Error, body.location,
                  concat(quote(function.name), " needs ", bytes,
                         " bytes of local memory for each thread, but a thread has at most ", max_local_bytes,
                         "; make its arrays smaller, or pass them as arguments")});
  }
  errors.throw_if_errors();
}

} // namespace ferrule
