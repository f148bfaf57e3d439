// Mbarriers and bulk copies, for the kernels of pipelines.twins.
#pragma once

using Mbarrier = unsigned long long;

__device__ inline unsigned near(const void* address) { return __cvta_generic_to_shared(address); }

__device__ inline void fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void initialise(Mbarrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(near(barrier)), "r"(arrivals) : "memory");
  fence();
}

__device__ inline void arrive(Mbarrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(near(barrier)) : "memory");
}

__device__ inline void expect(Mbarrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(near(barrier)), "r"(bytes) : "memory");
}

__device__ inline bool try_wait(Mbarrier* barrier, int parity) {
  unsigned done = 0;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(done)
               : "r"(near(barrier)), "r"(parity)
               : "memory");
  return done != 0;
}

__device__ inline void wait(Mbarrier* barrier, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                   near(barrier)),
               "r"(parity)
               : "memory");
}

__device__ inline void load(void* to, const void* from, int bytes, Mbarrier* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(near(to)),
      "l"(from), "r"(bytes), "r"(near(barrier))
      : "memory");
}

__device__ inline void store(void* to, const void* from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(near(from)), "r"(bytes)
               : "memory");
}

__device__ inline void finish_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
