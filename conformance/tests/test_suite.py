"""The suite itself: that it can fail, and what it says."""

import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from workbench import DEVICE


def conform(bench, flags, status=0):
    return bench.ferrule(f"conform --device {DEVICE} --junit out.xml {flags}", status)


def outcomes(bench):
    """Each case's "failure", "skipped" or "passed", and its message."""
    return {
        case.get("name"): (case[0].tag, case[0].text or case[0].get("message")) if len(case) else ("passed", "")
        for case in ElementTree.parse(bench.folder / "out.xml").iter("testcase")
    }


def manifest(bench, text, parent="simt"):
    bench.write("mine.toml", f'format = 1\nname = "mine"\nextends = "{parent}"\n{text}\n')
    return "--frontend mine.toml"


def test_filters_choose_rows_columns_and_cases(bench):
    done = conform(bench, "--caller simt,tile --callee simt --case 'scalar/u8,struct/*/passed' --case many/structs")
    assert done.stdout.splitlines()[:3] == [
        "caller \\ callee   simt",
        "simt             12/12",
        "tile             12/12",
    ]
    assert len(done.stderr.splitlines()) == 2
    assert {"scalar/u8/returned", "struct/nested/passed", "many/structs"} <= set(outcomes(bench))


def test_the_list_runs_nothing(bench):
    lines = conform(bench, "--list --case refusal/size").stdout.splitlines()
    assert lines[0].split()[0] == "simt"
    assert lines[-2:] == ["refusal/size/twin", "refusal/size"]
    assert not (bench.folder / "out.xml").exists()


@pytest.mark.parametrize(
    ("adapter", "cases", "failing", "message"),
    [
        ('[types]\ni8 = "unsigned char"', "scalar/?8", {"scalar/i8/passed"}, "got 255 (0xff), not -1"),
        (
            '[syntax]\nstruct = "struct __attribute__((packed)) $name { $fields };"',
            "struct/pair/passed,struct/padded/passed",
            {"struct/padded/passed"},
            "Padded",
        ),
        ('[syntax]\nlength = "(${name}_size - 1)"', "slice/global/read,pointer/global", {"slice/global/read"}, "wrong"),
        ('[syntax]\nwarp_swap = "return $value;"', "collective", {"collective/warp/swap"}, "of 256 results are wrong"),
        ('[syntax]\nblock_count = "not C++"', "collective", {"collective/block/count"}, "error"),
    ],
    ids=["signedness", "layout", "length", "collective", "syntax"],
)
def test_a_wrong_adapter_fails_its_own_cases_and_no_others(bench, adapter, cases, failing, message):
    done = conform(bench, f"{manifest(bench, adapter, 'bitcode')} --caller simt --callee mine --case '{cases}'", 1)
    failures = {name: text for name, (kind, text) in outcomes(bench).items() if kind == "failure"}
    assert set(failures) == failing
    assert all(message in text for text in failures.values())
    assert "1 FAILED" in done.stdout
    assert ("passed", "") in outcomes(bench).values()


def test_a_refusal_that_does_not_come_is_a_failure(bench):
    flags = manifest(bench, '[syntax]\nin_some_threads = "$body"')
    conform(bench, f"{flags} --caller mine --callee simt --case refusal/divergence", 1)
    assert outcomes(bench)["refusal/divergence/twin"][0] == "passed"
    assert "it was linked, and ran without a fault" in outcomes(bench)["refusal/divergence"][1]


def test_a_refusal_is_no_pass_where_its_twin_fails(bench):
    flags = manifest(bench, '[syntax]\nblock_count = "return block_votes(true);"')
    conform(bench, f"{flags} --caller simt --callee mine --case refusal/divergence", 1)
    assert [kind for kind, _ in outcomes(bench).values()] == ["failure", "failure"]


@pytest.mark.parametrize(
    ("text", "cell", "reason"),
    [
        ('programs = ["no-such-compiler"]', "absent", "not installed: mine needs no-such-compiler on the PATH"),
        ('check = ["sh", "-c", "echo too old; exit 1"]', "absent", "not installed: mine is not installed: too old"),
        ('[types]\nu8 = ""', "-", "not expressible: mine has no u8"),
        ('[callee_lacks]\n"scalar" = "not today"', "-", "not expressible: not today"),
        ('roles = ["caller"]', "-", "not expressible: mine cannot be a callee"),
    ],
)
def test_what_was_not_run_is_no_pass(bench, text, cell, reason):
    done = conform(bench, f"{manifest(bench, text)} --caller simt --callee mine --case scalar/u8", 2)
    assert done.stdout.splitlines()[1].split() == ["simt", cell]
    assert "0 passed" in done.stdout
    assert "none of these cases could be run" in done.stderr
    assert set(outcomes(bench).values()) == {("skipped", reason)}


