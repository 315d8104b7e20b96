"""The profiler that follows a schedule of steps."""

import enum
import json
import os
import socket
import time
from collections.abc import Callable, Iterable

from .._core import devices, errors
from . import _recording
from ._events import EventList, FunctionEvent

ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)
ProfilerActivity = enum.Enum("ProfilerActivity", "CPU XPU CUDA MTIA HPU PrivateUse1", start=0)
_RECORDING = ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE


def kineto_available() -> bool:
    """Libraries ask this to choose between this profiler and autograd's."""
    return True


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    is_valid = min(wait, warmup, repeat, skip_first) >= 0 and active > 0
    errors.require(is_valid, "Invalid profiler schedule arguments: none may be negative", AssertionError)

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return _RECORDING[place == wait + warmup + active - 1]

    return action


def _default_schedule_fn(_: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[["profile"], None]:
    def save(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'{socket.gethostname()}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        finished.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return save


class profile:
    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: object = None,
        execution_trace_observer: object = None,
        acc_events: bool = False,
    ) -> None:
        self.activities = set(activities or supported_activities())
        _recording.warn_of_unmeasured(
            CUDA=ProfilerActivity.CUDA in self.activities and not devices.cuda_problem(),
            profile_memory=profile_memory, with_stack=with_stack, with_flops=with_flops,
        )  # fmt: skip
        self.schedule, self.record_steps = schedule or _default_schedule_fn, schedule is not None
        self.on_trace_ready, self.record_shapes, self.acc_events = on_trace_ready, record_shapes, acc_events
        self.step_num, self.current_action = 0, self.schedule(0)
        self._recording: _recording.Recording | None = None
        self._events: EventList | None = None
        self._step: FunctionEvent | None = None
        self._metadata: dict[str, object] = {}

    def __enter__(self) -> "profile":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self.current_action in _RECORDING and self._recording is None:
            self._recording = _recording.Recording(self.record_shapes)
            self._recording.start()
        if self._recording is not None and self.record_steps:
            self._step = self._recording.open(f"ProfilerStep#{self.step_num}")

    def stop(self) -> None:
        if self._recording is None:
            return
        recording, self._recording = self._recording, None
        recording.stop()
        self._events = EventList([*(self.acc_events and self._events or ()), *recording.events])
        if self.on_trace_ready is not None:
            self.on_trace_ready(self)

    def step(self) -> None:
        if self._recording is not None and self._step is not None:
            self._recording.close(self._step)
        self.step_num += 1
        before, self.current_action = self.current_action, self.schedule(self.step_num)
        if before is ProfilerAction.RECORD_AND_SAVE or self.current_action not in _RECORDING:
            self.stop()
        self.start()

    def events(self) -> EventList:
        return self._events or EventList()

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        return self.events().key_averages(group_by_input_shape)

    def export_chrome_trace(self, path: str) -> None:
        self.events().export_chrome_trace(path, self._metadata)

    def export_stacks(self, path: str, metric: str = "self_cpu_time_total") -> None:
        self.events().export_stacks(path, metric)

    def export_memory_timeline(self, path: str, device: str | None = None) -> None:
        errors.refuse("a profile's export_memory_timeline", "memory is not recorded")

    def add_metadata(self, key: str, value: str) -> None:
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self._metadata[key] = json.loads(value)

    preset_metadata_json = add_metadata_json
