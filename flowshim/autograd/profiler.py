"""torch.autograd.profiler: the plain profiler, and named ranges for either."""

import contextlib

from .._core.errors import require
from ..profiler import _recording
from ..profiler._events import EventList, FunctionEvent, FunctionEventAvg
from ..profiler._recording import record_function

__all__ = ["EventList", "FunctionEvent", "emit_itt", "emit_nvtx", "profile", "record_function"]


class profile:
    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: object = None,
        acc_events: bool = False,
    ) -> None:
        self.enabled, self.record_shapes = enabled, record_shapes
        self.function_events: EventList | None = None
        if enabled:
            _recording.warn_of_unmeasured(
                use_device=use_device or use_cuda, with_flops=with_flops, profile_memory=profile_memory,
                with_stack=with_stack,
            )  # fmt: skip

    def __enter__(self) -> "profile | None":
        if not self.enabled:
            return None
        self._recording = _recording.Recording(self.record_shapes)
        self._recording.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.enabled:
            self._recording.stop()
            self.function_events = self._recording.events

    def _finished(self) -> EventList:
        require(self.function_events is not None, "Profiler didn't finish running")
        return self._recording.events

    def __str__(self) -> str:
        return "<unfinished torch.autograd.profile>" if self.function_events is None else str(self.function_events)

    def table(self, *args: object, **kwargs: object) -> str:
        return self._finished().table(*args, **kwargs)  # type: ignore[arg-type]

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        return self._finished().key_averages(group_by_input_shape)

    def total_average(self) -> FunctionEventAvg:
        return self._finished().total_average()

    def export_chrome_trace(self, path: str) -> None:
        self._finished().export_chrome_trace(path)

    def export_stacks(self, path: str, metric: str = "self_cpu_time_total") -> None:
        self._finished().export_stacks(path, metric)

    @property
    def self_cpu_time_total(self) -> float:
        return self._finished().self_cpu_time_total


class emit_nvtx(contextlib.ContextDecorator):
    """No ranges are sent to other profilers."""

    def __init__(self, enabled: bool = True, record_shapes: bool = False) -> None:
        self.enabled = enabled

    def __enter__(self) -> "emit_nvtx":
        return self

    def __exit__(self, *_: object) -> None:
        pass


class emit_itt(emit_nvtx):
    pass


def _profiler_enabled() -> bool:
    return bool(_recording.running)
