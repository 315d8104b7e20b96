"""Messages between ranks, carried by OneFlow's runtime."""

import os
import pickle
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import flowshim as fs
from flowshim import _prims as prims
from flowshim._backend import flow
from flowshim._core.arrays import to_array
from flowshim._core.tensor import Tensor

_PACKET = 4096  # a message's length and its first bytes travel together
_INLINE = _PACKET - 8

Transfer = tuple[int, int, Any]  # sender, receiver, and on the sender's side the message


def _send_bytes(data: bytes | memoryview, peer: int) -> None:
    prims.send(fs.tensor(np.frombuffer(data, np.uint8), device="cpu"), peer, send_meta=False)


def _receive_bytes(count: int, peer: int) -> bytes:
    return to_array(prims.recv(peer, shape=flow.Size([count]), dtype=flow.uint8, device=flow.device("cpu"))).tobytes()


def out_of_step(rank: int, label: str, other: int, others_label: str) -> str:
    return (
        f"out of step: rank {rank} is in {label}, and rank {other} in {others_label}. All ranks must make the same "
        "calls in the same order."
    )


def timed_out(rank: int, label: str, timeout: float) -> str:
    return f"rank {rank} timed out after {timeout:g} seconds in {label}"


class Link:
    """This process as one of the ranks that OneFlow joined at its import."""

    def __init__(self) -> None:
        self.rank, self.size = max(0, flow.env.get_rank()), flow.env.get_world_size()
        self.process = os.getpid()
        self.peers: set[int] = set()  # with whom a transfer is under way
        self.limit: tuple[float, str] | None = None  # when that has taken too long, and what to say then
        self.has_nccl: bool | None = None  # None until the ranks have agreed
        self.announce: Callable[[str, float | None, list[int] | None], list[list[int]]]  # set by the watch

    def transfer(self, transfers: list[Transfer], label: str = "", timeout: float | None = None) -> list[Any]:
        """What arrived, for each transfer. A send waits for its receiver, so all ranks go in one order."""
        results: list[Any] = [None] * len(transfers)
        self.peers = {rank for transfer in transfers for rank in transfer[:2]} - {self.rank}
        if timeout is not None:
            self.limit = time.monotonic() + timeout, timed_out(self.rank, label, timeout)
        for i in sorted(range(len(transfers)), key=lambda i: transfers[i][:2]):
            sender, receiver, message = transfers[i]
            if sender == self.rank:
                data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
                _send_bytes(len(data).to_bytes(8, "little") + data[:_INLINE].ljust(_INLINE), receiver)
                if len(data) > _INLINE:
                    _send_bytes(memoryview(data)[_INLINE:], receiver)
            else:
                packet = _receive_bytes(_PACKET, sender)
                rest = int.from_bytes(packet[:8], "little") - _INLINE
                results[i] = pickle.loads(packet[8:] + (_receive_bytes(rest, sender) if rest > 0 else b""))
        self.peers, self.limit = set(), None
        return results

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, by a ring on the CPU."""
        return prims.local_all_reduce(tensor.detach().cpu().contiguous()).to(tensor.device)


own_link = Link()
