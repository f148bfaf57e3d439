#include "bindings/cpu/system_calls.hpp"

#include "abi/support/text.hpp"
#include "bindings/cpu/checker/checker.hpp"

#include <cstdio>
#include <cstring>

namespace ferrule::cpu {
namespace {

using u64 = std::uint64_t;

const char* text_at(u64 address) { return address == 0 ? "(null)" : reinterpret_cast<const char*>(address); }

/// Formats as a GPU does: the arguments lie in one buffer, each aligned to its size.
class Formatter {
public:
  explicit Formatter(u64 arguments) : next_(arguments) {}

  std::string format(std::string_view pattern) {
    std::string text;
    for (std::size_t start = 0; (start = pattern.find('%')) != std::string_view::npos;) {
      const std::size_t end = pattern.find_first_not_of("-+ #0123456789.*hlzjt", start + 1);
      if (end == std::string_view::npos) break;
      text += pattern.substr(0, start);
      text += convert(pattern.substr(start, end - start + 1));
      pattern.remove_prefix(end + 1);
    }
    return text += pattern;
  }

  u64 arguments_used = 0;

private:
  template <class Value> Value take() {
    Value value{};
    next_ = align_up(next_, sizeof(Value)) + sizeof(Value);
    std::memcpy(static_cast<void*>(&value), text_at(next_ - sizeof(Value)), sizeof(Value));
    ++arguments_used;
    return value;
  }

  template <class Value> static std::string print(const std::string& specification, Value value) {
    std::string text(std::max(std::snprintf(nullptr, 0, specification.c_str(), value), 0), '\0');
    static_cast<void>(std::snprintf(text.data(), text.size() + 1, specification.c_str(), value));
    return text;
  }

  std::string convert(std::string_view given) {
    const char kind = given.back();
    const bool is_integer = std::string_view("diouxX").find(kind) != std::string_view::npos;
    const bool is_wide = given.find_first_of("lzjt") != std::string_view::npos;
    std::string specification;
    for (const char letter : given.substr(0, given.size() - 1)) {
      if (letter == '*')
        specification += std::to_string(take<int>());
      else if (std::isalpha(letter) == 0 || (letter == 'h' && is_integer && !is_wide))
        specification += letter;
    }
    if (is_integer && is_wide) return print(specification + "ll" + kind, take<long long>());
    specification += kind;
    if (is_integer || kind == 'c') return print(specification, take<int>());
    if (kind == 's') return print(specification, text_at(take<u64>()));
    if (kind == 'p') return print(specification, take<const void*>());
    if (std::string_view("fFeEgGaA").find(kind) != std::string_view::npos) return print(specification, take<double>());
    return kind == '%' ? "%" : std::string(given);
  }

  u64 next_;
};

u64 print(ThreadState& thread, const Operands& in) {
  if (const Checker* checker = thread.block->checker(); checker != nullptr && checker->is_repeating()) return 0;
  Formatter formatter(in[1]);
  const std::string text = formatter.format(text_at(in[0]));
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout));
  return formatter.arguments_used;
}

u64 fail_assertion(ThreadState& thread, const Operands& in) {
  thread.block->fault([&] {
    return Note{{text_at(in[1]), static_cast<std::uint32_t>(in[2])}, "failed the assertion " + quote(text_at(in[0]))};
  });
}

u64 allocate(ThreadState& thread, const Operands& in) {
  Checker* checker = thread.block->checker();
  return checker != nullptr ? checker->heap().allocate(in[0]) : allocate_on_heap(in[0]);
}

u64 release(ThreadState& thread, const Operands& in) {
  if (Checker* checker = thread.block->checker())
    checker->heap().release(in[0]);
  else
    release_on_heap(in[0]);
  return 0;
}

constexpr auto system_calls = std::to_array<std::pair<const char*, u64 (*)(ThreadState&, const Operands&)>>(
    {{"vprintf", print}, {"__assertfail", fail_assertion}, {"malloc", allocate}, {"free", release}});

} // namespace

void define_system_calls(llvm::Module& module, HostMachine& machine) {
  for (const auto& [name, implementation] : system_calls) {
    llvm::Function* function = module.getFunction(name);
    if (function == nullptr || !function->isDeclaration()) continue;
    llvm::IRBuilder<> ir(llvm::BasicBlock::Create(module.getContext(), "", function));
    const auto arguments =
        llvm::to_vector_of<llvm::Value*>(llvm::make_pointer_range(llvm::drop_begin(function->args())));
    llvm::Value* result = machine.call(ir, implementation, arguments);
    ir.CreateRet(function->getReturnType()->isVoidTy() ? nullptr : ir.CreateTrunc(result, function->getReturnType()));
  }
}

} // namespace ferrule::cpu
