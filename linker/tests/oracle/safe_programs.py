"""Seeded safe SIMT and tile programs with hostile indices, sizes, loops and lifetimes, against checked runs.

Whatever links must end on the checked CPU device, in success or in one of its own failed checks. A program may be
refused, but not by the IR verifier: that would be a hole in the AST checker, or else a false error.

Every loop here ends by itself or runs off an array, so a run that takes too long is a failure too. An assertion that
says "always" states a guarantee of the language, and must never fail.
"""

import re
import subprocess
from random import Random

import numpy as np

SIMT_KERNELS = 10
TILE_KERNELS = 3
LAUNCHES = 2
NUMBERS = [0, 1, 2, 3, 5, -1, -7, 31, 64, 1000, 2**31 - 1, -(2**31)]
SIZES = [1, 2, 3, 17, 32, 63, 64, 65, 130]

SIMT_PRELUDE = """#include <ferrule/simt.hpp>
struct Count { int& n; ~Count() { ++n; } };
struct Early { int first; Slice<int> view; Early(Slice<int> given) : first(peek()), view(given) {} int peek() { return view.size(); } };
struct Unset { int a[3]; Unset() {} int bump(Index at) { return a[at]++; } };
struct Mixed { Slice<int> in; Span<int> out; int& total; int spare[4]; };
struct Greedy { mutable int v; Greedy() = default; explicit Greedy(const Greedy&) = default; Greedy& operator=(const Greedy&) = default; template <class U> Greedy(const U& other) : v(other.v++) {} };
struct Wide { char tag; double d; Pack<int, 4> p; };
struct Walk { Slice<int> x; Index at; Walk begin() const { return *this; } int end() const { return 77; } bool operator!=(int last) const { return x[at] != last; } void operator++() { ++at; } Index operator*() const { return at; } };
int& find(Span<int> s, Index from, int& steps) { for (Index at = from;; ++at) { Count count{steps}; if (s[at] == 77) return s[at]; } return s[0]; }
int& choose(bool first, int& a, int& b, int& steps) { Count count{steps}; switch (int(first)) { case 1: return a; default: return b; } }
Slice<int> tail(Slice<int> x, Index from) { return x.subview(from, x.size() - from); }
int read_as_int(const Greedy& g) { return g.v; }
"""
SIMT_HEADING = (
    "FERRULE_KERNEL(block({block})) void {name}(Slice<int> x, View2D<int> m, Disjoint<int, per_thread(4)> y, Atomic<int> z, int n, int w) {{"
    " const int t = thread_index(); const Index i = global_index(); auto run = y.mine(); Span<int> own = run; Array<int, 4> local{{1, 2}}; int v = t, steps = 0, j = 0;"
)
TILE_PRELUDE = """#include <ferrule/tile.hpp>
struct Count { int& n; ~Count() { ++n; } };
struct Early { Index first; Tensor<float, 2> view; Early(Tensor<float, 2> given) : first(peek()), view(given) {} Index peek() { return view.rows(); } };
template <class Matrix> struct Step { Tile<float, Matrix::rows(), Matrix::columns()> values; Matrix m; Step(Matrix given) : values(read()), m(given) {} auto read() const { return m.load(); } };
Index find(Tensor<int, 1> k, Index from, int& steps) { for (Index at = from;; ++at) { Count count{steps}; if (k(at) == 77) return at; } }
"""
TILE_HEADING = (
    "FERRULE_KERNEL() void {name}(Tensor<float, 2> x, Tensor<int, 1> k, Partition<float, {rows}, {columns}> y, AtomicTensor<float, 2> z, int n, int w) {{"
    " auto t = zeros<float, R, C>(); int v = 0, steps = 0, j = 0;"
)

# Each keeps a loop as finite as it was.
MUTATIONS = [
    (r"sync_block\(\);", ["", "sync_warp();"]),
    (r"& 3\b", ["& 7", "% 4", "- 1"]),
    (r"% 64\b", ["% 65", "* 64", "- 64"]),
    (r"if \(run\) ", [""]),
    (r"\bown\b(?! =)", ["Span<int>()", "local.span()", "own.subview(1, n)"]),
    (r"\bx\b(?=[.\[(])", ["decltype(x)()"]),
    (r"\by\.(row|column)\(\)", ["n", "y.row() - w", "(Index{n} << 33)"]),
]


