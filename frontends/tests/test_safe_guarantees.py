"""What both safe languages promise about lifetimes, loops and imports. Many kernels share each link."""

import numpy as np
import pytest

from workbench import Workbench

SIMT = "#include <ferrule/simt.hpp>\n"
TILE = "#include <ferrule/tile.hpp>\n"
HELPERS = """
struct Count { int& n; ~Count() { ++n; } };
struct Early { int first; Slice<int> view; Early(Slice<int> given) : first(peek()), view(given) {} int peek() { return view.size(); } };
struct Unset { int a[2]; Unset() {} int bump(int at) { return a[at]++; } };
struct Walk { Slice<int> x; Index at; Walk begin() const { return *this; } int end() const { return 5; } bool operator!=(int last) const { return x[at] != last; } void operator++() { ++at; } Index operator*() const { return at; } };
int first_of(Early early) { return early.first; }
int& find(Span<int> s, int& steps) { for (Index at = 0;; ++at) { Count count{steps}; if (s[at] == 5) return s[at]; } return s[0]; }
extern "C" FERRULE_DEVICE int lookup(Slice<int> table, Index at);
"""
LOOKUP = (
    'extern "C" FERRULE_DEVICE __attribute__((noinline)) int lookup(Slice<int> table, Index at) { return table[at]; }'
)

# Each would see its own last life in the second turn.
LIVES = {
    "temporary": "v += Early(x).first;",
    "argument": "v += first_of(Early(x));",
    "conditional": "v += n > 0 ? Early(x).first : 0;",
    "bound": "const Early& early = Early(x); v += early.first;",
    "discarded": "struct Peek { int a[2]; Peek(int& v, int at) { v += a[at]++; } }; Peek(v, t & 1);",
    "member": "v += Unset().bump(t & 1);",
    "bypassed": "switch (n) { int skipped[2]; default: v += skipped[t & 1]++; }",
    "labelled": "switch (n) { case -1: int skipped[2]; break; default: v += skipped[t & 1]++; }",
}
# None of them finds what it waits for in three ones.
SEARCHES = {
    "destructor": "Array<int, 3> own{}; find(own, v) = 1;",
    "do": "Index k = 0; do { Count count{v}; if (k & 1) continue; } while (x[k++] != 5);",
    "nested": "for (Index k = 0;; ++k) { Count count{v}; if (n > 0) { Count inner{v}; if (x[k] == 5) break; } }",
    "range": "for (Index k : Walk{x, 0}) v += k;",
    "local": "int seen[2] = {}; for (Index k = 0; seen[t & 1] != 5; ++k) seen[t & 1] = x[k];",
    "store": "int seen[2] = {}; while (seen[t & 1] != 5) ++seen[n + 5];",
    "output": "if (auto slot = y.mine()) for (Index k = 0; *slot != 5; ++k) *slot = x[k];",
    "step": "const int step = x[n + 5]; for (int j = 0; j < 2; ++j) for (int k = 0; k < 9; k += step) v += v / 3 + 1;",
    "wrapped": "for (uint64_t k = 0; k < uint64_t(x[n + 5]) - 1; ++k) v += v / 3 + 1;",
    "limit": "for (Index k = n; k != -1; ++k) if (x[k] == 5) { v = k; break; }",
    "part": "for (Index k = 0; k < 9; k += x.subview(k, 2).size()) v += v / 3 + 1;",
    "assertion": "for (Index k = 0;; ++k) { assert(k < x.size()); if (x.contains(k) && x[k] == 5) break; }",
    "jump": "Index k = 0; switch (n) { case 0: do { ++v; case 1: ++k; } while (x[k] != 5); }",
    "shared": "Shared<int, 64> s; *s.mine() = x[t]; sync_block(); for (int k = 0; k < 9; k += s[9]) v += v / 3 + 1; if (v > 5) sync_block();",
    "own": "Shared<int, 64> s; for (Index k = 0; *s.mine() != 5; ++k) *s.mine() = x[k]; sync_block(); v = s[1];",
    "cursor": "struct All { Slice<int> x; auto begin() { return x.begin(); } Index end() { return Index{1} << 62; } }; for (int e : All{x}) { if (e == 5) break; ++v; }",
    "shuffled": "const int step = warp_min(x[t]); for (int k = 0; k < 9; k += step) v += v / 3 + 1;",
    "import": "for (Index k = 0; lookup(x, k) != 5; ++k) ++v;",
}


def kernel(name, statements):
    return f"""FERRULE_KERNEL(block(64)) void k_{name}(Slice<int> x, Disjoint<int> y, int n) {{
      const int t = thread_index(); int v = 0; {statements} if (auto slot = y.mine()) *slot = v; }}\n"""


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    bench = Workbench(tmp_path_factory.mktemp("guarantees"))
    kernels = [kernel(name, f"for (int turn = 0; turn <= n; ++turn) {{ {text} }}") for name, text in LIVES.items()]
    kernels += [kernel(name, text) for name, text in SEARCHES.items()]
    # Through a compiled unit, which must keep the question that a loop has for its callees.
    bench.ferrule(f"compile {bench.write('k.simt.cpp', HELPERS + ''.join(kernels), SIMT)} -o k.ptx")
    bench.link("k.ptx", bench.write("lookup.simt.cpp", LOOKUP, SIMT), "--strict")
    return bench


