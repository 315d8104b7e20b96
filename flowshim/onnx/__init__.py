"""torch.onnx.export: the calls of an example run, written as an ONNX model. See docs/onnx.md."""

import contextvars
import enum
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING

from .._core import errors, tensor
from .._core.declare import ops as _ops

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["ONNXProgram", "OperatorExportTypes", "TrainingMode", "export", "is_in_onnx_export"]

_File = str | os.PathLike[str] | IO[bytes]
_LARGEST_FILE = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_is_exporting = contextvars.ContextVar("onnx", default=False)

TrainingMode = enum.Enum("TrainingMode", "EVAL PRESERVE TRAINING", start=0)
OperatorExportTypes = enum.Enum("OperatorExportTypes", "ONNX ONNX_ATEN ONNX_ATEN_FALLBACK ONNX_FALLTHROUGH", start=0)


def is_in_onnx_export() -> bool:
    return _is_exporting.get()


class ONNXProgram:
    def __init__(self, model: "ModelProto") -> None:
        self.model_proto = model

    def save(
        self,
        destination: _File,
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        """Weights go to a second file, `destination.data`, if they are too large for one or `external_data` asks."""
        import onnx

        model, weights = self.model_proto, self.model_proto.graph.initializer
        is_split = external_data or sum(len(each.raw_data) for each in weights) > _LARGEST_FILE
        if is_split or keep_initializers_as_inputs or not include_initializers:
            model = onnx.ModelProto()
            model.CopyFrom(self.model_proto)
            named = [each for each in model.graph.initializer if not each.name.startswith("/")]
            for each in named if keep_initializers_as_inputs or not include_initializers else ():
                model.graph.input.append(onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims))
                if not include_initializers:
                    model.graph.initializer.remove(each)
        if not isinstance(destination, (str, os.PathLike)):
            errors.require(not is_split, "a model with its weights in a second file needs a path", ValueError)
            destination.write(model.SerializeToString())
            return
        data = os.fspath(destination) + ".data"
        if is_split and os.path.exists(data):  # onnx would append to it
            os.remove(data)
        onnx.save(model, destination, "protobuf", save_as_external_data=bool(is_split), location=os.path.basename(data))

    def optimize(self) -> None:
        """Constants are folded and unused nodes dropped while the model is made."""

    def __call__(self, *args: object, **kwargs: object) -> list[tensor.Tensor]:
        import onnxruntime

        from ..utils._pytree import tree_leaves

        session = onnxruntime.InferenceSession(self.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
        arrays = [x.detach().cpu().numpy() for x in tree_leaves((args, kwargs)) if isinstance(x, tensor.Tensor)]
        names = [each.name for each in self.model_proto.graph.input]
        return [_ops.from_numpy(array) for array in session.run(None, dict(zip(names, arrays, strict=True)))]


def export(
    model: Callable[..., object],
    args: object = (),
    f: _File | None = None,
    *,
    kwargs: Mapping[str, object] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    dynamic_shapes: object = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    custom_translation_table: Mapping[object, object] | None = None,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    training: enum.Enum = TrainingMode.EVAL,
    verify: bool = False,
    verbose: bool | None = None,
    external_data: bool = True,
    report: bool = False,
    optimize: bool = True,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    fallback: bool = False,
    operator_export_type: enum.Enum = OperatorExportTypes.ONNX,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    export_modules_as_functions: object = False,
    autograd_inlining: bool = True,
) -> ONNXProgram | None:
    """The options after `verify` change nothing that the model computes, and are accepted without effect."""
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("torch.onnx.export needs the package onnx: pip install 'onnx<1.18'", name="onnx")
    from ..nn import Module
    from ._export import exported, verified

    if custom_translation_table:
        errors.refuse("custom_translation_table", "an op that is written in Python is exported as its parts")
    given = list(args) if isinstance(args, tuple) or (isinstance(args, list) and dynamo) else [args]
    if kwargs is None and given and isinstance(last := given[-1], dict):
        given, kwargs = given[:-1], last
    modes = [(each, each.training) for each in model.modules()] if isinstance(model, Module) else []
    token = _is_exporting.set(True)
    try:
        if isinstance(model, Module) and training is not TrainingMode.PRESERVE:
            model.train(training is TrainingMode.TRAINING)
        program = ONNXProgram(
            exported(
                model, given, kwargs or {}, opset=opset_version or 20, input_names=input_names,
                output_names=output_names, dynamic_axes=dynamic_axes or {}, dynamic_shapes=dynamic_shapes,
            )
        )  # fmt: skip
        if verify:
            verified(program, model, given, kwargs or {})
    finally:
        _is_exporting.reset(token)
        if isinstance(model, Module):
            model.train(modes[0][1])
        for module, was_training in modes:
            module.training = was_training
    if f is not None:
        program.save(
            f, include_initializers=export_params, keep_initializers_as_inputs=bool(keep_initializers_as_inputs)
        )
    return program if dynamo else None
