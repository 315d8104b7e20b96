"""The base class of transforms, and those that are made of other transforms."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.constraints import Constraint
from flowshim.distributions.utils import Shape, _sum_rightmost


class Transform:
    bijective = False
    domain: Constraint
    codomain: Constraint
    _inv: Any = None
    _settings: tuple[str, ...] | None = None  # a class that names them is equal where they are

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError("cache_size must be 0 or 1")
        self._cache_size, self._inv = cache_size, None
        if cache_size:
            self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_inv": None} if isinstance(self._inv, weakref.ref) else dict(vars(self))

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("Please use either .domain.event_dim or .codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> "Transform":
        inverse = self._inv and self._inv()
        if inverse is None:
            inverse = self._new_inverse()
            self._inv = weakref.ref(inverse)
        return inverse

    def _new_inverse(self) -> "Transform":
        return _InverseTransform(self)

    @property
    def sign(self) -> Tensor | int:
        raise NotImplementedError

    def with_cache(self, cache_size: int = 1) -> "Transform":
        if cache_size == self._cache_size:
            return self
        if type(self).__init__ is not Transform.__init__ and self._settings is None:
            raise NotImplementedError(f"{type(self)}.with_cache is not implemented")
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache_size=cache_size, _inv=None, _cached_x_y=(None, None))
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        owner = next(kind for kind in type(self).__mro__ if "_settings" in vars(kind))
        if self is other or self._settings is None or not isinstance(other, owner):
            return self is other
        return all(fs.as_tensor(getattr(self, name) == getattr(other, name)).all() for name in self._settings)

    __hash__ = object.__hash__

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def derived(compute: Callable[[Any], object]) -> Any:
    """A property, where the base class has a plain attribute."""
    return property(compute)


class _InverseTransform(Transform):
    _settings = ("_inv",)
    domain = derived(lambda self: self._inv.codomain)
    codomain = derived(lambda self: self._inv.domain)
    bijective = derived(lambda self: self._inv.bijective)
    sign = derived(lambda self: self._inv.sign)
    inv = derived(lambda self: self._inv)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inv!r})"


def widened(constraint: Constraint, event_dim: int) -> Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(Transform):
    _settings = ("parts",)
    bijective = derived(lambda self: all(part.bijective for part in self.parts))
    sign = derived(lambda self: math.prod(part.sign for part in self.parts))
    domain = derived(lambda self: self._ends()[0])
    codomain = derived(lambda self: self._ends()[1])

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    def _ends(self) -> tuple[Constraint, Constraint]:
        if not len(self.parts):
            return constraints.real, constraints.real
        needed = gained = 0  # event dimensions at the input, and how many the parts so far have added
        for part in self.parts:
            needed = max(needed, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        return widened(self.parts[0].domain, needed), widened(self.parts[-1].codomain, needed + gained)

    def _new_inverse(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = None, self.domain.event_dim
        for i, part in enumerate(self.parts, 1):
            after = y if i == len(self.parts) else part(x)
            term = _sum_rightmost(part.log_abs_det_jacobian(x, after), event_dim - part.domain.event_dim)
            total, x = term if total is None else total + term, after
            event_dim += part.codomain.event_dim - part.domain.event_dim
        return fs.zeros_like(x) if total is None else total

    def forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda size, part: part.forward_shape(size), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda size, part: part.inverse_shape(size), reversed(self.parts), shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    _settings = ("base_transform", "reinterpreted_batch_ndims")
    domain = derived(lambda self: constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims))
    codomain = derived(
        lambda self: constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)
    )
    bijective = derived(lambda self: self.base_transform.bijective)
    sign = derived(lambda self: self.base_transform.sign)

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        return IndependentTransform(self.base_transform, self.reinterpreted_batch_ndims, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        if x.dim() < self.domain.event_dim:
            raise ValueError("Too few dimensions on input")
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        if y.dim() < self.codomain.event_dim:
            raise ValueError("Too few dimensions on input")
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform!r}, {self.reinterpreted_batch_ndims})"


class _SideBySide(Transform):
    """Each of the transforms takes its own part of one dimension."""

    bijective = derived(lambda self: all(part.bijective for part in self.transforms))
    _split: Callable[[Tensor], Sequence[Tensor]]
    _join: Callable[[list[Tensor], int], Tensor]

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        if not all(isinstance(part, Transform) for part in tseq):
            raise AssertionError("All elements of tseq must be Transform instances")
        super().__init__(cache_size)
        self.transforms = [part.with_cache(cache_size) if cache_size else part for part in tseq]
        self.dim = dim

    def _call(self, x: Tensor) -> Tensor:
        return self._join([part(piece) for part, piece in zip(self.transforms, self._split(x), strict=True)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._split(y), strict=True)
        return self._join([part.inv(piece) for part, piece in pairs], self.dim)

    def _terms(self, x: Tensor, y: Tensor) -> list[Tensor]:
        triples = zip(self.transforms, self._split(x), self._split(y), strict=True)
        return [part.log_abs_det_jacobian(before, after) for part, before, after in triples]


class CatTransform(_SideBySide):
    _join = staticmethod(fs.cat)
    event_dim = derived(lambda self: max(part.event_dim for part in self.transforms))
    length = derived(lambda self: sum(self.lengths))
    domain = derived(lambda self: constraints.cat([part.domain for part in self.transforms], self.dim, self.lengths))
    codomain = derived(
        lambda self: constraints.cat([part.codomain for part in self.transforms], self.dim, self.lengths)
    )

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(tseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(tseq):
            raise AssertionError(f"there are {len(self.lengths)} lengths for {len(tseq)} transforms")

    def with_cache(self, cache_size: int = 1) -> Transform:
        return CatTransform(self.transforms, self.dim, self.lengths, cache_size)

    def _split(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._terms(x, y))
        terms = [_sum_rightmost(term, self.event_dim - part.event_dim) for part, term in pairs]
        dim = self.dim % x.dim() - x.dim() + self.event_dim  # among the batch dimensions, if it is negative
        return fs.cat(terms, dim) if dim < 0 else functools.reduce(fs.add, terms)


class StackTransform(_SideBySide):
    _join = staticmethod(fs.stack)
    domain = derived(lambda self: constraints.stack([part.domain for part in self.transforms], self.dim))
    codomain = derived(lambda self: constraints.stack([part.codomain for part in self.transforms], self.dim))

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return StackTransform(self.transforms, self.dim, cache_size)

    def _split(self, value: Tensor) -> Sequence[Tensor]:
        return value.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return fs.stack(self._terms(x, y), self.dim)