def launch(name):
    return {"kernel": f"k_{name}", "x": np.ones(3, np.int32), "y": np.ones(2, np.int32), "n": 1}


@pytest.mark.parametrize("name", LIVES)
def test_an_object_starts_as_zeros_in_each_of_its_lives(linked, name):
    assert linked.run(**launch(name)).tolist() == [0, 0]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_failed_check_ends_its_loop(linked, name):
    arguments = launch(name)
    assert (
        "faulted: " in linked.ferrule(linked.command(arguments.pop("kernel"), arguments), status=1, timeout=30).stderr
    )


def test_a_search_that_succeeds_is_not_cut_short(linked):
    x = np.int32([1, 1, 1, 5])
    assert linked.run(**launch("import") | {"x": x}).tolist() == [3, 3]
    assert linked.run(**launch("nested") | {"x": x}).tolist() == [8, 8]


def test_a_failed_check_in_a_mapped_function_ends_the_programs_loop(bench):
    source = """
        FERRULE_KERNEL() void k(Tensor<int, 1> x, Partition<int, 4> y) {
          Index at = 0;
          while (max(map([&](int lane) { return x(at + lane); }, iota<32>())) != 5) at += 32;
          y.store(at);
        }"""
    bench.link(bench.write("k.tile.cpp", source, TILE), "--strict")
    x, y = np.ones(96, np.int32), np.zeros(4, np.int32)
    assert "out of bounds for extent 96" in bench.ferrule(bench.command("k", {"x": x, "y": y}), 1, timeout=30).stderr
    x[70] = 5
    assert bench.run("k", x=x, y=y).tolist() == [64] * 4


def test_ordinary_uses_of_references_and_arrays_pass_the_verifier(bench):
    source = """
        struct Cell { int a = 1; Cell() = default; Cell(const Cell& other) : a(other.a + 1) {} Cell& operator=(const Cell& other) { a = other.a; return *this; } ~Cell() { a = 0; } bool operator==(const Cell&) const = default; };
        struct Row { Cell cells[3]; bool operator==(const Row&) const = default; };
        struct Mixed { Slice<int> in; Span<int> out[2]; int& total; int spare[2]; };
        struct Late { int& total; int seen; Late(int& given) : total(given), seen(peek()) {} int peek() { return total; } };
        struct Greedy { mutable int v; Greedy() = default; explicit Greedy(const Greedy&) = default; Greedy& operator=(const Greedy&) = default; template <class U> Greedy(const U& other) : v(++other.v) {} };
        """
    statements = """
        Row rows[2], copy = rows[n];
        rows[0] = copy;
        Array<int, 2> own{};
        Mixed all{x, {own, own}, v, {}}, other = all;
        (n > 0 ? all : other).total += (rows[0] == copy) + ++other.out[n][n] + all.in[all.spare[n]];
        const int seen = n > 0 ? (Count{v}, Late(v).seen) : 0;
        Shared<Greedy, 1> shared;
        sync_block();
        v += seen + shared[0].v;"""
    bench.link(bench.write("k.simt.cpp", HELPERS + source + kernel("all", statements), SIMT), "--strict")
    assert bench.run(**launch("all"), flags="--checked").tolist() == [7, 7]


@pytest.mark.parametrize("declaration", ["int vprintf(long, long)", "long malloc(long, long)", "int free(long, long)"])
def test_an_import_cannot_bind_to_what_the_driver_provides(bench, declaration):
    name = declaration.split()[1].split("(")[0]
    source = f'namespace mine {{ extern "C" FERRULE_DEVICE {declaration}; }}\n' + kernel(
        "a", f"v = mine::{name}(n, 0);"
    )
    assert f"'{name}'" in bench.refuse(bench.write("k.simt.cpp", source, SIMT))


def test_a_partition_that_is_no_tile_is_written_in_pieces_or_refused(bench):
    whole = """
        FERRULE_KERNEL() void odd(Partition<float, 100> y) { y.store(1); }"""
    assert "a Partition's 100 elements are no tile" in bench.refuse(bench.write("k.tile.cpp", whole, TILE))
    large = whole.replace("100", "512, 256")
    assert "a Partition's 512 x 256 elements are no tile" in bench.refuse(bench.write("k.tile.cpp", large, TILE))
    bench.link(bench.write("k.tile.cpp", whole.replace("(1)", "(full<float, 128>(1), 0)"), TILE), "--strict")
    assert (bench.run("odd", y=np.zeros(250, np.float32), flags="--checked") == 1).all()


def test_a_kernel_cannot_need_more_local_memory_than_a_thread_has(bench):
    source = """
        template <int I> __device__ __noinline__ float part(int n) {
          volatile float a[50000];
          a[n & 0x7fff] = I;
          if constexpr (I > 0) a[1] = part<I - 1>(n);
          return a[n & 0x3fff];
        }
        extern "C" __global__ void fits(float* y, int n) { *y = part<1>(n); }
        extern "C" __global__ void large(float* y, int n) { *y = part<2>(n); }"""
    contract = "".join(f"kernel {name}(y: write f32[1], n: i32)\n  block 1\n  grid 1\n" for name in ("fits", "large"))
    errors = bench.refuse(bench.write("k.cu", source), bench.contract(contract))
    assert "'large' needs 600" in errors
    assert "'fits'" not in errors
