"""Pruning: a parameter becomes `name_orig`, and a hook multiplies it by the buffer `name_mask` before each call."""

import abc
import numbers
from collections.abc import Iterable, Iterator, Mapping

import flowshim as fs
from flowshim._core.errors import require
from flowshim._core.tensor import Tensor
from flowshim.nn.modules.module import Module

Amount = int | float  # a count, or a share


def _validate_pruning_amount_init(amount: Amount) -> None:
    require(isinstance(amount, numbers.Real), f"Invalid type for amount: {amount}. Must be int or float.", TypeError)
    is_valid = amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)
    require(is_valid, f"amount={amount} should be a float in the range [0, 1] or a non-negative integer", ValueError)


def _validate_pruning_amount(amount: Amount, tensor_size: int) -> None:
    require(amount <= tensor_size, f"amount={amount} is more than the {tensor_size} that can be pruned", ValueError)


def _compute_nparams_toprune(amount: Amount, tensor_size: int) -> int:
    return int(amount) if isinstance(amount, numbers.Integral) else round(amount * tensor_size)


def _count(amount: Amount, size: int) -> int:
    count = _compute_nparams_toprune(amount, size)
    _validate_pruning_amount(count, size)
    return count


def _channels(t: Tensor, dim: int) -> int:
    require(t.dim() > 1, f"Structured pruning needs a tensor of several dimensions, not {list(t.shape)}", ValueError)
    require(dim < t.dim(), f"Invalid index {dim} for tensor of size {t.shape}", IndexError)
    return int(t.shape[dim])


def _along(keeps: Tensor, default_mask: Tensor, dim: int) -> Tensor:
    shape = [1] * default_mask.dim()
    shape[dim] = -1
    return default_mask * keeps.to(default_mask).reshape(shape)


def _without(default_mask: Tensor, scores: Tensor, count: int, largest: bool) -> Tensor:
    mask = default_mask.clone(memory_format=fs.contiguous_format)
    mask.view(-1)[scores.reshape(-1).topk(count, largest=largest).indices] = 0
    return mask


def _hook_of(module: Module, name: str) -> tuple[int, "BasePruningMethod"] | None:
    hooks = module._forward_pre_hooks.items()
    return next(((key, x) for key, x in hooks if isinstance(x, BasePruningMethod) and x._tensor_name == name), None)


class BasePruningMethod(abc.ABC):
    _tensor_name: str
    PRUNING_TYPE: str

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The mask for the scores `t`, on top of what `default_mask` has pruned."""

    def apply_mask(self, module: Module) -> Tensor:
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: object, importance_scores: Tensor | None = None, **kwargs: object
    ) -> "BasePruningMethod":
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        current, earlier = getattr(module, name), _hook_of(module, name)
        scores = current if importance_scores is None else importance_scores
        require(
            scores.shape == current.shape, f"importance_scores should have the shape {current.shape}", AssertionError
        )
        if earlier is None:
            require(name in module._parameters, f"{name} is no parameter of {type(module).__name__}", TypeError)
            default_mask = fs.ones_like(current)
        else:
            default_mask = getattr(module, f"{name}_mask").detach().clone(memory_format=fs.contiguous_format)
            method = PruningContainer(
                *(earlier[1] if isinstance(earlier[1], PruningContainer) else earlier[1:]), method
            )
        mask = method.compute_mask(scores, default_mask=default_mask)  # if this fails, the module is as it was
        if earlier is None:
            module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        else:
            del module._forward_pre_hooks[earlier[0]]
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        scores = t if importance_scores is None else importance_scores
        require(scores.shape == t.shape, f"importance_scores should have the shape {t.shape}", AssertionError)
        return t * self.compute_mask(scores, default_mask=fs.ones_like(t) if default_mask is None else default_mask)

    def remove(self, module: Module) -> None:
        name, pruned = self._tensor_name, self.apply_mask(module)
        module.__dict__.pop(name, None)
        del module._buffers[f"{name}_mask"]
        original = module._parameters.pop(f"{name}_orig")
        original.data = pruned.data
        setattr(module, name, original)


class PruningContainer(BasePruningMethod):
    """Methods that were applied in turn. The last one prunes among what the others have left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        require(isinstance(method, BasePruningMethod), f"{type(method)} is not a BasePruningMethod subclass", TypeError)
        require(
            method._tensor_name == self._tensor_name,
            f"This container prunes '{self._tensor_name}', and the method prunes '{method._tensor_name}'",
            ValueError,
        )
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method, mask = self._pruning_methods[-1], default_mask.to(t.dtype)
        left: object = ...
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            dim = range(t.dim())[method.dim]  # type: ignore[attr-defined]
            left = (*[slice(None)] * dim, mask.movedim(dim, 0).reshape(t.shape[dim], -1).sum(1) != 0)
        elif method.PRUNING_TYPE != "global":
            raise ValueError(f"Unrecognized PRUNING_TYPE {method.PRUNING_TYPE}")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class _ByAmount(BasePruningMethod):
    def __init__(self, amount: Amount) -> None:
        _validate_pruning_amount_init(amount)
        self.amount = amount


