"""Messages between ranks, carried by OneFlow's runtime."""

import os
import pickle
import socket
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


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _send_bytes(data: bytes | memoryview, peer: int) -> None:
    prims.send(fs.tensor(np.frombuffer(data, np.uint8), device="cpu"), peer, send_meta=False)


def _receive_bytes(count: int, peer: int) -> bytes:
    return to_array(prims.recv(peer, shape=flow.Size([count]), dtype=flow.uint8, device=flow.device("cpu"))).tobytes()


class Link:
    """This process as one of the ranks that OneFlow joined at its import."""

    def __init__(self) -> None:
        self.rank, self.size = max(0, flow.env.get_rank()), flow.env.get_world_size()
        self.process = os.getpid()
        self.peers: set[int] = set()  # with whom a transfer is under way

    def transfer(self, transfers: list[Transfer]) -> list[Any]:
        """What arrived, for each transfer. A send waits for its receiver, so all ranks go in one order."""
        results: list[Any] = [None] * len(transfers)
        self.peers = {rank for transfer in transfers for rank in transfer[:2]} - {self.rank}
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
        self.peers = set()
        return results

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks: a ring on the CPU, and NCCL on GPUs."""
        return prims.local_all_reduce(tensor.detach().contiguous())


own_link = Link()
