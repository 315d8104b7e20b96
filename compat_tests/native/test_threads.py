"""Other threads go on while a kernel of the plugin works."""

import contextlib
import sys
import threading

import pytest

import flowshim as torch


@contextlib.contextmanager
def turns_of_another_thread():
    """It gets the GIL only when this thread lets go of it."""
    turns, done, interval = [], threading.Event(), sys.getswitchinterval()

    def count():
        while not done.wait(0.001):
            turns.append(None)

    sys.setswitchinterval(1000)
    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield turns
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", ["matmul", "tanh", "backward"])
def test_long_kernels_release_the_gil(plugin, name):
    x = torch.full((700, 700), 1e-3, requires_grad=True)
    total = (x @ x).sum()
    work = {"matmul": lambda: x @ x, "tanh": x.tanh, "backward": lambda: total.backward(retain_graph=True)}[name]
    work()
    with turns_of_another_thread() as turns:
        for _ in range(2000):
            work()
            if turns:
                break
        assert turns
