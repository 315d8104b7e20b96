"""One run's end of the comparison: the reference announces each value, and the others compare it and take it over."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .tables import TABLES, as_read
from .values import Gap, dtype_name, measure, overwrite, rms, to_array
from .wire import Broadcast, Event, Inbox, Waiting, frame, write_all


class Link:
    def __init__(self, config: dict[str, Any], waiting: Waiting) -> None:
        self.role: str = config["role"]
        self.leads = self.role == "reference"
        self.aligned: bool = config["aligned"]
        self.same_script: bool = config["same_script"]
        self.has_port: bool = config["original"] != config["port"]
        self.framework: Any = None
        self.describe: Callable[[], dict[str, Any]] = dict
        self.step = 0
        self.is_exact = True  # whether all that has left the framework here had the original's very bits
        self.unpaired: Counter[str] = Counter()  # results that only this run has, by their line
        self.has_tables = False  # a LargeEmbedding draws its rows otherwise than a dense table
        self.is_busy = False  # a finalizer that prints must not speak in the middle of a message
        self._limit, self._results, self._waiting = config["steps"], config["results"], waiting
        self._counts: Counter[tuple] = Counter()
        self._sent: dict[tuple, np.ndarray | None] = {}
        self._forgotten: list[tuple] = []
        if self.leads:
            self._broadcast = Broadcast(config["events"], waiting, buffered=bool(config["variables"]))
        else:
            self._inbox = Inbox(config["events"][0], waiting, keeps=self.role == "port")
            self.passed_over = self._inbox.passed_over

    def tell(self, kind: str, **facts: Any) -> None:
        """To the process that judges."""
        write_all(self._results, frame({"kind": kind, "step": self.step, **facts}))

    def numbered(self, key: tuple) -> tuple:
        """`key` and how often it has come up since the last barrier."""
        self._counts[key] += 1
        return (*key, self._counts[key])

    def exchange(self, key: tuple, facts: dict[str, Any], array: np.ndarray | None = None) -> Event | None:
        """The reference sends; any other run gets what the reference sent under this key, if it sent any."""
        self.is_busy = True
        try:
            if not self.leads:
                return self._inbox.take(key)
            self._broadcast.send(key, facts, array)
            return None
        finally:
            self.is_busy = False

    def compare(
        self, key: tuple, tensor: Any, about: dict[str, Any], facts: dict[str, Any] | None = None, kept: bool = False
    ) -> None:
        """Reports how far `tensor` is from the reference's, and gives it the reference's values.

        `about` describes it to the judge, who also gets both sides' `facts`. A `kept` tensor lives from step to step.
        """
        event = None if self.leads else self.exchange(self.numbered(key), {})
        # A twin has had unchanged values since it took them over.
        if not self.leads and (event is None or (self.role != "port" and event.facts.get("same"))):
            return
        array = None if tensor is None else to_array(tensor, copy=False)
        facts = {**(facts or {}), "dtype": None if tensor is None else dtype_name(tensor)}
        if tensor is not None and array is None:
            if self.leads:
                self.numbered(key)
            return
        if event is None:
            facts.update(self._change(key, array) if kept else {})
            self.exchange(self.numbered(key), facts, None if facts.get("same") else array)
            return
        if array is None and event.array is None:
            return
        want = np.zeros_like(array) if event.array is None else event.array
        want = as_read(TABLES[id(tensor)], want) if id(tensor) in TABLES else want
        got = np.zeros_like(want) if array is None else array
        if id(tensor) in TABLES:
            facts["table_size"] = rms(got)
        gap = self.report(event, want, got, about, facts)
        if gap.largest and self.aligned and tensor is not None and event.array is not None:
            overwrite(self.framework, tensor, want)

    def report(
        self,
        event: Event,
        want: np.ndarray,
        got: np.ndarray,
        about: dict[str, Any],
        facts: dict[str, Any],
        ignore_share: float = 0.0,
    ) -> Gap:
        if want.shape == got.shape or want.size == got.size == 1:
            gap, shapes = measure(want, got.reshape(want.shape), ignore_share), None
        else:
            gap, shapes = Gap(float("inf"), float("inf"), rms(want)), (want.shape, got.shape)
        if self.role == "port":
            values = (float(want.flat[0]), float(got.flat[0])) if want.size == got.size == 1 else None
            details = {"size": want.size, "shapes": shapes, "values": values, "theirs": event.facts, "ours": facts}
            self.tell("value", number=event.number, gap=tuple(gap), **details, **about)
        else:
            self.tell("noise", number=event.number, error=gap.error)
        return gap

    def forget(self, owner: str) -> None:
        """Frees what is kept of a model that is gone."""
        self._forgotten += [key for key in list(self._sent) if key[1] == owner]

    def barrier(self, name: str, where: str | None = None) -> None:
        """All runs must come to the same barriers in the same order."""
        self._counts.clear()
        if self.step == 0:  # by now the script has made its own settings
            self.tell("environment", facts=self.describe())
        if self.leads:
            forgotten, self._forgotten = self._forgotten, []
            for key in forgotten:
                self._sent.pop(key, None)
            self._broadcast.send(("barrier", name), {"where": where, "forget": forgotten})
            return
        event = self._inbox.next_barrier()
        for side, places in (("original", self.passed_over), ("port", self.unpaired)):
            if +places and self.role == "port":
                self.tell("unpaired", side=side, places=dict(+places))
            places.clear()
        if event.key[1] != name:
            self.tell(
                "parted", number=event.number, theirs=event.key[1], ours=name, where=where or event.facts["where"]
            )
            self.stop()
        self.tell("barrier", number=event.number, name=name)

    def end_step(self, where: str | None) -> None:
        self.barrier("step", where)
        self.step += 1
        if self.step == self._limit:
            self.tell("cut short")
            self.stop()

    def stop(self) -> NoReturn:
        """Waits to be ended with its process group: the script must not go on, nor its workers see it die."""
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        self.tell("done")
        if not self.leads:
            self._inbox.close()
        with self._waiting:
            while True:
                time.sleep(60)

    def _change(self, key: tuple, array: np.ndarray | None) -> dict[str, Any]:
        known, last = key in self._sent, self._sent.get(key)
        if array is None or last is None or array.shape != last.shape or array.dtype != last.dtype:
            self._sent[key] = None if array is None else array.copy()
            return {"kept_as": key, "same": known and array is last, "moved": 0.0}
        gap = measure(last, array)
        if gap.largest:
            np.copyto(last, array)
        return {"kept_as": key, "same": not gap.largest, "moved": gap.error}
