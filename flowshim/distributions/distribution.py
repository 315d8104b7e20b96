"""The base class of distributions."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim._core.transforms import holds_everywhere
from flowshim.distributions import constraints
from flowshim.distributions.utils import Shape, lazy_property


class Distribution:
    """A batch of distributions over events of one shape."""

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__
    # Each of our classes with a constructor names its attributes for expand(): the tensors and distributions that
    # begin with the batch shape, and what stays as it is.
    _batched: str
    _shared: str

    def __init__(self, batch_shape: Any = (), event_shape: Any = (), validate_args: bool | None = None) -> None:
        self._batch_shape = fs.Size(batch_shape)
        self._event_shape = fs.Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            unset = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not unset and not constraints.is_dependent(constraint):
                self._require(f"parameter {name}", getattr(self, name), constraint)
        super().__init__()

    def _require(self, what: str, value: Any, constraint: constraints.Constraint) -> None:
        value = fs.as_tensor(value) if isinstance(value, (int, float)) else value
        value = value.detach() if isinstance(value, Tensor) else value
        if not holds_everywhere(constraint.check(value)):
            raise ValueError(
                f"Expected {what} (Tensor of shape {tuple(value.shape)}) of distribution {type(self).__name__} to "
                f"satisfy the constraint {constraint!r}, but found invalid values:\n{value}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("The value argument to log_prob must be a Tensor")
        actual, expected, event = tuple(value.shape), (*self.batch_shape, *self.event_shape), tuple(self.event_shape)
        if actual[len(actual) - len(event) :] != event:
            raise ValueError(f"The right-most size of value must match event_shape: {actual} vs {event}.")
        if any(a != b and 1 not in (a, b) for a, b in zip(actual[::-1], expected[::-1])):
            raise ValueError(f"Value is not broadcastable with batch_shape+event_shape: {actual} vs {expected}.")
        if self.support is not None and not constraints.is_dependent(self.support):
            self._require("value argument", value, self.support)

    def _validated(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = bool(value)

    @property
    def batch_shape(self) -> Any:
        return self._batch_shape

    @property
    def event_shape(self) -> Any:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError

    @property
    def mode(self) -> Tensor:
        raise NotImplementedError(f"{type(self)} does not implement mode")

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def _extended_shape(self, sample_shape: Shape = ()) -> Any:
        return fs.Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(
                f"Subclass {type(self).__name__} of {cls.__name__} that defines a custom __init__ method must also "
                "define a custom .expand() method."
            )
        return self.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Shape, _instance: object = None) -> Any:
        owners = [kind for kind in type(self).__mro__ if "_batched" in vars(kind)]
        if not owners:
            raise NotImplementedError(f"{type(self).__name__} does not implement expand")
        wider, rank, own = self._get_checked_instance(owners[0], _instance), len(self._batch_shape), vars(self)
        for kind in owners:
            shared = f"_event_shape _validate_args {vars(kind).get('_shared', '')}"
            vars(wider).update({name: own[name] for name in shared.split() if name in own})
            for name in own.keys() & vars(kind)["_batched"].split():
                shape = own[name].shape if isinstance(own[name], Tensor) else own[name].batch_shape
                vars(wider)[name] = own[name].expand((*batch_shape, *shape[rank:]))
        wider._batch_shape = fs.Size(batch_shape)
        return wider

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with fs.no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def cdf(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def icdf(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def enumerate_support(self, expand: bool = True) -> Tensor:
        raise NotImplementedError

    def _across_batch(self, values: Tensor, expand: bool) -> Tensor:
        values = values.reshape(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = (f"{name}: {x.shape if isinstance(x, Tensor) and x.numel() != 1 else x}" for name, x in given.items())
        return f"{type(self).__name__}({', '.join(shown)})"
