"""The device test matrix: `cpu` against LiteRT, and the lowerings and every backend against `cpu`."""

import re
from pathlib import Path

import pytest

import onert_py
from onert_py.cli import main
from onert_py.ops import REGISTRY
from onert_py.selftest import all_cases, batches, difference, on_backend, run_cases, table
from oracle import litert
from program_evaluator import run_lowered

CASES = all_cases()
CORE, REST = ([case for case in CASES if case.lowered and case.core == core] for core in (True, False))
GROUPS = sorted({case.group for case in CASES})
# Where LiteRT gives no answer to compare with. test_definitions.py and test_recurrent.py check these.
NO_ORACLE = re.compile(
    "Erf|DENSIFY|ATTENTION|LOCAL_RESPONSE_NORMALIZATION|RMS_NORM|INSTANCE_NORM|FusedBatchNormV3|ROPE|Max.*ooling.*|AddV2|All"
    "|StatelessRandomUniform|STABLEHLO_(OR|CONVOLUTION)|BatchMatMulV2|BroadcastTo|MatrixBandPart|Einsum"
    "|.*LSTM|.*RNN|GRU|SVDF"  # LiteRT takes state only as variables, which test_recurrent.py gives it
)
NOT_IN_REFERENCE = re.compile(r"Convolution2DTransposeBias|aeq\.|SEGMENT_SUM|STABLEHLO_(AND|SHIFT_LEFT)")
# LiteRT quantizes the activations of these, where we keep them as they are.
DYNAMIC_RANGE = {"hybrid", "int4"}


def problems(results):
    return "\n".join(f"{r.case}: {r.status}: {r.detail}" for r in results if r.status != "passed")


def any_litert(model, inputs):
    """Some operators are only among LiteRT's default kernels."""
    names = [operation.op.name for operation in model.graphs[0].operations]
    return litert(model, inputs, "BUILTIN" if any(map(NOT_IN_REFERENCE.match, names)) else "BUILTIN_REF")


@pytest.mark.parametrize("group", [group for group in GROUPS if not NO_ORACLE.fullmatch(group)])
def test_cpu_matches_litert(group):
    for case in (case for case in CASES if case.group == group):
        if "BFLOAT16" in case.detail:  # test_formats.py gives LiteRT a tensor of that type
            continue
        model, inputs = case.build()
        outputs = onert_py.Session(model, backends="cpu").run(inputs)
        for got, wanted in zip(outputs, any_litert(model, inputs), strict=True):
            assert not difference(got, wanted, 3e-2 if case.kind in DYNAMIC_RANGE else 1e-4), str(case)


@pytest.mark.parametrize("batch", batches(CORE + REST), ids=lambda batch: batch[0].group)
def test_lowering_matches_cpu(batch):
    assert not (found := problems(run_cases(batch, run_lowered))), found


def test_declared_gaps_are_real():
    gaps = [case for case in CASES if not case.lowered]
    for case in gaps:
        with pytest.raises(onert_py.UnsupportedError):
            run_lowered(*case.build())
            pytest.fail(f"{case} is lowered: declare it so")


@pytest.mark.parametrize(
    "batch",
    [*batches(CORE), *batches(REST)],
    ids=lambda batch: f"{'core' if batch[0].core else 'rest'}-{batch[0].group}",
)
def test_backend_matches_cpu(backend, batch):
    assert not (found := problems(run_cases(batch, on_backend(backend)))), found


def test_every_operator_has_a_case():
    assert {name for name in REGISTRY if not table.is_resolved_ahead(name)} <= set(GROUPS)


def test_every_builtin_that_litert_runs_is_here():
    """LiteRT has no kernel for those that are left."""
    names = vars(pytest.importorskip("ai_edge_litert.schema_py_generated").BuiltinOperator)
    missing = {name for name in names if name not in REGISTRY and not name.startswith(("_", "STABLEHLO"))}
    assert missing == {"CONCAT_EMBEDDINGS", "CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}


def test_the_operator_table_is_current():
    page = (Path(__file__).parents[1] / "docs/operators.md").read_text(encoding="utf-8")
    assert table.tables() in page, "run: python -m onert_py.selftest.table docs/operators.md"


def test_case_names_are_distinct():
    assert len(set(map(str, CASES))) == len(CASES)


def test_a_wrong_result_names_its_case():
    cases = [case for case in CASES if case.group == "NEG"]

    def faulty(model, inputs):
        outputs = on_backend("cpu")(model, inputs)
        outputs[1][0, 5] += 1
        return outputs

    assert [result.status for result in run_cases(cases, faulty)] == ["passed", "failed", "passed"]


def test_selftest_prints_a_grid(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["selftest", "--backends", "jit", "--only", "neg-"])
    assert stop.value.code == 0
    assert re.search(r"NEG +3/3.*3 of 3 cases passed", capsys.readouterr().out, re.DOTALL)


def test_selftest_refuses_a_filter_that_matches_nothing():
    with pytest.raises(SystemExit, match="no case has 'nothing'"):
        main(["selftest", "--only", "nothing"])
