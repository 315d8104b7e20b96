"""`flowmigrate doctor --gpu`, on simulated GPUs that are sound or have a broken kernel."""

import pytest

from compat_tests.simulated_cuda import run
from flowmigrate import doctor
from flowmigrate.gpu_doctor import report
from flowmigrate.gpu_doctor.outcomes import Outcome, tell, told_in

COMMAND = "from flowmigrate.cli import main; main()"
ONE_FAMILY = """
    import sys
    from flowmigrate.gpu_doctor import report
    report.FAMILIES = {sys.argv[1]: report.FAMILIES[sys.argv[1]]}
    sys.exit(report.examine_gpu(120))
"""


@pytest.mark.long
def test_every_family_passes_and_the_report_says_that_it_was_simulated():
    done = run(COMMAND, "doctor", "--gpu")
    assert done.returncode == 0 and "No check failed." in done.stdout, done.stdout + done.stderr
    assert done.stdout.startswith("```text") and "says nothing about real hardware" in done.stdout
    for subject in set(report.FAMILIES.values()) - {"timings"}:
        assert f"ok    {subject} " in done.stdout or (subject == "NCCL" and "`unshare -rn` fails" in done.stdout)


@pytest.mark.parametrize(
    "op, family, trial",
    [
        ("batch_matmul", "cublas", "bmm"),
        pytest.param("conv_filter_grad", "cudnn", "the gradient of weight", marks=pytest.mark.long),
        pytest.param("layer_norm", "fused", "LayerNorm", marks=pytest.mark.long),
    ],
)
def test_a_broken_kernel_is_named(op, family, trial):
    done = run(ONE_FAMILY, family, SIMULATED_CUDA_BROKEN_OP=op)
    assert done.returncode == 1 and f"Failed: {report.FAMILIES[family]}." in done.stdout, done.stdout + done.stderr
    assert any(line.startswith("FAIL") and trial in line for line in done.stdout.splitlines())


def test_one_gpu_leaves_nccl_unchecked_and_says_so():
    done = run(ONE_FAMILY, "nccl", SIMULATED_CUDA_DEVICES=1)
    assert done.returncode == 0 and "not checked: it takes two GPUs" in done.stdout


def test_without_a_gpu_nothing_is_claimed(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "ask_child", lambda *_: ["there is no driver", [], "native kernels"])
    assert report.examine_gpu(1) == 1
    assert capsys.readouterr().out.startswith("No GPU was checked: there is no driver.")


def output_of(capfd, *outcomes):
    for outcome in outcomes:
        tell(Outcome(*outcome))
    return capfd.readouterr().out


def test_an_abort_is_laid_to_its_trial_and_the_rest_still_run(monkeypatch, capfd):
    children = {
        "0": (output_of(capfd, (0, "a", "started"), (0, "a", "passed"), (1, "b", "started")), "SIGABRT: check failed"),
        "2": (output_of(capfd, (2, "c", "started"), (2, "c", "passed")), None),
    }
    monkeypatch.setattr(doctor, "run_alone", lambda command, _: children[command[-1]])
    checks = [(check.verdict, check.detail) for check in report.check_family("cublas", 1)]
    assert checks == [("FAIL", "2 of 3 trials passed"), ("FAIL", "b: SIGABRT: check failed")]


def test_a_hang_ends_its_family_and_the_report_says_what_was_not_run(monkeypatch, capfd):
    output = output_of(capfd, (0, "a", "started"))
    monkeypatch.setattr(doctor, "run_alone", lambda *_: (output, "no answer in 1 s"))
    details = [check.detail for check in report.check_family("cublas", 1)]
    assert details == ["0 of 1 trials passed", "a: no answer in 1 s", "no trial after a was run"]


@pytest.mark.parametrize(
    "ends, state", [("passed passed", "passed"), ("passed failed", "failed"), ("passed", "started")]
)
def test_a_trial_passes_only_on_every_rank(capfd, ends, state):
    output = output_of(capfd, *[(0, "a", word) for word in ["started", "started", *ends.split()]])
    assert [outcome.state for outcome in told_in(output)] == [state]
