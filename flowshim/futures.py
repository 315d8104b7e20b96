"""torch.futures: values that another thread will supply."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

from ._core.errors import require

__all__ = ["Future", "collect_all", "wait_all"]

_Value = TypeVar("_Value")
_Next = TypeVar("_Next")


class Future(Generic[_Value]):
    def __init__(self, *, devices: Sequence[object] | None = None) -> None:
        self._lock, self._done = threading.Lock(), threading.Event()
        self._callbacks: list[Callable[[Future[_Value]], object]] = []
        self._value: object = None
        self._error: BaseException | None = None

    def done(self) -> bool:
        return self._done.is_set()

    def wait(self) -> _Value:
        self._done.wait()
        return self.value()

    def value(self) -> _Value:
        require(self.done(), "the Future has no value yet: call wait()")
        if self._error is not None:
            raise self._error
        return cast(_Value, self._value)

    def _finish(self, value: object, error: BaseException | None) -> None:
        with self._lock:
            require(not self.done(), "Attempting to mark a completed Future as complete again.")
            self._value, self._error = value, error
            self._done.set()
        while self._callbacks:
            self._callbacks.pop(0)(self)

    def set_result(self, result: _Value) -> None:
        self._finish(result, None)

    def set_exception(self, result: BaseException) -> None:
        self._finish(None, result)

    def then(self, callback: Callable[["Future[_Value]"], _Next]) -> "Future[_Next]":
        following: Future[_Next] = Future()

        def run(finished: Future[_Value]) -> None:
            try:
                value = callback(finished)
            except Exception as error:
                following.set_exception(RuntimeError(f"Got the following error when running the callback: {error!r}"))
            else:
                following.set_result(value)

        with self._lock:
            if not self.done():
                self._callbacks.append(run)
                return following
        run(self)
        return following

    def add_done_callback(self, callback: Callable[["Future[_Value]"], object]) -> None:
        self.then(callback)


def collect_all(futures: list[Future[Any]]) -> Future[list[Future[Any]]]:
    together: Future[list[Future[Any]]] = Future()
    waiting, lock = [len(futures)], threading.Lock()

    def count(_: object) -> None:
        with lock:
            waiting[0] -= 1
            is_last = waiting[0] <= 0
        if is_last:
            together._finish(list(futures), next((it._error for it in futures if it._error is not None), None))

    for future in futures:
        future.add_done_callback(count)
    if not futures:
        count(None)
    return together


def wait_all(futures: list[Future[_Value]]) -> list[_Value]:
    return [future.wait() for future in collect_all(futures).wait()]