def test_what_another_machine_built_stands_in_for_a_producer(bench):
    program = bench.folder / "compiler"
    program.symlink_to(shutil.which("cp"))
    text = f'programs = ["{program}"]\nbuild = ["$program", "$source", "$output"]\noutput = ".copy.simt.cpp"'
    flags = f"{manifest(bench, text)} --caller simt --callee mine --keep kept"
    conform(bench, f"{flags} --case scalar/u8")
    assert (bench.folder / "kept/simt.mine/1/app.fer").exists()
    program.unlink()
    assert "2 passed" in conform(bench, f"{flags} --case scalar/u8").stdout
    assert "2 not installed" in conform(bench, f"{flags} --case scalar/i8", 2).stdout


def test_names_and_messages_stay_text_in_the_reports(bench):
    markup = "<script>alert(1)</script> & ]]> é"
    text = f'title = "{markup}\\u0001"\n[syntax]\nwarp_swap = "#error {markup}"\n[lacks]\n"*/count" = "{markup}"'
    conform(bench, f"{manifest(bench, text)} --caller simt --callee mine --case collective --html out.html", 1)
    assert markup in outcomes(bench)["collective/warp/swap"][1]
    assert markup in outcomes(bench)["collective/block/count"][1]

    tags, texts, links = set(), [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for key, value in attributes if key in ("href", "src"))

        def handle_data(self, data):
            texts.append(data)

    Page().feed((bench.folder / "out.html").read_text())
    assert "script" not in tags
    assert sum(markup in each for each in texts) >= 4
    assert links == ["#simt.mine"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name = ", "is not valid TOML"),
        ('name = "x"\nending = ".c"', "must say 'format = 1'"),
        ('format = 1\nname = "x"', "has no 'ending'"),
        ('format = 1\nname = "cuda"\nending = ".c"', "must be a new one"),
        ('format = 1\nname = "../x"\nending = ".c"', "must be a new one"),
        ('format = 1\nname = "x"\nending = "/c"', "must be a file's ending"),
        ('format = 1\nname = "x"\nextends = "d"', "extends 'd', which is none of simt"),
        ('format = 1\nname = "x"\nbiuld = []', "the unknown key 'biuld'"),
        ('format = 1\nname = "x"\nbuild = "cc x"', "must be a list of strings"),
        ('format = 1\nname = "x"\nextends = "cuda"\ntypes = {int = "int"}', "has 'int', which is none of bool"),
        ('format = 1\nname = "x"\nextends = "cuda"\nsyntax = {return = "$valeu"}', "there is no $valeu"),
    ],
)
def test_a_bad_manifest_is_refused(bench, text, message):
    flags = f"--frontend {bench.write('x.toml', text)} --caller simt --callee x --case scalar/u8"
    assert message in conform(bench, flags, 2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_may_be_saved_as_windows_saves_it(bench, encoding):
    (bench.folder / "x.toml").write_bytes('format = 1\r\nname = "x"\r\nextends = "simt"\r\n'.encode(encoding))
    assert "2 passed" in conform(bench, "--frontend x.toml --caller x --callee x --case scalar/u8").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--caller fortran", "there is no frontend 'fortran'"),
        ("--case scalars", "no case matches 'scalars'"),
        ("--device cuda:99", "there is no device 'cuda:99'"),
        ("--jobs 0", "--jobs takes a number"),
        ("--html no/such/folder.html", "cannot write 'no/such/folder.html'"),
        ("--frontend none.toml", "cannot read 'none.toml'"),
        ("all", "takes no operands"),
    ],
)
def test_a_bad_command_line_is_refused_before_anything_runs(bench, flags, message):
    done = bench.ferrule(f"conform {flags}", 2)
    assert message in done.stderr
    assert "[1/" not in done.stderr


ONE_CASE = "--caller simt --callee simt --case scalar/u8/passed"


@pytest.mark.parametrize("unwritable", ["/dev/full", "dangling.html"])
def test_both_reports_are_written_or_neither(bench, unwritable):
    (bench.folder / "dangling.html").symlink_to("nowhere/out.html")
    bench.write("out.xml", "earlier")
    assert f"error: cannot write '{unwritable}': " in conform(bench, f"{ONE_CASE} --html {unwritable}", 2).stderr
    assert (bench.folder / "out.xml").read_text() == "earlier"
    assert not list(bench.folder.glob(".ferrule-*"))


def test_a_report_can_go_down_a_pipe(bench):
    assert "</html>" in conform(bench, f"{ONE_CASE} --html /dev/stdout").stdout
