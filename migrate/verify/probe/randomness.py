"""Gives every run the same seeds, and replays the reference's draws where a seed cannot give the same numbers."""

from __future__ import annotations

import functools
import importlib
import random
import sys
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .link import Link
from .patching import wrap
from .values import FRAMEWORKS, dtype_name, like, measure, overwrite, plain, to_array

SEED = 0
_FUNCTIONS = """rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial poisson
    binomial _standard_gamma _sample_dirichlet"""
_METHODS = "uniform_ normal_ random_ bernoulli bernoulli_ multinomial exponential_ geometric_ cauchy_ log_normal_"
_INITIALIZERS = """uniform_ normal_ trunc_normal_ xavier_uniform_ xavier_normal_ kaiming_uniform_ kaiming_normal_
    orthogonal_ sparse_"""
_DROPOUTS = "dropout dropout1d dropout2d dropout3d"


def seed_python() -> None:
    """Also where the script asks for a seed from the system's entropy."""
    random.seed(SEED)
    np.random.seed(SEED)
    asked: Counter[str] = Counter()

    def entropy(bits: int = 32) -> int:
        # Counted for each package, since the frameworks and what they import ask for different amounts.
        frame: Any = sys._getframe()
        while frame.f_back and _package(frame) in (_package(sys._getframe()), "random", "numpy"):
            frame = frame.f_back
        asked[_package(frame)] += 1
        return zlib.crc32(f"{_package(frame)} {asked[_package(frame)]}".encode())

    def seed(original: Callable, self: random.Random, a: Any = None, version: int = 2) -> None:
        original(self, entropy() if a is None else a, version)

    vars(np.random.bit_generator)["randbits"] = entropy
    wrap(random.Random, "seed", seed)


