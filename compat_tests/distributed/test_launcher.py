"""torchrun's options. Most ranks here are shell commands, which show their environment and join nothing."""

import re
import textwrap

import pytest

from compat_tests.distributed.ranks import PROGRAMS, assert_all_passed, python
from flowshim.distributed.run import main

SHOW = "echo rank $RANK of $WORLD_SIZE at $MASTER_ADDR:$MASTER_PORT, $TORCHELASTIC_RUN_ID $TORCHELASTIC_RESTART_COUNT"


def launched(*launchers, cwd, command=SHOW):
    """Starts them all at once, each with its own options."""
    program = f"""
        import os, sys
        from flowshim.distributed.run import main
        for options in {launchers!r}:
            if not os.fork():
                main([*options.split(), "--no-python", "sh", "-c", {command!r}])
        sys.exit(max(os.waitstatus_to_exitcode(os.wait()[1]) for _ in {launchers!r}))
    """
    outcome = python("-c", textwrap.dedent(program), cwd=cwd)
    return outcome.status, "\n".join(sorted(outcome.output.splitlines()))


@pytest.mark.parametrize(
    ("launchers", "size", "address"),
    [
        (["--nnodes=1:1 --rdzv-backend=c10d --rdzv-endpoint=localhost:0 --nproc_per_node=2"], 2, r"127.0.0.1:\d+"),
        ([f"--nnodes 2 --node_rank {i} --rdzv_endpoint localhost:2222" for i in (0, 1)], 2, "localhost:2222"),
        (["--nnodes 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1 --nproc-per-node 2"] * 3, 6, r"127.0.0.1:\d+"),
        (["--nnodes 2:4 --rdzv-backend c10d --rdzv-conf last_call_timeout=0.1"] * 2, 2, r"localhost:\d+"),
    ],
)
def test_each_rank_gets_a_number_and_all_the_same_port(launchers, size, address, tmp_path):
    status, output = launched(*(f"{options} --rdzv-id job" for options in launchers), cwd=tmp_path)
    assert re.fullmatch("\n".join(f"rank {i} of {size} at {address}, job 0" for i in range(size)), output), output
    assert (status, len(set(re.findall(r":\d+", output)))) == (0, 1)


def test_machines_of_different_jobs_do_not_meet(tmp_path):
    options = "--nnodes 2 --rdzv-backend c10d --rdzv-conf join_timeout=1 --rdzv-id"
    status, output = launched(f"{options} a", f"{options} b", cwd=tmp_path)
    assert status == 1 and "only 1 of 2 machines came" in output and "rank" not in output


@pytest.mark.parametrize(("restarts", "status"), [(1, 7), (3, 0)])
def test_restarts(restarts, status, tmp_path):
    command = f"{SHOW}; [ $TORCHELASTIC_RESTART_COUNT = 2 ] || exit 7"
    outcome = launched(f"--standalone --max-restarts {restarts}", cwd=tmp_path, command=command)
    assert (outcome[0], outcome[1].count("rank 0 of 1")) == (status, min(restarts, 2) + 1)


@pytest.mark.parametrize(
    "options", ["--nnodes 2:1", "--nnodes 1:2", "--nnodes 2 --rdzv-backend etcd", "--rdzv-endpoint a:b"]
)
def test_bad_options_are_named(options, capsys):
    with pytest.raises(SystemExit):
        main([*options.split(), "train.py"])
    assert options.split()[-2] in capsys.readouterr().err.splitlines()[-1]


def with_busy_port(port, launcher, cwd):
    command = [*launcher, "--master-port=29500", "--nproc-per-node=2", str(PROGRAMS / "failures.py"), "leave", "pass"]
    program = f"""
        import socket, subprocess, sys
        with socket.create_server(("", {port})):
            sys.exit(subprocess.call([sys.executable, "-m", *{command!r}]))
    """
    return python("-c", textwrap.dedent(program), cwd=cwd)


def test_a_busy_port_beside_torchruns_is_passed_over(tmp_path):
    assert_all_passed(with_busy_port(29501, ["torch.distributed.run", "--master-addr=127.0.0.1"], tmp_path), 1)


def test_a_busy_master_port_is_named(tmp_path):
    outcome = with_busy_port(29500, ["flowshim.distributed.run"], tmp_path)
    assert outcome.status == 1 and "rank 0 cannot listen on port 29500" in outcome.output, outcome.output
