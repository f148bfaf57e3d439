#include "bindings/cpu/grid.hpp"

#include "abi/fault.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <csignal>
#include <future>
#include <sched.h>

namespace ferrule::cpu {
namespace {

/// Each fiber's stack is two mappings, and Linux allows a process 65,530.
constexpr std::uint32_t max_fibers = 16384;
constexpr std::uint32_t max_workers = 1024;

constexpr std::array<int, 2> memory_signals = {SIGSEGV, SIGBUS};
std::array<struct sigaction, memory_signals.size()> earlier_actions;

void on_memory_signal(int signal, siginfo_t* details, void* /*context*/) {
  if (Block* block = Block::running()) block->fault_at(details->si_addr);
  // It is not a kernel's. The instruction runs again, and meets whichever handler was there before.
  sigaction(signal, &earlier_actions[signal == memory_signals[0] ? 0 : 1], nullptr);
}

/// Catches bad addresses while a launch runs. The handlers are the process's, so they are borrowed, not kept.
class MemoryFaults {
public:
  MemoryFaults() {
    struct sigaction action{};
    action.sa_sigaction = on_memory_signal;
    // The handler never returns, so the signal must not stay blocked.
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (std::size_t index = 0; index < memory_signals.size(); ++index)
      sigaction(memory_signals[index], &action, &earlier_actions[index]);
  }
  ~MemoryFaults() {
    for (std::size_t index = 0; index < memory_signals.size(); ++index)
      sigaction(memory_signals[index], &earlier_actions[index], nullptr);
  }
  MemoryFaults(const MemoryFaults&) = delete;
  MemoryFaults& operator=(const MemoryFaults&) = delete;
};

/// Gives this thread's signal handlers a stack of their own, since the fault may be that a fiber's is full.
class SignalStack {
public:
  SignalStack() {
    const stack_t stack{.ss_sp = memory_.part(0), .ss_size = size};
    sigaltstack(&stack, nullptr);
  }
  ~SignalStack() {
    const stack_t none{.ss_flags = SS_DISABLE};
    sigaltstack(&none, nullptr);
  }
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;

private:
  static constexpr std::size_t size = 1 << 16;
  Mapping memory_{size};
};

/// Mapping a stack for each fiber takes far longer than a small kernel runs, so the last launch's are kept for the
/// next.
struct Stacks {
  /// Of all workers together.
  static constexpr std::uint64_t max_kept_fibers = 4096;
  static constexpr std::uint64_t max_kept_size = 1 << 20;

  std::uint64_t size = 0;
  std::uint64_t fibers = 0;
  /// Each makes its own when it first needs them.
  std::vector<std::unique_ptr<Mapping>> by_worker;

  bool is_worth_keeping() const { return size <= max_kept_size && fibers * by_worker.size() <= max_kept_fibers; }
};
/// Null while a launch has them, so a forked child never sees them half made.
constinit std::atomic<Stacks*> kept_stacks = nullptr;

std::unique_ptr<Stacks> take_stacks(std::uint64_t size, std::uint64_t fibers, std::uint64_t workers) {
  std::unique_ptr<Stacks> stacks(kept_stacks.exchange(nullptr));
  if (stacks == nullptr || stacks->size != size || stacks->fibers != fibers)
    stacks = std::make_unique<Stacks>(Stacks{size, fibers});
  stacks->by_worker.resize(workers);
  return stacks;
}

} // namespace

unsigned core_count() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void abandon_grid() {
  for (std::size_t index = 0; index < memory_signals.size(); ++index) {
    struct sigaction present{};
    sigaction(memory_signals[index], nullptr, &present);
    if (present.sa_sigaction == on_memory_signal) sigaction(memory_signals[index], &earlier_actions[index], nullptr);
  }
}

void run_grid(const CompiledKernel& kernel, const LaunchShape& shape, void** parameters, std::atomic<bool>& stop,
              std::recursive_mutex& setup) {
  const ClusterLayout cluster(kernel, shape);
  const std::uint64_t blocks = shape.blocks() / cluster.blocks;
  const std::uint64_t most = std::min(kernel.needs_fibers ? max_fibers / cluster.threads() : max_fibers, max_workers);
  if (shape.is_cooperative && blocks > most)
    throw Error(concat("cannot launch ", quote(kernel.name), ": its ", blocks,
                       " blocks must run at once, and the CPU device can run ", most));
  if (shape.is_cooperative && kernel.checker != nullptr)
    throw Error(concat("cannot check ", quote(kernel.name),
                       ": it is cooperative, and a checked launch runs one block at a time"));
  const std::uint64_t cores = kernel.checker != nullptr ? 1 : core_count();
  const auto workers = shape.is_cooperative ? blocks : std::min({cores, blocks, most});
  // Blocks start in order, as on a GPU, so that one may wait for those before it. Those that never wait go in runs.
  const std::uint64_t run_length = kernel.needs_fibers ? 1 : std::clamp<std::uint64_t>(blocks / (64 * workers), 1, 256);
  std::atomic<std::uint64_t> next = 0;
  auto stacks = take_stacks(kernel.stack_size, kernel.needs_fibers ? cluster.threads() : 1, workers);
  const auto work = [&](std::uint64_t worker) {
    const SignalStack signal_stack;
    std::unique_ptr<Mapping>& own = stacks->by_worker[worker];
    if (own == nullptr) own = std::make_unique<Mapping>(stacks->size, stacks->fibers);
    Block block(kernel, shape, parameters, stop, *own);
    for (std::uint64_t first = 0; (first = next.fetch_add(run_length)) < blocks && !stop;) {
      for (std::uint64_t index = first; index < std::min(first + run_length, blocks); ++index) {
        const std::optional<Diagnostic> fault = block.run(index);
        if (fault && !stop.exchange(true)) throw KernelFault(std::vector{*fault});
        if (stop.load(std::memory_order_relaxed)) return;
      }
    }
  };
  const MemoryFaults memory_faults;
  std::vector<std::future<void>> running;
  running.reserve(workers);
  for (std::uint64_t worker = 0; worker < workers; ++worker) {
    // glibc frees a reused stack's thread-local storage here. A child that is forked meanwhile would free it again.
    const std::scoped_lock no_fork(setup);
    running.push_back(std::async(std::launch::async, work, worker));
  }
  for (std::future<void>& worker : running) worker.get();
  if (stacks->is_worth_keeping()) kept_stacks = stacks.release();
  if (stop) throw KernelFault(concat("kernel ", quote(kernel.name), " was interrupted"));
}

} // namespace ferrule::cpu
