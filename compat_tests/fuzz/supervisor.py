"""Runs seeds in a child process, so that an abort or a hang is one more failure with a seed."""

import collections
import multiprocessing
from typing import NamedTuple

_START_UP = 300  # seconds to import both frameworks, which may have to build the plugin


class Failure(NamedTuple):
    seed: int
    kind: str
    detail: str
    rule: str
    source: str  # empty, once its kind has had its examples


def _work(*arguments):
    from .worker import work  # the supervisor itself imports no framework

    work(*arguments)


def fuzz(start, count, subject="flowshim", examples=1, patience=30.0, whole=False):
    """Yields the failures among `count` seeds, the first `examples` of each kind with a shrunk program."""
    context, seen, stop = multiprocessing.get_context("spawn"), collections.Counter(), start + count
    while start < stop:
        pipe, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(theirs, range(start, stop), subject, examples, seen, whole))
        child.start()
        theirs.close()
        try:
            for start, failure in _listen(pipe, child, patience):  # noqa: B007, B020
                if failure:
                    seen[failure.kind] += 1
                    yield failure
            start += 1
        finally:
            child.kill()
            child.join()
            pipe.close()


def _listen(pipe, child, patience):
    """Yields each seed with its failure or None, until the child ends."""
    seed, running = None, None
    while pipe.poll(_START_UP if seed is None else patience):
        try:
            event, seed, content = pipe.recv()
        except EOFError:
            child.join(patience)
            ending = "abort", f"the process ended with status {child.exitcode}"
            break
        running = content if event == "running" else None
        if event == "done":
            yield seed, content and Failure(seed, *content)
    else:
        ending = "hang", f"no answer in {patience:g} s"
    if seed is None:
        raise RuntimeError(f"the worker did not start: {ending[1]}")
    if running is not None or child.exitcode != 0:
        yield seed, Failure(seed, *ending, "", running or "# after this seed's program, or an earlier one's")
