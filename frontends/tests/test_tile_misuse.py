"""Each misuse of tile C++ beside its legal twin. In a case, «wrong|right» marks where the two differ."""

import re

import pytest

CHOICE = re.compile(r"«(.*?)\|(.*?)»", re.S)
PARAMETERS = "Tensor<float, 2> x, Partition<float, 32, 64> y, int n"


def case(name, message, body="", above="", parameters=PARAMETERS):
    source = f"#include <ferrule/tile.hpp>\n{above}\nFERRULE_KERNEL() void k({parameters}) {{\n{body}\n}}\n"
    return pytest.param(source, message, id=name)


T = "auto t = x.load(y);"
ROWS = "pipeline<64>(x.rows_of(y))"
LEAK = f"{T} float last = 0; map([&](float v) {{ return last = v; }}, t); const float seen = «last|max(t)»;"

# fmt: off
SHAPES = [
    case("not-a-power", "k.tile.cpp:4:8: error: a tile's extents are powers of two, with at most 65536 elements in all, but these are 32 x 48", "(void) zeros<float, 32, «48|64»>();"),
    case("too-large", "but these are 512 x 512", "(void) zeros<bool, 512, «512|2»>();"),
    case("operands", "k.tile.cpp:4:31: error: tiles of 32 x 64 and 32 cannot be combined", f"{T} y.store(t + zeros<float, «32|64»>());"),
    case("update", "a tile of 64 cannot be updated with one of 32 x 64", f"{T} auto u = zeros<float, «|32, »64>(); u += t;"),
    case("store", "a tile of 64 x 32 cannot be broadcast to 32 x 64", f"{T} y.store(«transpose|»(t));"),
    case("stored-type", "this tile's elements are not the array's; cast it first", f"{T} y.store(cast<«f16|float»>(t));"),
    case("reshape", "a tile of 32 x 64 cannot be reshaped to 1024", f"{T} reshape<«1024|2048»>(t);"),
    case("axis", "a tile of 32 x 64 has no axis 2", f"{T} sum<«2|-2»>(t);"),
    case("permute", "permute must name each axis of a tile of 32 x 64 once", f"{T} permute<1, «1|0»>(t);"),
    case("slice", "a tile of 32 x 64 has no slice of 16 from 8 on axis 1", f"{T} slice<1, «8|48», 16>(t);"),
    case("concatenate", "but these are 32 x 64 and 16 x 64", f"{T} concatenate<0>(t, zeros<float, «16|32», 64>());"),
    case("item", "item() is for a tile of one element, but this one is 32 x 1", f"{T} «|sum<0>»(sum<1>(t)).item();"),
    case("depth", "a tile of 32 x 64 cannot be multiplied by one of 32 x 64", f"{T} mma(t, «|transpose»(t));"),
    case("sum", "the product of 32 x 64 and 64 x 32 cannot be added to a tile of 32 x 64", f"{T} mma(t, transpose(t), zeros<float, 32, «64|32»>());"),
    case("factor-types", "mma multiplies matrices of one type", f"{T} mma(cast<«f16|float»>(t), transpose(t));"),
    case("sum-type", "mma sums in float", f"{T} mma(t, transpose(t), zeros<«f16|float», 32, 32>());"),
    case("coordinates", "this array takes 2 coordinates, but is given 1", "x.load<64>(n«|, 0»);"),
    case("rank", "a tile of 2 x 2 x 64 does not fit an array of rank 2", "x.load<«2, |»2, 64>(0, 0);"),
    case("whole", "takes its tiles one by one", "y.store(zeros<float, 64>()«|, 0, n»);", parameters="Partition<float, 1, whole> y, int n"),
    case("narrow-step", "those of a tile of 32 x 2 have 8", "for (auto m : pipeline<«2|4»>(x.rows_of(y))) m.load();"),
    case("shared-memory", "this needs 256 KB of shared memory (256 KB for one stage of each pipeline", "for (auto m : pipeline<«256|16»>(x.row_band<256>(0))) (void)m;"),
]
OWNERSHIP = [
    case("write-to-a-tensor", "no member named 'store'", f"{T} «x|y».store(t);"),
    case("read-an-atomic", "no member named 'load'", "«z|x».load(y);", parameters=PARAMETERS + ", AtomicTensor<float, 2> z"),
    case("tensor-as-partition", "no matching constructor", "Partition<float, 32, 64> z{«x|y»}; z.store(1);"),
    case("partition-as-tensor", "no matching constructor", "Tensor<float, 2> z{«y|x»}; z.load(y);"),
    case("other-cut", "no matching constructor", "Partition<float, «64|32», 64> z{y}; z.store(1);"),
    case("through-the-base", "gives unchecked access", "E e(x);", "struct E : «Extents|Tensor»<float, 2> { E(const Tensor<float, 2>& t) : «Extents|Tensor»(t) {} };"),
    case("assign-an-array", "deleted", "auto z = y; «z = y;|» z.store(1);"),
    case("raw-array", "'array' gives unchecked access", "«x.array();|x.rows();»"),
    case("registers", "'held' gives unchecked access", f"{T} «(void)t.held;|»"),
    case("library-detail", "gives unchecked access", "«ferrule::tile::detail::thread();|program_index();»"),
    case("specialisation", "the library's declarations cannot be specialised", "", "«namespace ferrule::tile|namespace mine» { struct Extra {}; }"),
    case("own-grid", "the grid follows from the first Partition", "«FERRULE_GRID(n);|» y.store(1);"),
    case("thread-index", "undeclared identifier 'threadIdx'", "y.store(«threadIdx.x|n»);"),
    case("pointer", "use a Tensor to read, or a Partition to write", parameters="«float* p|Tensor<float, 1> p»"),
    case("tile-parameter", "a tile is spread over the threads", parameters="«Tile<float, 64>|float» t"),
    case("lent-partition", "no function of another file can be given", "f(y);", 'extern "C" FERRULE_DEVICE void f(Partition<float, 32, 64> y)«;| { y.store(1); }»'),
    case("tile-of-borrows", "must return plain data", f"{T} map([&](float v) {{ return «[&]|[v]» {{ return v; }}«|()»; }}, t);"),
]
STAGES = [
    case("own-turns", "'begin' gives unchecked access", f"auto p = {ROWS}; «auto at = p.begin();|for (auto m : p) m.load();»"),
    case("inherited-turns", "gives unchecked access", f"using P = decltype({ROWS}); struct Q : P {{}}; for (auto m : «Q{{{ROWS}}}|{ROWS}») m.load();"),
    case("returned", "lasts for one iteration", f"[&] {{ for (auto m : {ROWS}) return «m|m.load()»; for (;;); }}();"),
    case("returned-in-a-lambda", "lasts for one iteration", f"[&] {{ for (auto m : {ROWS}) return [k = «m|m.load()»] {{ (void)k; }}; for (;;); }}();"),
    case("assigned", "deleted", f"for (auto m : {ROWS}) {{ auto k = m; for (auto l : {ROWS}) «k = l|l.load()»; k.load(); }}"),
    case("staged-before-it-is-made", "may not be bound yet", f"for (auto m : {ROWS}) y.store(Step(m).values);", "using S = Staged<float, 32, 64>; struct Step { «|S m;» Tile<float, 32, 64> values = read(); «S m;|» Step(S given) : m(given) {} Tile<float, 32, 64> read() const { return m.load(); } };"),
    case("staged-at-an-index", "an array of things that hold references", f"for (auto m : {ROWS}) {{ «const decltype(m) both[2] = {{m, m}}; y.store(both[n].load());|y.store((n ? m : m).load());» }}"),
    case("temporary-prefetch", "a Prefetched must be a local variable of its own", "«Staged<float, 32, 64> m = Prefetched(x, y)|const Prefetched m(x, y)»; m.load();"),
    case("inherited-prefetch", "a Prefetched must be a local variable of its own", "«const Staged<float, 32, 64> m = D(x, y)|const P m(x, y)»; m.load();", "using P = Prefetched<float, 2, 32, 64>; struct D : P { using P::P; };"),
    case("own-condition", "would take the place of one of the library's functions", f"for (auto m : {ROWS}) m.load();", "template <class T> bool «operator!=|differs»(T&, decltype(nullptr)) { return true; }"),
    case("chosen-prefetch", "k.tile.cpp:4", "const Prefetched a(x, y); const Prefetched b(x, y); const Prefetched c(x, y); using S = «const Prefetched<float, 2, 32, 64>&|Staged<float, 32, 64>»; S m = n == 0 ? S(a) : n == 1 ? S(b) : S(c); for (int i = 0; i < n; ++i) y.store(m.load());"),
    case("prefetch-outlived", "the result borrows from 'm'", "[&] { const Prefetched m(x, y); return transpose(m)«|.load()»; }();"),
]
THREADS = [
    case("leaked-condition", "only some threads may get to this one", f"{LEAK} if (seen > 0) y.store(t);"),
    case("leaked-count", "only some threads may get to this one", f"{LEAK} for (int i = 0; i < seen; ++i) t += sum<0>(t);"),
    case("leaked-return", "only some threads may get to this one", f"{LEAK} if (seen > 0) return; y.store(t);"),
    case("leaked-break", "only some threads may get to this one", f"{LEAK} for (auto m : {ROWS}) if (seen > m.column()) break;"),
    case("leaked-coordinate", "a coordinate of this one may differ between threads", f"{LEAK} y.store(x.load<64>(int(seen), 0));"),
    case("leaked-end", "may differ between threads", f"{LEAK} for (auto m : {ROWS}.until(int(seen))) m.load();"),
    case("leaked-by-a-branch", "only some threads may get to this one", f"{LEAK} int count = 2; if (seen > 0) count = x(0, 0); if (count > 1) y.store(t);"),
    case("leaked-into-an-array", "only some threads may get to this one", f"{LEAK} int table[4] = {{}}; table[n & 3] = seen; if (table[x.rows() & 3] > 0) y.store(t);"),
    case("leaked-choice-of-matrix", "may differ between threads", f"{LEAK} const Prefetched a(x, y); const Prefetched<float, 2, 32, 64> b(x, n, n); using S = Staged<float, 32, 64>; const S m = seen > 0 ? S(a) : S(b); mma(m, transpose(m));"),
    case("bit-cast", "only some threads may get to this one", "struct S { int v[2]; }; const auto t = iota<512>(); if («__builtin_bit_cast(S, t).v[0]|sum(t)» > 9) y.store(1);"),
    case("inside-map", "only some threads may get to this one", f"{T} y.store(map([&](float v) {{ return «v|n» > 0 ? sum(t) : v; }}, t));"),
]
# fmt: on


