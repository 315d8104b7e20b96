"""Starts one process for each rank, as torchrun does: python -m flowshim.distributed.run --nproc-per-node 2 train.py"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import flowshim as fs
from flowshim.distributed._link import free_port

_GRACE_SECONDS = 5  # for the ranks to end by themselves, and again after SIGTERM
_ALONE_SECONDS = 20  # joined ranks exit together, so one that is gone this long never joined


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)

    def option(name: str, **settings: Any) -> None:
        parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]), **settings)

    option("nproc-per-node", default="1", help="a number, or gpu, cpu or auto")
    option("nnodes", type=int, default=1)
    option("node-rank", type=int, default=0)
    option("master-addr", default="127.0.0.1", help="the machine of rank 0")
    option("master-port", type=int, help="default: a free one on one machine, and 29500 on several")
    option("standalone", action="store_true", help="accepted, since it is the default")
    option("use-env", action="store_true", help="torch.distributed.launch only: pass no --local-rank")
    option("no-python", action="store_true", help="the target is a program of its own")
    parser.add_argument("-m", "--module", action="store_true", help="the target is a module")
    parser.add_argument("target")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def _process_count(asked: str) -> int:
    gpus, cpus = fs.cuda.device_count(), len(os.sched_getaffinity(0))
    return int(asked) if asked.isdigit() else {"gpu": gpus, "cpu": cpus, "auto": gpus or cpus}.get(asked, 0)


def _stop(processes: list[subprocess.Popen]) -> None:
    for action in (subprocess.Popen.terminate, subprocess.Popen.kill):
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in processes:
            action(process)


def _supervise(processes: list[subprocess.Popen], first_rank: int) -> int:
    left_at = None
    while None in (codes := [process.poll() for process in processes]) or any(codes):
        failures = [(code, rank) for rank, code in enumerate(codes, first_rank) if code]
        if failures:
            code, rank = min(failures, key=lambda failure: failure[0] in (1, -signal.SIGABRT))  # those may be effects
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            print(f"flowshim: rank {rank} {how}, so all ranks are stopped", file=sys.stderr)
            return 128 - code if code < 0 else code
        if 0 in codes:
            left_at = left_at or time.monotonic()
            if time.monotonic() - left_at > _ALONE_SECONDS:
                print(
                    f"flowshim: rank {first_rank + codes.index(0)} exited before it joined the others", file=sys.stderr
                )
                return 1
        time.sleep(0.05)
    return 0


def main(args: Sequence[str] | None = None, pass_local_rank: bool = False) -> None:
    parser = _parser()
    options = parser.parse_args(args)
    count = _process_count(options.nproc_per_node)
    if count < 1 or not 0 <= options.node_rank < options.nnodes:
        parser.error("--nproc-per-node must come to at least 1, and --node-rank must be below --nnodes")
    shared = {
        "MASTER_ADDR": options.master_addr,
        "MASTER_PORT": options.master_port or (free_port() if options.nnodes == 1 else 29500),
        "WORLD_SIZE": count * options.nnodes,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_RANK": options.node_rank,
        **({"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", 1)} if count > 1 else {}),
    }
    python = [] if options.no_python else [sys.executable, "-u", *["-m"] * options.module]
    processes: list[subprocess.Popen] = []

    def pass_on(number: int, frame: Any) -> None:
        for process in processes:
            process.send_signal(number)
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    try:
        for local in range(count):
            own = {**shared, "RANK": options.node_rank * count + local, "LOCAL_RANK": local}
            extra = [f"--local-rank={local}"] if pass_local_rank and not options.use_env else []
            environment = {**os.environ, **{name: str(value) for name, value in own.items()}}
            processes.append(subprocess.Popen([*python, options.target, *extra, *options.arguments], env=environment))
        sys.exit(_supervise(processes, options.node_rank * count))
    finally:
        _stop(processes)


if __name__ == "__main__":
    main()
