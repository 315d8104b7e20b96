"""Rank 1 does what the first argument says, while rank 0 does what the second says."""

import os
import signal
import sys
import time
from datetime import timedelta

import flowshim as torch
import flowshim.distributed as dist


def global_op():
    import oneflow

    print(torch.ones(2).to_global(oneflow.placement.all("cpu"), oneflow.sbp.split(0)).sum().item())


def reduce_on_gpu(count, group=None):
    total = torch.ones(count, device=dist.get_rank())
    dist.all_reduce(total, group=group)
    print(total.tolist())


ACTIONS = {
    "raise": lambda: int("the first error"),
    "leave": lambda: None,
    "exit": lambda: sys.exit(3),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "reduce": lambda: dist.all_reduce(torch.ones(2)),
    "pass": lambda: print("rank 0 passed"),
    "on_gpu": lambda: reduce_on_gpu(2),
    "more_on_gpu": lambda: reduce_on_gpu(3),
    "barrier": lambda: dist.barrier(),
    "global": global_op,
    "hurry": lambda: dist.barrier(dist.new_group(timeout=timedelta(seconds=1))),
    "hurry_on_gpu": lambda: reduce_on_gpu(2, dist.new_group(timeout=timedelta(seconds=1))),
    "sleep": lambda: time.sleep(100),
    "work": lambda: (time.sleep(13), print("rank 0 passed")),
}


def main(rank=-1, size=-1):
    dist.init_process_group(None, "tcp://127.0.0.1:12355", timedelta(seconds=60), size, rank)
    if torch.cuda.is_available():
        reduce_on_gpu(1)
    dist.barrier()
    print(f"started at {time.time()}", flush=True)
    ACTIONS[sys.argv[2 - dist.get_rank()]]()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(int(os.environ["RANK"]), 2)
    elif sys.argv[3] == "spawn":
        torch.multiprocessing.spawn(main, (2,), 2)
    elif sys.argv[3] == "fork":
        for rank in range(2):
            torch.multiprocessing.Process(target=main, args=(rank, 2)).start()
    else:  # no launcher stands by to stop the other rank
        shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
        for rank in "01":
            os.spawnve(os.P_NOWAIT, sys.executable, [sys.executable, *sys.argv[:3]], {**shared, "RANK": rank})
