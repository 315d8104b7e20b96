"""Anomaly mode: a backward pass raises at the first node that gives NaN. As in PyTorch, it holds for all threads."""

import contextlib

from .._core.state import state


def is_anomaly_enabled() -> bool:
    return state.finds_anomalies


def is_anomaly_check_nan_enabled() -> bool:
    return state.anomalies_include_nan


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    state.finds_anomalies, state.anomalies_include_nan = bool(enabled), bool(check_nan)


class set_detect_anomaly(contextlib.ContextDecorator):
    """Takes effect when it is made, so a plain call works too."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.prev, self.prev_check_nan = is_anomaly_enabled(), is_anomaly_check_nan_enabled()
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        set_anomaly_enabled(self.prev, self.prev_check_nan)


class detect_anomaly(set_detect_anomaly):
    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        super().__init__(True, self.check_nan)