def _package(frame: Any) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class Draws:
    def __init__(self, link: Link, is_active: Callable[[], bool]) -> None:
        self._link, self._framework, self._is_active = link, link.framework, is_active
        self._inside = False
        self._seed: Any = SEED
        self._reported: set[str] = set()

    def install(self) -> None:
        framework = self._framework
        framework.manual_seed(SEED)
        for owner, names in ((framework, _FUNCTIONS), (framework.Tensor, _METHODS), (framework.nn.init, _INITIALIZERS)):
            for name in names.split():
                wrap(owner, name, functools.partial(self._draw, name))
        for name in _DROPOUTS.split():
            wrap(framework.nn.functional, name, functools.partial(self._drop, name))
        if framework.__name__ == "oneflow":  # its layer goes past the function
            dropout = framework.nn.functional.dropout
            wrap(
                framework.nn.Dropout, "forward", lambda _, layer, x: dropout(x, layer.p, layer.training, layer.inplace)
            )
            # Its sampler seeds itself from NumPy's stream, which the script may be using.
            own = SimpleNamespace(random=np.random.RandomState(SEED), iinfo=np.iinfo, int64=np.int64)
            vars(importlib.import_module("oneflow.utils.data.sampler"))["np"] = own
        if framework.__name__ == "oneflow" or (self._link.leads and self._link.has_port):
            wrap(framework.utils.data.BatchSampler, "__iter__", self._batches)
        for owner, name in ((framework, "manual_seed"), (np.random, "seed"), (random, "seed")):
            wrap(owner, name, functools.partial(self._reseed, "framework" if owner is framework else owner.__name__))
        wrap(framework, "seed", lambda _: framework.manual_seed(SEED + 1) and SEED + 1)

    def _batches(self, original: Callable[[object], Iterator[list[int]]], batches: object) -> Iterator[list[int]]:
        """Plain OneFlow's samplers shuffle by other means than PyTorch's."""
        kind = type(getattr(batches, "sampler", None))
        shuffles = kind.__module__.partition(".")[0] in FRAMEWORKS and kind.__name__ != "SequentialSampler"
        for batch in original(batches):
            if shuffles and self._is_active() and all(type(index) is int for index in batch):
                event = self._link.exchange(
                    self._link.numbered(("batch", kind.__name__)), {}, np.array(batch, np.int64)
                )
                if event and event.array is not None and self._framework.__name__ == "oneflow":
                    self._tell_once(kind.__name__)
                    batch = event.array.tolist() if len(event.array) == len(batch) else batch
            yield batch

    def _tell_once(self, name: str) -> None:
        if name not in self._reported:
            self._reported.add(name)
            self._link.tell("replayed", name=name)

    def _reseed(self, stream: str, original: Callable, *args: Any, **kwargs: Any) -> Any:
        seed = plain(next(iter((*args[:1], *kwargs.values())), None))
        if self._is_active() and not self._inside:
            event = self._link.exchange(self._link.numbered(("seed", stream)), {"seed": seed})
            # The same script can have another seed only from the clock; a port's other seed is its own fault.
            if event is not None and event.facts["seed"] != seed:
                if self._link.same_script:
                    seed, args, kwargs = event.facts["seed"], (event.facts["seed"],), {}
                else:
                    self._link.tell("seed", theirs=event.facts["seed"], ours=seed)
            if stream == "framework":
                self._seed = seed
        is_entropy = all(value is None for value in (*args, *kwargs.values()))
        return original(SEED + 1) if is_entropy else original(*args, **kwargs)

    def _draw(self, name: str, original: Callable, *args: Any, **kwargs: Any) -> Any:
        if self._inside or not self._is_active():
            return original(*args, **kwargs)
        generator = kwargs.get("generator")
        before = self._position(generator)
        is_same_law = self._has_same_parameters(name, [*args[name.endswith(("_", "_like")) :], *kwargs.values()])
        result = self._alone(original, *args, **kwargs)
        # A LargeEmbedding's weight is taken over later.
        if not isinstance(result, self._framework.Tensor) or getattr(result, "_holds_optimizer_state", False):
            self._link.numbered(("draw", name, tuple(getattr(result, "shape", ()))))
        elif (array := to_array(result)) is not None:
            arguments = [plain(value) for value in (*args, *kwargs.values()) if plain(value) is not None]
            replayed = self._replay(name, array, arguments if is_same_law else None, before, generator)
            if replayed is not None:
                overwrite(self._framework, result, replayed)
        return result

    def _has_same_parameters(self, name: str, given: list[object]) -> bool:
        """A sample from other probabilities is the port's own, and must not be replayed over."""
        are_same = True
        for tensor in (value for value in given if isinstance(value, self._framework.Tensor)):
            array = to_array(tensor)
            event = self._link.exchange(self._link.numbered(("parameter", name)), {}, array)
            if event is not None and event.array is not None and array is not None:
                gap = measure(event.array, array) if event.array.shape == array.shape else None
                are_same &= gap is not None and gap.error <= (0.05 if "16" in dtype_name(tensor) else 1e-3) * gap.scale
        return are_same

    def _drop(
        self, name: str, original: Callable, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Any:
        if self._inside or not self._is_active() or not training or not 0 < p < 1:
            return original(input, p=p, training=training, inplace=inplace)
        before = self._position(None)
        result = self._alone(original, input, p=p, training=training, inplace=False)
        array = to_array(result)
        kept = None if array is None else self._replay(name, array != 0, [p], before, None, ignore=to_array(input) == 0)
        if kept is not None:
            result = input * like(self._framework, input, kept) / (1 - p)
        return input.copy_(result) if inplace else result

    def _replay(
        self, name: str, array: np.ndarray, arguments: list | None, before: dict, generator: Any, ignore: Any = False
    ) -> np.ndarray | None:
        """The reference's numbers, if this is the same draw and came out otherwise."""
        state = self._state(generator)
        facts = {"before": before, "after": state, "arguments": arguments}
        sent = array if ignore is False else array | ignore
        event = self._link.exchange(self._link.numbered(("draw", name, array.shape)), facts, sent)
        if event is None or event.array is None or arguments is None:
            return None
        theirs = event.facts
        # Plain OneFlow's state is of another kind; there the seed has to do.
        comparable = len(state) == len(theirs["after"])
        origin = "state" if comparable and not self._link.has_tables else "seed"
        if theirs["before"][origin] != before[origin]:
            return None
        if not _same_arguments(theirs["arguments"], arguments, strict=comparable):
            return None
        if comparable and _stream(state) != _stream(theirs["after"]):
            restored = self._framework.tensor(np.frombuffer(theirs["after"], np.uint8).copy())
            generator.set_state(restored) if generator else self._framework.set_rng_state(restored)
        gap = measure(event.array, sent)
        if gap.error > 1e-4 * gap.scale and not self._link.has_tables:
            self._tell_once(name)
        return event.array if gap.largest else None

    def _alone(self, original: Callable, *args: Any, **kwargs: Any) -> Any:
        self._inside = True
        try:
            return original(*args, **kwargs)
        finally:
            self._inside = False

    def _state(self, generator: Any) -> bytes:
        return (generator.get_state() if generator else self._framework.get_rng_state()).numpy().tobytes()

    def _position(self, generator: Any) -> dict[str, Any]:
        return {
            "state": _stream(self._state(generator)),
            "seed": generator.initial_seed() if generator else self._seed,
        }


def _stream(state: bytes) -> int:
    """A checksum of a Mersenne Twister's words and of how many are left, without the padding around them."""
    return zlib.crc32(state[8:12] + state[24:5016] if len(state) == 5056 else state)


def _same_arguments(theirs: list, ours: list, strict: bool) -> bool:
    """Plain OneFlow's layers spell their draws otherwise, so there only bounds and spreads must agree."""
    floats = [[value for value in values if type(value) is float] for values in (theirs, ours)]
    if strict and [v for v in theirs if type(v) is not float] != [v for v in ours if type(v) is not float]:
        return False
    return len(floats[0]) == len(floats[1]) and bool(np.allclose(floats[0], floats[1], rtol=1e-6, atol=0))


def order_sets_of_weights(framework: ModuleType) -> None:
    """A set of tensors goes by their addresses. Pyro, for one, updates its parameters in the order of such a set."""
    hashes: dict[int, int] = {}
    seen: Counter[tuple[int, ...]] = Counter()

    def stable_hash(original: Callable[[object], int], tensor: object) -> int:
        if id(tensor) not in hashes:
            hashes[id(tensor)] = original(tensor)
            weakref.finalize(tensor, hashes.pop, id(tensor), None).atexit = False
            if isinstance(tensor, framework.Tensor) and type(tensor) in (framework.Tensor, framework.nn.Parameter):
                if tensor.requires_grad and tensor.is_leaf:
                    seen[shape := tuple(tensor.shape)] += 1
                    hashes[id(tensor)] = hash((*shape, seen[shape]))
        return hashes[id(tensor)]

    if framework.__package__ != "oneflow":  # its tensors take no weak references
        wrap(framework.Tensor, "__hash__", stable_hash)