class RandomUnstructured(_ByAmount):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        count = _count(self.amount, t.numel())
        return _without(default_mask, fs.rand_like(t) if count else t, count, largest=True)


class L1Unstructured(_ByAmount):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _without(default_mask, t.abs(), _count(self.amount, t.numel()), largest=False)


class RandomStructured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: Amount, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        channels = _channels(t, self.dim)
        if not (count := _count(self.amount, channels)):
            return default_mask
        draws = fs.rand(channels)
        return _along(draws > draws.kthvalue(count).values, default_mask, self.dim)


class LnStructured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: Amount, n: float | str, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        channels = _channels(t, self.dim)
        norms = t.detach().norm(self.n, [dim for dim in range(t.dim()) if dim != self.dim % t.dim()])
        kept = norms.topk(channels - _count(self.amount, channels)).indices
        return _along(fs.zeros_like(norms).index_fill(0, kept, 1), default_mask, self.dim)


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        require(self.mask.shape == default_mask.shape, f"the mask must have the shape {t.shape}", AssertionError)
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: Module, name: str) -> Module:
    Identity.apply(module, name)
    return module


def random_unstructured(module: Module, name: str, amount: Amount) -> Module:
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: Module, name: str, amount: Amount, importance_scores: Tensor | None = None) -> Module:
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: Module, name: str, amount: Amount, dim: int) -> Module:
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: Module, name: str, amount: Amount, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> Module:
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Module:
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: object,
) -> None:
    """Prunes all the tensors as if they were one."""
    require(isinstance(importance_scores, dict | None), "importance_scores must be of type dict", TypeError)
    places, method = [(module, name) for module, name in parameters], pruning_method(**kwargs)
    require(method.PRUNING_TYPE == "unstructured", f"{pruning_method} is not an unstructured method", TypeError)
    tensors = [getattr(module, name) for module, name in places]
    scores = [(importance_scores or {}).get(place, tensor) for place, tensor in zip(places, tensors)]
    masks = [getattr(module, f"{name}_mask", fs.ones_like(tensor)) for (module, name), tensor in zip(places, tensors)]
    method._tensor_name = ""
    whole = PruningContainer(method).compute_mask(*(fs.cat([x.reshape(-1) for x in each]) for each in (scores, masks)))
    for (module, name), tensor, mask in zip(places, tensors, whole.split([tensor.numel() for tensor in tensors])):
        custom_from_mask(module, name, mask.view_as(tensor))


def remove(module: Module, name: str) -> Module:
    """Makes the pruning permanent."""
    found = _hook_of(module, name)
    if found is None:
        raise ValueError(f"Parameter '{name}' of module {module} has to be pruned before pruning can be removed")
    found[1].remove(module)
    del module._forward_pre_hooks[found[0]]
    return module


def is_pruned(module: Module) -> bool:
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
