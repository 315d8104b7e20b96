"""How printed lines are read, and how a port's statements are paired with the original's."""

import pytest

from compat_tests.migrate.helpers import write
from flowmigrate.verify.probe.printed_numbers import paired, results_in
from flowmigrate.verify.probe.statements import Program


@pytest.mark.parametrize(
    "line, expected",
    [
        ("epoch 3/10 loss 0.25, hits@10: 91%", "epoch=3 epoch=10 loss=0.25 hits@10=91"),
        ("iter 5: loss 1.5e-03, time 20.51ms, mfu -100.00%", "iter=5 loss=1.5e-03"),
        ("2026-01-02 10:11:12,345 INFO took 3 sec, loss nan", "loss=nan"),
        ("Time 0.123 (0.456) Loss 2.0 (2.5)", "loss=2.0 loss=2.5"),
        ("{'train_runtime': 1.2, 'samples_per_second': 8.1, 'train_loss': 0.7}", "train_loss=0.7"),
        ("time per step: 0.3 | memory used 512 | 81.2 samples/s | 1.5 GB | mean rank 12.5", "rank=12.5"),
        ("torch 2.14.1+cu130 on conv2d_3 at 0x7f12 in /tmp/run-17/out.5", ""),
        (" 40%|████      | 4/10 [00:01<00:02, 3.1it/s, loss=0.5]", ""),
        ("\x1b[32macc\x1b[0m -.5", "acc=-.5"),
        ("top1:54.69 Hits@10:54 val/acc=0.5 ms_ssim 0.9", "top1=54.69 hits@10=54 acc=0.5 ms_ssim=0.9"),
        ("mrr 0.7 h@1 0.5 |acc 54.69%| [train.py:19] 1h 2m", "mrr=0.7 h@1=0.5 acc=54.69"),
        ("tensor([1., 2.5], grad_fn=<AddBackward0>)", "tensor=1. tensor=2.5"),
    ],
)
def test_which_numbers_are_results(line, expected):
    assert " ".join(f"{number.label}={number.text}" for number in results_in(line)) == expected


@pytest.mark.parametrize("filler", ["1", "1.", " ", "/a", "[=", "a_"])
def test_a_long_line_does_not_stall_a_pattern(filler):
    assert results_in("loss 2 " + filler * 100_000)[0].text == "2"


@pytest.mark.parametrize(
    "ours, pairs",
    [("loss 1 accuracy 2", {0: 0, 1: 1}), ("acc 2 loss 1", {0: 1, 1: 0}), ("lr 3 acc 2", {1: 1}), ("f1 1 auc 2", {})],
)
def test_how_a_reworded_line_is_paired(ours, pairs):
    assert paired(results_in("loss 1 acc 2"), results_in(ours)) == pairs


def test_statements_keep_their_names_through_a_port(tmp_path):
    original = "import torch\na = x.sum().item()\nb = y.sum().item() / n\nprint(torch.add(a,\n b))\n"
    port = "import oneflow as flow\n\nlog()\na = x.mean().item()\nb = y.mean().item()\nprint(flow.add(a, b))  # same\n"
    write(tmp_path, {"a/main.py": "", "a/lib.py": original, "b/main.py": "", "b/lib.py": port})
    theirs, ours = (Program(str(tmp_path / "a/main.py"), str(tmp_path / "b/main.py"), side) for side in (False, True))
    sites = [ours.site(str(tmp_path / "b/lib.py"), line) for line in (4, 5, 6)]
    assert [site.key for site in sites] == [theirs.site(str(tmp_path / "a/lib.py"), line).key for line in (2, 3, 5)]
    assert [site.rewritten for site in sites] == [False, True, False]
