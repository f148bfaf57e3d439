"""Holds the lifter and the CPU device to an H100's recorded results. compare_devices.py makes the recording."""

import collections
import re
from pathlib import Path

import pytest

from ptx_forms import recording
from ptx_forms.catalogue import FAMILIES, catalogue
from ptx_forms.form import form as make_form
from ptx_forms.kernels import DECLARATIONS, ENTRY, KERNELS, Batch
from ptx_forms.tolerances import BOUNDS, EXCEPTIONS
from workbench import Workbench

ROOT = Path(__file__).parents[2]
OPCODES = ROOT / "frontends/ir/opcodes.cpp"
MODELS = ROOT / "frontends/ptx/models.cpp"
OF_CLUSTERS = {"barrier.cluster", "mapa", "cluster_ctarank", "cluster_nctarank"}
"""Forms run without clusters. test_simt_sharing.py and test_tile_splits.py have these, on either device."""


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    return catalogue(Workbench(tmp_path_factory.mktemp("catalogue")))


@pytest.fixture(scope="module")
def recorded():
    return recording.load()


def all_forms(families):
    return [form for family in families for form in family.forms]


def table_rows(path, table):
    """The name in each row of a C++ table, and the text of the row's other fields."""
    text = path.read_text()
    for name, value in re.findall(r'(?:#define|std::string_view) (\w+)(?: =)? (".*")', text):
        text = text.replace(name, value)
    body = re.search(rf"auto {table} = std::to_array.*?\n(.*?)^\}}\);", text, re.S | re.M)[1]
    rows = re.findall(r'^ *\{"([^"]+)"(?:, )?(.*)\},$', body, re.M)
    assert len(rows) == body.count('{"') > 0, f"a row in {path} is not on one line"
    return rows


def lacking(rows, forms):
    """Of these rows, the instructions that no form has, and the modifiers that none has on such an instruction."""
    names = [name for name, _ in table_rows(OPCODES, "opcodes")]
    harness = make_form(" ".join((DECLARATIONS + ENTRY).split()), "<-")
    found, modifiers = set(), collections.defaultdict(set)
    for opcode in {opcode for form in [harness, *forms] for opcode in form.opcodes}:
        found.add(max((name for name in names if f"{opcode}.".startswith(f"{name}.")), key=len))
        modifiers[opcode.split(".")[0]].update(opcode.split("."))
    missing = [name for name, _ in rows if name not in found]
    for name, fields in rows:
        claimed = set(" ".join(re.findall('"(.*?)"', fields)).split()) - {"*"}
        missing += [f"{name}.{modifier}" for modifier in sorted(claimed - modifiers[name.split(".")[0]])]
    return missing


def test_each_instruction_and_modifier_that_the_lifter_knows_has_a_form(families):
    rows = [row for row in table_rows(OPCODES, "opcodes") if not row[1].startswith("Unmodelled")]
    rows += table_rows(MODELS, "table")
    assert lacking(rows, all_forms(families)) == []


def cpu_models():
    return [row for path in sorted(ROOT.glob("bindings/cpu/models_*.cpp")) for row in table_rows(path, "models")]


def test_each_instruction_and_modifier_that_the_cpu_device_knows_has_a_form(families):
    assert set(lacking(cpu_models(), all_forms(families))) <= OF_CLUSTERS


def test_a_model_without_a_form_is_noticed(families):
    fewer = [form for form in all_forms(families) if not re.search(r"\.rc16|movmatrix", form.text)]
    assert {"prmt.rc16", "movmatrix"} <= set(lacking(cpu_models(), fewer))


def test_each_special_register_of_the_cpu_device_has_a_form(families):
    read = set(re.findall(r"%(\w+)", " ".join(form.text for form in all_forms(families))))
    for table in ("dimension_registers", "other_registers"):
        assert {name for name, _ in table_rows(ROOT / "bindings/cpu/host_machine.cpp", table)} <= read | OF_CLUSTERS


def test_each_form_is_recorded_and_each_tolerance_has_a_form(families, recorded):
    forms = all_forms(families)
    assert [str(form) for form in forms if str(form) not in recorded] == [], "run compare_devices.py --record on a GPU"
    assert [pattern for pattern in BOUNDS | EXCEPTIONS if not any(re.search(pattern, f.text) for f in forms)] == []


@pytest.mark.parametrize("name", [family.__name__ for family in FAMILIES])
def test_the_cpu_device_computes_what_an_h100_did(bench, families, recorded, name):
    parts = [part for family in families if family.name == name for part in family.in_batches()]
    assert parts
    different = []
    for part in parts:
        batch = Batch(bench, part.forms, part.architecture, recording.ROWS, recording.SEED)
        for kernel in KERNELS:
            for form, results in batch.run(kernel, "cpu").items():
                if not recording.agrees(form, recorded[str(form)], results):
                    different.append(f"{kernel}: {form}")
    assert different == []