class Generator:
    def __init__(self, random):
        self.random = random

    def pick(self, usual, *hostile):
        return usual if self.random.random() < 0.8 else self.random.choice(hostile)

    def size(self):
        return self.random.choice(SIZES)

    def mutate(self, text):
        places = [(found, texts) for pattern, texts in MUTATIONS for found in re.finditer(pattern, text)]
        if not places or self.random.random() < 0.5:
            return text
        found, texts = self.random.choice(places)
        return text[: found.start()] + self.random.choice(texts) + text[found.end() :]

    def statements(self, depth=0):
        return " ".join(self.statement(depth) for _ in range(self.random.randint(1, 3 - depth)))

    def statement(self, depth):
        if depth == 2 or self.random.random() < 0.7:
            # A misuse is rare, since each costs another link.
            return f"{{ {self.random.choice(self.misuses() if self.random.random() < 0.03 else self.simple())} }}"
        body = self.statements(depth + 1)
        leave = self.random.choice(["", "if (j == n) break;", "if (j == w) continue;", "if (j + 5 == n) return;"])
        return self.random.choice(
            [
                f"for (int j = 0; j < (w & 3); ++j) {{ Count count{{steps}}; {leave} {body} }}",
                f"for (const int pair[] = {{0, 1}}; int j : pair) {{ {leave} {body} }}",
                f"if ({self.condition()}) {{ {body} }}",
                f"switch (n & 3) {{ int skipped[2]; case 0: v += skipped[w & 1]++; break; case 1: {{ {body} }} default: ++v; }}",
                f"[&] {{ {body} }}();",
            ]
        )


class SimtGenerator(Generator):
    def condition(self):
        return self.pick("n > w", "v & 1", "t < 40", "x[0] > 5")

    def index(self, usual="v & 3"):
        hostile = [
            "n",
            "w",
            "v",
            "i",
            "-t",
            "t + j",
            "x[i]",
            "n * w",
            "n / w",
            "1 << n",
            "Index{n} << 32",
            "Index{n} << 62",
        ]
        return "(" + self.pick(usual, *hostile, "x.size()", "x.size() - 1", "uint64_t(w)", "int(1e30f * n)") + ")"

    def simple(self):
        at, inside, start = self.index, lambda: self.index("i % x.size()"), lambda: self.index("0")
        return [
            f"v += x[{inside()}] + m({start()}, {start()}) + m[{start()}][{start()}];",
            f"if (run) own[{start()}] += v;",
            f"v += tail(x, {start()})[{start()}] + m.transposed().subview<1>({start()}, {at('1')})({start()}, 0);",
            f"v += x.load_or_zero<4>({at()})[{at()}]; own.store_inside(Pack<int, 2>{{v, v}}, {at()});",
            f"if (x.size() > 8) v += x.load<4>({at()})[1]; if (own.size() == 4) own.store(Pack<int, 4>{{v}}, {start()});",
            f"z[{at('0')}] += v; z[{at('0')}].fetch_max(v);",
            f"int a[4][4]; a[{at()}][{at()}] = v; for (int& e : a[{at()}]) v += e++;",
            f"Wide a[4]; Wide& e = a[{at()}]; e.p[{at()}] = v; a[{at()}] = e; v += a[{at()}].p[1] + int(e.d);",
            f"const Slice<int> views[4] = {{x, own, local}}; for (int e : views[{at()}]) v ^= e;",
            f"Mixed all{{x, local, v, {{}}}}; all.spare[{at()}] = 1; Mixed copy = all; copy.total += copy.in[{inside()}] + copy.out[{at()}]++;",
            f"choose(v & 1, local[{at()}], own.empty() ? steps : own[{start()}], steps) += 1;",
            f"v += v & 1 ? (Count{{steps}}, local[{at()}]) : 0;",
            f"auto f = [local, &v, x](Index at) {{ v += local[at] + x[0]; }}; f({at()});",
            'for (int k = 0; k < 2; ++k) assert(Early(local).first == 0 && "always");',
            'for (int k = 0; k < 2; ++k) assert(Unset().bump(t % 3) == 0 && "always");',
            'for (int k = 0; k < 2; ++k) switch (n) { int skipped[2]; default: assert(skipped[t & 1]++ == 0 && "always"); }',
            f"Shared<int, 64> s; if (auto e = s.mine()) *e = v; sync_block(); v += s[{at('(t + 1) % 64')}]; sync_block();",
            f"Shared<int, 4, 5> s; sync_block(); s.atomic()({at()}, {at()}) += 1; sync_block(); v += s({at()}, 1); sync_block();",
            f"Shared<Greedy, 4> s; sync_block(); v += read_as_int(s[{at()}]); sync_block();",
            f"v += block_shuffle(v, {at()}) + warp_shuffle(v, {at()}) + block_scan(v);",
            *self.random.sample(self.searches(), 3),
        ]

    def searches(self):
        start = self.index("0")
        return [
            f"if (run) find(own, {start}, steps) += 1;",
            f"Index k = {start}; while (x[k] != 77) {{ Count count{{steps}}; ++k; }} v += k;",
            f"Index k = {start}; do {{ Count count{{steps}}; if (k & 1) continue; }} while (x[k++] != 77);",
            f"int seen[2] = {{}}; for (Index k = {start}; seen[t & 1] != 77; ++k) seen[t & 1] = x[k];",
            f"bool done = false; for (Index k = {start}; !done; ++k) if (k != -3) {{ Count count{{steps}}; if (x[k] == 77) done = true; }}",
            f"for (Index k : Walk{{x, {start}}}) v += k;",
            f"for (Index k = 0; k < 9; k += x[{start}]) ++v;",
            f"for (uint64_t k = 0; k < uint64_t(x[{start}]) - 1; ++k) v += v / 3 + 1;",
            "for (Index k = 0; !block_any(x[k + t] == 77); k += 64) { Count count{steps}; }",
            "for (Index k = 0; warp_max(x[k + t]) != 77; ++k) ++v;",
            "Shared<int, 64> s; if (auto e = s.mine()) *e = x[t]; sync_block(); for (int k = 0; k < 200; k += s[31]) ++v; sync_block();",
            "const int step = block_min(x[t]); for (int k = 0; k < 200; k += step) ++v;",
        ]

    def misuses(self):
        return [
            "Slice<int> s = Array<int, 2>{}; v += s[0];",
            "auto f = [](int a) -> int& { return a; }; f(1) = 2;",
            "int a[2] = {}; (&a[0])[n] = 1;",
            "struct H { int c; int& r; H(int& v) : c(get()), r(v) {} int get() { return r; } }; v += H(v).c;",
            "auto f = [&] { return v; }; decltype(f) fs[1] = {f}; v += fs[n]();",
            "if (t == 3) sync_block();",
            "Shared<int, 64> s; *s.mine() = v; v += s[63 - t];",
            "reinterpret_cast<double&>(v) = 1;",
        ]

    def kernel(self, name):
        heading = SIMT_HEADING.format(name=name, block=self.random.choice(["64", "64", "32", "16, 4", "96"]))
        return f"{heading} {self.mutate(self.statements())} if (run) run[0] += v + steps; }}"

    def arguments(self):
        size = self.size
        return {"x": (size(),), "m": (size(), size()), "y": (size() * 3,), "z": (size(),)}, {}


