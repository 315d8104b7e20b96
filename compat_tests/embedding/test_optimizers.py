"""Rows that catch up on missed steps, against PyTorch's dense table."""

import copy
import warnings
from unittest import mock

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.oracle import assert_same, plain, randn

ROWS, WIDTH = 90, 5
BY_ROWS = [
    "SGD(p,0.1)",
    "SGD(p,0.1,weight_decay=0.1)",
    "SGD(p,0.03,0.9,0.3,0.05)",
    "SGD(p,0.03,0.9,nesterov=True,weight_decay=0.05,maximize=True)",
    "Adam(p,0.01)",
    "Adam(p,0.01,(0.5,0.9),1e-3,amsgrad=True)",
    "Adam(p,0.01,(0.0,0.99))",
    "AdamW(p,0.01,weight_decay=0.3)",
    "NAdam(p,weight_decay=0.3,decoupled_weight_decay=True)",
    "RAdam(p,0.01)",
    "RMSprop(p,0.001,momentum=0.8,centered=True)",
    "Adagrad(p,0.1,0.01,initial_accumulator_value=0.1)",
    "Adadelta(p)",
    "Rprop(p)",
]
BY_PASSES = ["Adam(p,0.01,weight_decay=0.1)", "Adagrad(p,0.1,weight_decay=0.1)", "Adamax(p)", "Adam(p,0.01,(0.99,0.9))"]
BY_OPS = ["ASGD(p)", "Adafactor(p)"]


class Run:
    def __init__(self, framework, call, device="cpu", table=None, **options):
        framework.manual_seed(0)
        self.framework, self.device = framework, "cpu" if framework is torch else device
        self.table = framework.nn.Embedding(ROWS, WIDTH, **options).to(self.device) if table is None else table
        self.start(call)

    def start(self, call):
        self.optimizer = eval(call, {**vars(self.framework.optim), "p": self.table.parameters()})

    def train(self, steps, after_step=lambda: None):
        """Some rows come in most steps, some rarely, and the last never."""
        for step in steps:
            ids = np.minimum(np.random.default_rng(step).geometric(0.08, 3), ROWS - 5)
            self.optimizer.zero_grad()
            target = self.framework.tensor(randn(3, WIDTH, seed=step), device=self.device)
            (self.table(self.framework.tensor(ids, device=self.device)) - target).square().mean().backward()
            self.optimizer.step()
            after_step()
        return self

    def state(self):
        state = self.optimizer.state_dict()["state"]
        return plain(self.framework, [self.table.weight, {key: dict(sorted(x.items())) for key, x in state.items()}])


def both(program, call, device="cpu", **options):
    runs = [Run(framework, call, device, **options) for framework in (torch, flowshim)]
    for run in runs:
        program(run)
    assert_same(runs[0].state(), runs[1].state())
    return runs[1]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("call", BY_ROWS)
def test_a_step_writes_only_its_rows_and_gives_dense_results(large, device, call):
    steps = 300 if device == "cpu" else 30
    shard = both(lambda run: run.train(range(steps)), call, device).table.weight._storage.table.shard
    assert shard.writes <= 3 * steps + 2 * ROWS


