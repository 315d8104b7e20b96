"""What a profile holds: timed events, their sums by name, and the table and trace that show them. Times are in µs."""

import gzip
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from .._core.errors import refuse


class _Unmeasured:
    """Programs sort by these too."""

    device_time_total = self_device_time_total = device_time = cuda_time_total = self_cuda_time_total = cuda_time = 0.0
    cpu_memory_usage = self_cpu_memory_usage = device_memory_usage = self_device_memory_usage = 0
    cuda_memory_usage = self_cuda_memory_usage = flops = 0


@dataclass
class Interval:
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


@dataclass(eq=False)
class FunctionEvent(_Unmeasured):
    id: int
    name: str
    thread: int
    time_range: Interval
    input_shapes: list[list[int]]
    is_user_annotation: bool
    cpu_parent: "FunctionEvent | None" = field(default=None, repr=False)
    cpu_children: list["FunctionEvent"] = field(default_factory=list, repr=False)
    count = 1

    @property
    def key(self) -> str:
        return self.name

    @property
    def cpu_time_total(self) -> float:
        return self.time_range.elapsed_us()

    cpu_time = cpu_time_total

    @property
    def self_cpu_time_total(self) -> float:
        return self.cpu_time_total - sum(child.cpu_time_total for child in self.cpu_children)


@dataclass
class FunctionEventAvg(_Unmeasured):
    key: str = ""
    input_shapes: list[list[int]] | str = ""
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    cpu_parent = None

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    def add(self, other: "FunctionEvent | FunctionEventAvg") -> "FunctionEventAvg":
        self.count += other.count
        self.cpu_time_total += other.cpu_time_total
        self.self_cpu_time_total += other.self_cpu_time_total
        return self

    __iadd__ = add


_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0}


def _duration(time: float, unit: str | None) -> str:
    unit = unit or next((name for name, size in _UNITS.items() if time >= size), "us")
    return f"{time / _UNITS[unit]:.3f}{unit}"


def _cut(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: width - 3] + "..."


class EventList(list[FunctionEvent | FunctionEventAvg]):
    def __init__(self, events: Iterable[FunctionEvent | FunctionEventAvg] = (), **_: object) -> None:
        super().__init__(events)

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> "EventList":
        sums: dict[tuple[str, str], FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shapes else ""
            sums.setdefault((event.key, str(shapes)), FunctionEventAvg(event.key, shapes)).add(event)
        return EventList(sums.values())

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        if not self:
            return ""
        events = [event for event in self if not top_level_events_only or event.cpu_parent is None]
        if sort_by is not None:
            events.sort(key=lambda event: (getattr(event, sort_by), event.cpu_time_total), reverse=True)
        whole, has_shapes = self.self_cpu_time_total, any(event.input_shapes for event in self)
        rows = [["Name", "Self CPU %", "Self CPU", "CPU total %", "CPU total", "CPU time avg", "# of Calls"]]
        rows[0] += ["Input Shapes"] * has_shapes
        for event in events if row_limit < 0 else events[:row_limit]:
            row = [_cut(event.key, max_name_column_width)]
            for time in (event.self_cpu_time_total, event.cpu_time_total):
                row += [f"{time / (whole or 1):.2%}", _duration(time, time_unit)]
            row += [_duration(event.cpu_time, time_unit), str(event.count)]
            rows.append(row + [_cut(str(event.input_shapes), max_shapes_column_width)] * has_shapes)
        widths = [max(12, *map(len, column)) for column in zip(*rows)]
        rule, heading, *body = ("  ".join(map(str.rjust, row, widths)) for row in (["-" * n for n in widths], *rows))
        footer = f"Self CPU time total: {_duration(whole, time_unit)}\n"
        return "\n".join([*[header] * (header is not None), rule, heading, rule, *body, rule, footer])  # type: ignore[list-item]

    def export_chrome_trace(self, path: str, metadata: dict[str, object] | None = None) -> None:
        spans = [
            {
                "name": event.name, "cat": "user_annotation" if event.is_user_annotation else "cpu_op", "ph": "X",
                "ts": event.time_range.start, "dur": event.cpu_time_total, "pid": os.getpid(), "tid": event.thread,
                "args": {"Input Dims": event.input_shapes} if event.input_shapes else {},
            }
            for event in self
            if isinstance(event, FunctionEvent)
        ]  # fmt: skip
        with gzip.open(path, "wt") if str(path).endswith(".gz") else open(path, "w") as file:
            json.dump({"schemaVersion": 1, **(metadata or {}), "traceEvents": spans}, file)

    def export_stacks(self, path: str, metric: str) -> None:
        refuse("a profile's export_stacks", "stacks are not recorded; use export_chrome_trace")
