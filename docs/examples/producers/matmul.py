"""A pipelined matrix product, in TileLang."""

import tilelang
import tilelang.language as T

import ferrule


@ferrule.contract("""
kernel matmul(a: read f16[m, k] align 16, b: read f16[k, n] align 16, c: write f16[m, n] align 16)
  const tile = 64
  requires k % 8 == 0 && n % 8 == 0
""")
@tilelang.jit(out_idx=[-1])
def matmul(tile=128, depth=32):
    m, n, k = T.dynamic("m"), T.dynamic("n"), T.dynamic("k")

    @T.prim_func
    def main(a: T.Tensor((m, k), "float16"), b: T.Tensor((k, n), "float16"), c: T.Tensor((m, n), "float16")):
        with T.Kernel(T.ceildiv(n, tile), T.ceildiv(m, tile), threads=128) as (column, row):
            left = T.alloc_shared((tile, depth), "float16")
            right = T.alloc_shared((depth, tile), "float16")
            total = T.alloc_fragment((tile, tile), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=3):
                T.copy(a[row * tile, step * depth], left)
                T.copy(b[step * depth, column * tile], right)
                T.gemm(left, right, total)
            T.copy(total, c[row * tile, column * tile])

    return main
