"""Starts one process for each rank, as torchrun does: python -m flowshim.distributed.run --nproc-per-node 2 train.py"""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import flowshim as fs
from flowshim._backend.ports import PATIENCE_SECONDS, free_port
from flowshim.distributed._rendezvous import Place, Rendezvous

_GRACE_SECONDS = 5  # for the ranks to end by themselves, and again after SIGTERM
_ALONE_SECONDS = 20  # joined ranks exit together, so one that is gone this long never joined


def _node_counts(text: str) -> tuple[int, int]:
    counts = [int(part) if part.isdigit() else 0 for part in text.split(":")]
    if len(counts) > 2 or not 1 <= counts[0] <= counts[-1]:
        raise argparse.ArgumentTypeError(f"expected a number above 0, or MIN:MAX, but got {text!r}")
    return counts[0], counts[-1]


def _endpoint(text: str) -> tuple[str, int | None]:
    host, _, port = text.partition(":")
    if port and not (port.isdigit() and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"expected HOST or HOST:PORT, but got {text!r}")
    return host, int(port) if port else None


def _timeouts(text: str) -> dict[str, float]:
    """Other settings are for torchrun's own store."""
    given = [item.partition("=") for item in text.replace(";", ",").split(",")]
    return {name.strip(): float(value) for name, _, value in given if name.strip().endswith("timeout")}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)

    def option(name: str, **settings: Any) -> None:
        parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]), **settings)

    option("nproc-per-node", default="1", help="a number, or gpu, cpu or auto")
    option("nnodes", type=_node_counts, default=(1, 1), help="a number, or MIN:MAX")
    option("node-rank", type=int, default=0)
    option("master-addr", default="127.0.0.1", help="the machine of rank 0")
    option("master-port", type=int, help="default: a free one on one machine, and 29500 on several")
    option("standalone", action="store_true", help="one machine and a free port, whatever --rdzv-* say")
    option("rdzv-backend", default="static", help="static, or c10d, under which the machines number themselves")
    option("rdzv-endpoint", type=_endpoint, default=("", None), help="HOST or HOST:PORT")
    option("rdzv-id", default="none", help="the job's name")
    option("rdzv-conf", type=_timeouts, default={}, help="join_timeout=SECONDS,last_call_timeout=SECONDS")
    option("max-restarts", type=int, default=0, help="how often all ranks are started again after a failure")
    for name in ("monitor-interval", "start-method", "role", "local-addr"):
        option(name, help="accepted, without effect")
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


def _meet(options: argparse.Namespace) -> tuple[str, Place]:
    """The address of the first machine, and this one's place."""
    (least, most), (host, port) = options.nnodes, options.rdzv_endpoint
    if options.standalone or (most == 1 and options.rdzv_backend != "static"):
        return "127.0.0.1", Place(0, 1, free_port())
    if options.rdzv_backend == "static":
        port = port or options.master_port or (free_port() if most == 1 else 29500)
        return host or options.master_addr, Place(options.node_rank, most, port)
    timeouts = options.rdzv_conf.get("join_timeout", PATIENCE_SECONDS), options.rdzv_conf.get("last_call_timeout", 30)
    host = host or "localhost"
    return host, Rendezvous(host, port or 29400, options.rdzv_id, least, most, *timeouts).meet()


def _run_once(options: argparse.Namespace, count: int, restarts: int, pass_local_rank: bool) -> int:
    address, place = _meet(options)
    shared = {
        "MASTER_ADDR": address,
        "MASTER_PORT": place.port,
        "WORLD_SIZE": count * place.nodes,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_RANK": place.node,
        "GROUP_WORLD_SIZE": place.nodes,
        "TORCHELASTIC_RUN_ID": options.rdzv_id,
        "TORCHELASTIC_RESTART_COUNT": restarts,
        "TORCHELASTIC_MAX_RESTARTS": options.max_restarts,
        "TORCHELASTIC_USE_AGENT_STORE": False,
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
            own = {**shared, "RANK": place.node * count + local, "LOCAL_RANK": local}
            extra = [f"--local-rank={local}"] if pass_local_rank and not options.use_env else []
            environment = {**os.environ, **{name: str(value) for name, value in own.items()}}
            processes.append(subprocess.Popen([*python, options.target, *extra, *options.arguments], env=environment))
        return _supervise(processes, place.node * count)
    finally:
        _stop(processes)


def main(args: Sequence[str] | None = None, pass_local_rank: bool = False) -> None:
    parser = _parser()
    options = parser.parse_args(args)
    count, (least, most) = _process_count(options.nproc_per_node), options.nnodes
    if count < 1 or not 0 <= options.node_rank < most:
        parser.error("--nproc-per-node must come to at least 1, and --node-rank must be below --nnodes")
    if most > 1 and not options.standalone and options.rdzv_backend != "c10d":
        if options.rdzv_backend != "static" or least < most:
            parser.error("--rdzv-backend must be c10d, or static with one number for --nnodes")
    for restarts in itertools.count():
        try:
            status = _run_once(options, count, restarts, pass_local_rank)
        except TimeoutError as error:
            sys.exit(f"flowshim: {error}")
        if not status or restarts >= options.max_restarts:
            sys.exit(status)
        print(f"flowshim: starting the ranks again ({restarts + 1} of {options.max_restarts})", file=sys.stderr)


if __name__ == "__main__":
    main()