class TileGenerator(Generator):
    def condition(self):
        return self.pick("n > w", "sum(t) > 0", "k(0) > 5", "program_index() == 1")

    def index(self, usual="0"):
        hostile = [
            "n",
            "w",
            "v",
            "-j",
            "k(n)",
            "n * w",
            "n / w",
            "Index{n} << 32",
            "Index{n} << 62",
            "x.rows() - 1",
            "-3",
        ]
        return "(" + self.pick(usual, *hostile, "x.columns() - 1", "uint64_t(w)", "-(Index{1} << 62) * 2") + ")"

    def simple(self):
        at, row, column = self.index, lambda: self.index("y.row()"), lambda: self.index("y.column()")
        return [
            f"t += x.load<R, C>({row()}, {column()});",
            f"t += x.load_or<C>(1, {row()}, {column()});",
            f"t += x.gather(index_on<0>(t) * {at('1')}, k.load<C>({at()}) - {at()});",
            f"v += k({at()}) + int(x({at()}, {at()}));",
            f"y.store(t, {at()}, {at()}); t += y.load<R, C>({at()}, {at()});",
            "y.store(t); t += y.load();",
            "y.store(n);",
            f"z.add(t, {row()}, {column()}); z.scatter_add(t, index_on<0>(t) - {at()}, {at()});",
            f"t = map([&](float e, int c) {{ float a[4] = {{}}; a[c & 3] = e; return a[{at('1')}] + k({at()}); }}, t, index_on<1>(t));",
            "t += sum<0>(t) + max<1>(t); v += sum(t) > 0;",
            f"const Tensor<float, 2> both[2] = {{x}}; t += both[{at('n & 1')}].load<R, C>({at()}, 0);",
            'for (int turn = 0; turn < 2; ++turn) assert(Early(x).first == 0 && "always");',
            f"v += find(k, {at()}, steps);",
            f"for (Index at = {at()}; max(map([&](int e) {{ return k(at + e); }}, iota<4>())) != 77; ++at) ++v;",
            f"for (auto m : pipeline<C>(x.row_band<R>({row()})).from({at('0')} % 99).until({at('99')})) {{ Count count{{steps}}; if (m.column() == w) break; t += m.load(); }}",
            f"for (auto [a, b] : pipeline<16>(x.row_band<R>({row()}), x.column_band<C>({column()}))) t = mma(cast<tf32>(a), cast<tf32>(b), t);",
            f"const Prefetched<float, 2, R, C> m(x, {row()}, {column()}); t += m.load();",
        ]

    def misuses(self):
        return [
            "for (auto m : pipeline<C>(x.row_band<R>(0))) t += Step(m).values;",
            "for (auto m : pipeline<C>(x.row_band<R>(0))) { const decltype(m) both[2] = {m, m}; t += both[n].load(); }",
            "float last = 0; map([&](float e) { return last = e; }, t); if (last > 0) y.store(t);",
        ]

    def kernel(self, name):
        rows, columns = self.random.choice([1, 4, 16, 32]), self.random.choice([4, 16, 32, 64])
        heading = TILE_HEADING.format(name=name, rows=self.pick(rows, rows, 3), columns=self.pick(columns, columns, 50))
        text = f"{heading} {self.mutate(self.statements(1))} y.store(t + v + steps, 0, 0); }}"
        return re.sub(r"\bC\b", str(columns), re.sub(r"\bR\b", str(rows), text))

    def arguments(self):
        size = self.size
        return {"k": (size(),)}, {"x": (size(), size()), "y": (min(size(), 5), size()), "z": (size(), size())}