@pytest.mark.parametrize("call", BY_PASSES)
def test_a_rule_that_cannot_catch_up_takes_a_pass_and_says_so_once(large, streams, device, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        both(lambda run: run.train(range(6)), call, device)
    assert ["each step is a pass" in str(warning.message) for warning in caught] == [True]


@pytest.mark.filterwarnings("ignore:Each step is a pass")
@pytest.mark.parametrize("call", BY_OPS)
def test_other_optimizers_run_on_the_streamed_weight(large, call):
    both(lambda run: run.train(range(6)), call)


@pytest.mark.parametrize("call", ["SGD(p,0.1,0.9,0.1)", "Adagrad(p,0.1)", "SparseAdam(p,0.01)"])
def test_sparse_gradients(large, device, call):
    both(lambda run: run.train(range(40)), call, device, sparse=True)


@pytest.mark.parametrize(("call", "sparse"), [("Adam(p)", True), ("SparseAdam(p)", False), ("SGD(p,1,0,0,1)", True)])
def test_what_pytorch_rejects_is_rejected(large, call, sparse):
    for framework in (torch, flowshim):
        with pytest.raises(RuntimeError, match="(?i)sparse"):
            Run(framework, call, sparse=sparse).train([0])


@pytest.mark.cpu_only
@pytest.mark.parametrize("call", ["AdamW(p,0.01,weight_decay=0.3)", "SGD(p,0.03,0.9,weight_decay=0.05)"])
@pytest.mark.parametrize(
    "schedule", ["OneCycleLR(o,0.03,total_steps=201)", "LambdaLR(o,lambda step: (step // 7) % 2)", "StepLR(o,30,0.1)"]
)
@mock.patch("flowshim.embedding._history.MOST_STEPS", 70)
def test_schedules_and_a_history_that_starts_again(large, call, schedule):
    def program(run):
        run.train(range(200), eval(schedule, {**vars(run.framework.optim.lr_scheduler), "o": run.optimizer}).step)

    both(program, call)


@pytest.mark.cpu_only
@pytest.mark.every_mode
@mock.patch("flowshim.embedding._lines._SMALL_BYTES", 0)
@mock.patch("flowshim.embedding._mapped._MOST_IN_MEMORY", 1000)
def test_a_log_reuses_its_room(tmp_path):
    with flowshim.embedding.large_tables(tmp_path, 40):
        run = both(lambda run: run.train(range(150)), "AdamW(p,0.01)")
    log = run.table.weight._storage.table.shard.store._areas[1]
    assert log._used < log.count < 1.5 * log._used + 9


@pytest.mark.cpu_only
def test_changes_in_mid_run(large):
    def program(run):
        run.train(range(20))
        run.table.weight.data[[1, 88]] = 3.0
        run.optimizer.param_groups[0]["eps"] = 1e-3
        run.train(range(20, 40))
        first, saved = run.optimizer, copy.deepcopy(run.optimizer.state_dict())
        run.optimizer.state[run.table.weight]["exp_avg"][2] = 1.0
        run.train(range(5))
        run.start("SGD(p,0.1)")
        run.train(range(5))
        run.optimizer.param_groups[0].update(momentum=0.9, weight_decay=0.1)
        run.train(range(40, 50))
        run.optimizer = first
        run.train(range(50, 60)).optimizer.load_state_dict(saved)
        run.train(range(60, 70))

    both(program, "AdamW(p,0.01,weight_decay=0.3)")


@pytest.mark.cpu_only
@pytest.mark.parametrize("rows", [3, ROWS])
def test_equal_and_opposite_lookups_cancel_exactly(large, rows):
    """Adam would make a whole step of a rounding error."""
    table, ids = flowshim.nn.Embedding(rows, WIDTH), flowshim.arange(300) % 3
    weights = flowshim.tensor(randn(300, WIDTH))
    ((table(ids) - table(ids)) * weights).sum().backward()
    assert not table.weight.grad.any()


@pytest.mark.cpu_only
def test_a_row_left_for_thousands_of_steps(large):
    both(lambda run: run.train([*range(20), *[20] * 3000]), "Adam(p,1e-4)")


@pytest.mark.parametrize("call", ["Adam(p,0.01)", "SGD(p,0.03,0.9,0.3,0.05)", "Adagrad(p,0.1)"])
def test_a_checkpoint_of_pytorchs_resumes_with_its_state(large, make_table, tmp_path, device, call):
    dense = Run(torch, call).train(range(20))
    torch.save([dense.table.state_dict(), dense.optimizer.state_dict()], tmp_path / "dense.pt")
    want = dense.train(range(20, 30)).table.weight.detach()
    for table in (None, make_table(ROWS, WIDTH)):
        run = Run(flowshim, call, device, table)
        with mock.patch("flowshim.serialization._storages._KEPT_IN_A_FILE", 1000):
            for part, state in zip((run.table, run.optimizer), flowshim.load(tmp_path / "dense.pt")):
                part.load_state_dict(state)
        np.testing.assert_allclose(run.train(range(20, 30)).table.weight.detach().cpu().numpy(), want, atol=1e-5)