@pytest.mark.parametrize(("source", "message"), SHAPES + OWNERSHIP + STAGES + THREADS)
def test_a_misuse_is_refused_and_its_twin_links(bench, source, message):
    wrong, right = CHOICE.sub(r"\1", source), CHOICE.sub(r"\2", source)
    assert wrong != right
    bench.link(bench.write("k.tile.cpp", right), "--strict --arch sm_80")
    errors = bench.refuse(bench.write("k.tile.cpp", wrong), "--arch sm_80")
    assert message in errors
    assert errors.startswith("k.tile.cpp:")


def test_a_shape_error_is_one_line_at_the_users_call(bench):
    source = """
        #include <ferrule/tile.hpp>
        template <int N> auto square(Tensor<f16, 2> x) { return mma(x.load<64, N>(0, 0), x.load<64, 64>(0, 0)); }
        FERRULE_KERNEL() void k(Tensor<f16, 2> x, Partition<float, 64, 64> y) { y.store(square<32>(x)); }
        """
    assert bench.refuse(bench.write("k.tile.cpp", source), "--arch sm_80") == (
        "k.tile.cpp:2:57: error: a tile of 64 x 32 cannot be multiplied by one of 64 x 64\n"
        "  k.tile.cpp:3:81: in instantiation of function template specialization 'square<32>' requested here\n"
    )