def execute(bench, words, what):
    try:
        return subprocess.run(["ferrule", *words], cwd=bench.folder, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise AssertionError(f"`ferrule {' '.join(words)}` did not end:\n{what}") from None


def link_what_links(bench, file, prelude, kernels, architecture):
    """Each kernel has a line of its own, so that an error tells which to leave out. Returns the others."""
    while kernels:
        source = prelude + "\n".join(kernels.values()) + "\n"
        done = execute(
            bench, ["link", bench.write(file, source), "--strict", "--arch", architecture, "-o", "app.fer"], source
        )
        if done.returncode == 0:
            break
        report = f"exit {done.returncode}\n{done.stderr}\n{source}"
        assert done.returncode == 1 and not re.search("verifier|LLVM could not|ptxas|fault in Ferrule", done.stderr), (
            report
        )
        errors = re.findall(r"^\S.*error: .*\n(?:  .*\n)*|^error: .*\n(?:  .*\n)*", done.stderr, re.MULTILINE)
        lines = {int(line) for line in re.findall(rf"{re.escape(file)}:(\d+)", "".join(errors))}
        kept = {
            name: text
            for line, (name, text) in enumerate(kernels.items(), prelude.count("\n") + 1)
            if line not in lines
        }
        assert len(kept) < len(kernels), report
        kernels = kept
    return kernels


def run_checked(bench, name, text, generator):
    random = generator.random
    values = np.random.default_rng(random.getrandbits(32))
    integers, floats = generator.arguments()
    # No element is zero or above 77, so only a failed check can keep a search going.
    arguments = {key: values.integers(1, 78, shape, np.int32) for key, shape in integers.items()}
    arguments |= {key: values.integers(-9, 9, shape).astype(np.float32) for key, shape in floats.items()}
    arguments |= {key: random.choice(NUMBERS[: random.choice([4, 99])]) for key in "nw"}
    what = f"{text}\n{ {key: getattr(value, 'shape', value) for key, value in arguments.items()} }"
    done = execute(bench, [*bench.command(name, arguments, "cpu").split(), "--checked"], what)
    is_own_check = re.fullmatch(rf".*error: kernel '{name}' faulted: (?!.*\"always\").*\n", done.stderr)
    assert done.returncode == 0 or (done.returncode == 1 and is_own_check), (
        f"exit {done.returncode}\n{done.stderr}\n{what}"
    )


def check(bench, generator, file, prelude, count, architecture):
    kernels = {f"k{number}": generator.kernel(f"k{number}") for number in range(count)}
    linked = link_what_links(bench, file, prelude, kernels, architecture)
    for name, text in linked.items():
        for _ in range(LAUNCHES):
            run_checked(bench, name, text, generator)
    return len(linked)


def check_simt(bench, seed):
    """Returns how many kernels it ran."""
    return check(bench, SimtGenerator(Random(seed)), "k.simt.cpp", SIMT_PRELUDE, SIMT_KERNELS, "sm_80")


def check_tile(bench, seed):
    """Returns how many kernels it ran."""
    architecture = "sm_90a" if seed % 4 == 3 else "sm_80"
    return check(bench, TileGenerator(Random(seed)), "k.tile.cpp", TILE_PRELUDE, TILE_KERNELS, architecture)
