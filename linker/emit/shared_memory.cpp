// The limit on what one block keeps in shared memory.
#include "abi/support/text.hpp"
#include "frontends/ir/space.hpp"
#include "linker/emit/passes.hpp"

namespace ferrule {

void check_shared_memory(Program& program, Module& module) {
  const Architecture architecture = program.context.architecture;
  for (Function& function : module.functions) {
    for (Body& body : function.bodies) {
      // What other producers ask for may be meant for the newer GPUs that also run this code.
      llvm::Function* kernel = body.language == language::tile ? program.ir->getFunction(body.entry) : nullptr;
      if (kernel == nullptr || !body.contract.shared) continue;
      std::uint64_t others = 0;
      for (const llvm::GlobalValue* value : reachable_from({kernel}))
        if (value->getAddressSpace() == static_cast<unsigned>(Space::Shared))
          others += program.ir->getDataLayout().getTypeAllocSize(value->getValueType());
      const Integer own = evaluate(*body.contract.shared).value_or(0);
      if (own + others > architecture.max_shared())
        throw Error(body.location, concat(quote(function.name), " has ", to_string(own),
                                          " bytes of shared memory and its callees ", others, ", but a block on ",
                                          to_string(architecture), " can have ", architecture.max_shared()));
      // A launch chooses by the dynamic part alone. Asking for more makes the smaller GPUs go on to the fallback.
      if (const Integer portable = architecture.portable_shared(); own <= portable && own + others > portable)
        body.contract.shared =
            Expression::constant(std::min<Integer>(portable + 16, architecture.max_shared() - others));
    }
  }
}

} // namespace ferrule