def test_a_foreign_function_may_not_steer_tiles_or_wait_for_a_producer(bench):
    cuda = bench.write("f.cu", 'extern "C" __device__ float f(float x) { __syncthreads(); return x + threadIdx.x; }')
    kernel = 'extern "C" FERRULE_DEVICE float f(float);\nFERRULE_KERNEL() void k(Tensor<float, 2> x, Partition<float, 32, 64> y) {{ {} }}'
    steered = bench.write("k.tile.cpp", kernel.format("if (f(0) > 9) y.store(1);"))
    assert "it comes from a foreign function" in bench.refuse(steered, cuda)
    piped = bench.write("k.tile.cpp", kernel.format(f"for (auto m : {ROWS}) y.store(map(f, m.load()));"))
    bench.link(piped, cuda, "--arch sm_80")
    assert "'f' may be reached by only some threads" in bench.refuse(piped, cuda, "--arch sm_90a")


def test_an_unsafe_block_is_trusted_and_an_old_target_is_refused(bench):
    body = f"for (auto m : {ROWS}) y.store(m.load()); FERRULE_UNSAFE {{ __syncthreads(); }}"
    source = bench.write("k.tile.cpp", f"FERRULE_KERNEL() void k({PARAMETERS}) {{ {body} }}")
    bench.link(source, "--arch sm_90a")
    assert bench.verdicts()["k"]["races"] == "trusted"
    assert "block 256" in bench.bodies()["k"]["contract"]
    assert "tile code needs sm_80 or newer" in bench.refuse(source, "--arch sm_75")
    assert "is for files whose names end in .tile.cpp" in bench.refuse(
        bench.write("k.simt.cpp", "#include <ferrule/tile.hpp>")
    )
    assert "is for .simt.cpp files" in bench.refuse(bench.write("k.tile.cpp", "#include <ferrule/simt.hpp>"))


def test_shared_memory_leaves_room_for_a_callee_or_the_link_says_that_there_is_none(bench):
    kernel = 'extern "C" FERRULE_DEVICE float f({});\nFERRULE_KERNEL() void k(Tensor<float, 2> x, Partition<float, 128, 64> y) {{ for (auto m : {}) y.store(m.load() + f({})); }}'
    callee = 'extern "C" FERRULE_DEVICE float f({}) {{ return max(transpose(iota<128, 64>() * {})); }}'
    for declared, given, used in (("Tensor<float, 2> x", "x", "x(0, 0)"), ("float v", "1", "v")):
        inputs = (
            bench.write("k.tile.cpp", kernel.format(declared, ROWS, given)),
            bench.write("f.tile.cpp", callee.format(declared, used)),
        )
        if given == "x":
            bench.link(*inputs, "--strict --arch sm_86,sm_90a")
        else:
            assert "and its callees 34816" in bench.refuse(*inputs, "--arch sm_86")
