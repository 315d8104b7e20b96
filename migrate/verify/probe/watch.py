"""Watches a training loop through the framework's own classes: module calls, backward passes and optimizer steps."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .link import Link
from .models import Models, Name, Weight, is_builtin, settings_of
from .patching import wrap
from .tables import TABLES, dense_gradient, is_table
from .values import like, plain, tensors_in, to_array, user_line

_KINK_SHARE = 1e-3  # of a gradient's elements may sit on the other side of a ReLU's kink
_ROUNDING = 2e-5


class Watch:
    def __init__(self, link: Link) -> None:
        self.link, self.framework = link, link.framework
        self.models = Models(link.forget)
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._stack: list[Any] = []
        self._in_backward = self._in_step = self._steers_gradients = self._had_backward = False
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._optimizer_count = self._passes = 0
        self._stepping_classes: set[type] = set()
        self._checked: set[str] = set()  # models whose weights were compared since the last backward pass or step
        self._fresh: set[str] = set()  # models whose starting weights have been compared
        self._aliases: dict[tuple[str, str], str] = {}
        self._unloaded: set[int] = set()
        self._called: dict[int, int] = {}  # in this step: the order of modules' first calls
        self._hooked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._read_settings: dict[tuple[int, bool], dict[str, Any]] = {}
        self._consumers: dict[int, dict[str, Any]] = {}

    def install(self) -> None:
        framework, module = self.framework, self.framework.nn.Module
        for name in ("__init__", "__setstate__"):
            wrap(module, name, self._create)
        wrap(module, "__call__", self._call)
        wrap(module, "load_state_dict", self._load)
        wrap(framework.Tensor, "backward", self._backward)
        wrap(framework.autograd, "backward", self._backward)
        wrap(framework.optim.Optimizer, "__init__", self._create_optimizer)

    def is_active(self) -> bool:
        """Not in a data loader's worker, nor while a checkpointed block is computed again."""
        return not self._in_backward and threading.get_ident() == self._thread and os.getpid() == self._process

    def is_in_module(self) -> bool:
        return bool(self._stack)

    def finish(self) -> None:
        """An update made by hand after the last backward pass has not been seen yet."""
        for model in list(self.models.roots):
            self._compare_weights(model)

    def _create(self, original: Callable, module: Any, /, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self.models.born(module)
        self.link.has_tables |= is_table(module)
        for training in (True, False):  # a module that has died may have had this id
            self._read_settings.pop((id(module), training), None)

    def _load(self, original: Callable, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(module, *args, **kwargs)
        if self.is_active():
            missing = list(getattr(result, "missing_keys", ()))
            unloaded = set(missing)
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                (self._unloaded.add if name in unloaded else self._unloaded.discard)(id(tensor))
            if missing:
                self.link.tell("unloaded", names=missing, model_class=type(module).__name__, where=user_line())
            self._checked.clear()
            self._fresh -= {
                model for model, root in self.models.roots.items() if any(m is module for m in root.modules())
            }
        return result

    def _call(self, original: Callable, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = any(type(argument).__name__.endswith("Proxy") for argument in args)  # by fx, with no values
        name = self.models.name(module, nested=bool(self._stack)) if self.is_active() and not is_traced else None
        if name is None:
            return original(module, *args, **kwargs)
        where, parent = user_line(), self._stack[-1] if self._stack else None
        if parent is None and name.model in self.models.roots:
            self._enter_model(module, where)
        self._called.setdefault(id(module), len(self._called))
        self._compare_weights(name.model)
        # How a framework's own layers call their parts is the framework's business.
        inner = parent is not None and is_builtin(parent) and type(parent).__name__ != "Sequential"
        about = {**self.models.about(module), "where": where}
        if self.link.aligned:
            self._compare_inputs(name, module, parent, (args[:1], {}) if inner else (args, kwargs), about)
        self._stack.append(module)
        try:
            result = original(module, *args, **kwargs)
        finally:
            self._stack.pop()
        if self.link.aligned:
            facts = {"settings": self._settings(module)}
            for path, tensor in list(tensors_in(self.framework, result))[: 1 if inner else None]:
                key, output = (
                    ("output", name.model, name.path, path),
                    {**about, "role": "output", "tensor": f"output{path}"},
                )
                self.link.compare(key, tensor, output, {**facts, "requires_grad": tensor.requires_grad})
                self._follow_gradient(key, tensor, output)
        return result

    def _enter_model(self, module: Any, where: str | None) -> None:
        """Without an optimizer, a step ends when a model is called after a backward pass, or again for inference."""
        if not self._optimizer_count:
            infers = not (module.training and self.framework.is_grad_enabled())
            if self._had_backward or (infers and id(module) in self._called):
                self.finish()
                self._end_step(where)

    def _compare_inputs(self, name: Name, module: Any, parent: Any, given: tuple, about: dict[str, Any]) -> None:
        caller = None if parent is None else self.models.about(parent)
        seen: set[int] = set()
        for label, group in zip(("argument", "keyword"), given):
            for path, tensor in tensors_in(self.framework, group):
                if id(tensor) not in seen:
                    seen.add(id(tensor))
                    described = {**about, "role": "input", "tensor": f"{label}{path}", "caller": caller}
                    facts = {
                        "requires_grad": tensor.requires_grad,
                        "settings": {} if parent is None else self._settings(parent),
                    }
                    self.link.compare(("input", name.model, name.path, path), tensor, described, facts)
                    if id(tensor) in self._hooked and not module._modules:
                        if type(parent).__name__ == "Sequential" or not is_builtin(module):
                            self._consumers[id(tensor)].update(about)

    def _follow_gradient(self, key: tuple, tensor: Any, about: dict[str, Any]) -> None:
        """Compares the gradient that reaches this output, and takes out rounding and kinks before they spread."""
        if not tensor.requires_grad or tensor.is_leaf or self._hooked.get(id(tensor)) is tensor:
            return
        key = ("flow", self._passes, *self.link.numbered(("flow", *key)))
        consumer: dict[str, Any] = {}
        try:
            self._hooked[id(tensor)], self._consumers[id(tensor)] = tensor, consumer
        except TypeError:  # plain OneFlow's tensors take no weak references
            return
        values, version = tensor.detach(), tensor._version

        def arrive(gradient: Any) -> Any:
            if not self._steers_gradients or gradient is None or values._version != version:
                return None
            array = to_array(gradient, copy=False)
            event = None if array is None else self.link.exchange(self.link.numbered(key), {}, array)
            if event is None or event.array is None or array is None:
                return None
            described = {**about, "role": "flow", "consumer": consumer}
            gap = self.link.report(event, event.array, array, described, {}, _KINK_SHARE)
            is_close = gap.largest and gap.error <= _ROUNDING * gap.scale and array.shape == event.array.shape
            return like(self.framework, gradient, event.array) if is_close else None

        tensor.register_hook(arrive)

    def _backward(self, original: Callable, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_active():
            return original(*args, **kwargs)
        where = user_line()
        for path, loss in tensors_in(self.framework, args[0] if args else kwargs.get("tensors")):
            if loss.numel() == 1 and not self._had_backward and not path:
                self.link.tell("loss", value=float(loss.item()))
            if self.link.aligned:
                self.link.compare(("loss", "", path), loss, {"role": "loss", "tensor": "the loss", "where": where})
        self.link.barrier("backward", where)
        self._in_backward, self._steers_gradients = True, not kwargs.get("create_graph")
        try:
            result = original(*args, **kwargs)
        finally:
            self._in_backward = self._steers_gradients = False
        self._compare_gradients(self._all_weights(), "gradient", where)
        self.link.barrier("gradients", where)
        self._had_backward, self._passes = True, self._passes + 1
        self._checked.clear()
        return result

    def _create_optimizer(self, original: Callable, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        if type(optimizer) not in self._stepping_classes:
            self._stepping_classes.add(type(optimizer))
            wrap(type(optimizer), "step", self._step)
        original(optimizer, *args, **kwargs)
        if self.is_active():
            self._optimizers[self._optimizer_count] = optimizer
            self._optimizer_count += 1
            self.models.adopt_owners([p for p, _ in _parameters(optimizer)])
            self._compare_loose_weights()

    def _step(self, original: Callable, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._in_step or not self.is_active():
            return original(optimizer, *args, **kwargs)
        where = user_line()
        options = {id(parameter): settings for parameter, settings in _parameters(optimizer)}
        weights = self._all_weights()
        for model in list(self.models.roots):
            if model not in self._fresh:
                self._compare_weights(model)
        self._compare_gradients([w for w in weights if id(w.tensor) in options], "final gradient", where)
        self.link.barrier("update", where)
        self._in_step = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self._in_step = False
        touched = {w.model for w in weights if id(w.tensor) in options or id(w.owner) in self._called}
        for weight in weights:
            if weight.model in touched and self.link.aligned:
                settings = options.get(id(weight.tensor))
                self._compare_weight(weight, "changed" if settings is None else "update", where, settings)
        self._end_step(where)
        return result

    def _settings(self, module: Any) -> dict[str, Any]:
        """Read once a step and mode, and only where the judge needs them."""
        key = (id(module), module.training)
        if key not in self._read_settings:
            self._read_settings[key] = settings_of(module) if self.link.role in ("reference", "port") else {}
        return self._read_settings[key]

    def _end_step(self, where: str | None) -> None:
        self._had_backward = False
        for of_this_step in (self._checked, self._called, self._read_settings):
            of_this_step.clear()
        self._consumers = {key: self._consumers[key] for key in self._hooked}
        self.link.end_step(where)

    def _compare_weights(self, model: str) -> None:
        if model in self._checked or model not in self.models.roots or not self.link.aligned:
            return
        self._checked.add(model)
        weights, where = list(self.models.weights(model)), user_line()
        if model not in self._fresh:
            self._match_names(model, weights, where)
        for weight in weights:
            self._compare_weight(weight, "changed" if model in self._fresh else "start", where)
        self._fresh.add(model)

    def _compare_loose_weights(self) -> None:
        for weight in self._all_weights():
            if weight.owner is None and self.link.aligned:
                self._compare_weight(weight, "start", user_line())

    def _compare_weight(self, weight: Weight, role: str, where: str | None, settings: dict | None = None) -> None:
        if settings is None and weight.owner is not None:
            settings = self._settings(weight.owner)
        about = {**weight.about, "role": role, "tensor": weight.name, "where": where, "is_buffer": weight.is_buffer}
        facts = {"settings": settings or {}, "unloaded": id(weight.tensor) in self._unloaded}
        self.link.compare(("weight", *self._key(weight)), weight.tensor, about, facts, kept=True)

    def _compare_gradients(self, weights: list[Weight], role: str, where: str | None) -> None:
        trained = [weight for weight in weights if not weight.is_buffer and self.link.aligned]
        # In the order of the backward pass, so that the first to differ is the nearest to the cause.
        for weight in reversed(sorted(trained, key=lambda weight: self._called.get(id(weight.owner), -1))):
            about = {**weight.about, "role": role, "tensor": weight.name, "where": where}
            facts = {
                "settings": {
                    **(self._settings(weight.owner) if weight.owner is not None else {}),
                    "requires_grad": weight.tensor.requires_grad,
                }
            }
            tensor = weight.tensor
            with (
                dense_gradient(self.framework, tensor) if id(tensor) in TABLES else nullcontext(tensor.grad) as gradient
            ):
                self.link.compare(("gradient", *self._key(weight)), gradient, about, facts, kept=True)

    def _match_names(self, model: str, weights: list[Weight], where: str | None) -> None:
        """A port may rename its layers; then parameters of the same shapes, in the same order, are paired."""
        ours = {
            w.name: tuple(w.tensor.shape)
            for w in weights
            if not w.is_buffer and to_array(w.tensor, copy=False) is not None
        }
        event = self.link.exchange(self.link.numbered(("names", model)), {"shapes": ours})
        theirs = ours if event is None else event.facts["shapes"]
        if event is None or theirs.keys() == ours.keys():
            return
        if list(theirs.values()) == list(ours.values()):
            self._aliases.update({(model, new): old for old, new in zip(theirs, ours)})
        else:
            only = {"theirs": [n for n in theirs if n not in ours], "ours": [n for n in ours if n not in theirs]}
            model_class = type(self.models.roots[model]).__name__
            self.link.tell("names", number=event.number, model_class=model_class, where=where, **only)

    def _key(self, weight: Weight) -> tuple[str, str]:
        return weight.model, self._aliases.get((weight.model, weight.name), weight.name)

    def _all_weights(self) -> list[Weight]:
        weights = [weight for model in list(self.models.roots) for weight in self.models.weights(model)]
        known = {id(parameter) for root in list(self.models.roots.values()) for parameter in root.parameters()}
        known |= {id(weight.tensor) for weight in weights}
        for number, optimizer in list(self._optimizers.items()):
            for index, (parameter, _) in enumerate(_parameters(optimizer)):
                if id(parameter) not in known:
                    known.add(id(parameter))
                    weights.append(Weight(f"optimizer {number}", f"parameter {index}", parameter, False, {}, None))
        return weights


def _parameters(optimizer: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Each parameter, with its group's settings."""
    found = []
    for group in optimizer.param_groups:
        options, parameters = (group, group["params"]) if isinstance(group, dict) else (group.options, group.parameters)
        settings = {
            name: plain(value) for name, value in options.items() if name != "params" and plain(value) is not None
        }
        settings["class"] = type(optimizer).__name__
        found += [(parameter, settings) for parameter in parameters]
    return found
