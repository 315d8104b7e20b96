"""Every name of PyTorch's can be imported, and what is not implemented refuses by name."""

import importlib
import pickle
import typing
import warnings

import pytest
import torch

import flowshim
from compat_tests.test_package import python
from flowshim._core.errors import Unsupported
from flowshim._standins import catalog, refusals


def ours(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module.replace("torch", "flowshim", 1)), name)


def use_every_name(module):
    found = importlib.import_module(module.replace("torch", "flowshim", 1))
    for name, entry in catalog.section(module).entries.items():
        value = getattr(found, name)
        if entry.kind == "class" and refusals.is_refusal(value) and not issubclass(value, (type, flowshim.Tensor)):
            assert isinstance(type("Child", (value[int],), {})(1, option=2), value | None)


@pytest.mark.filterwarnings("ignore")
def test_every_listed_name_can_be_imported_and_each_class_subclassed():
    for module in catalog.modules():
        use_every_name(module)


@pytest.mark.parametrize(
    "module",
    "torch torch.nn torch.nn.functional torch.distributed torch.distributed.fsdp torch.fx torch.cuda torch._C "
    "torch._ops torch._utils torch.utils._pytree torch.utils.data torch.nn.attention.flex_attention "
    "torch.ao.quantization".split(),
)
def test_the_list_has_what_pytorch_offers(module):
    theirs = importlib.import_module(module)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        homes = module if "._" in module else "torch"  # not all that a private module imports is listed
        own = [name for name, it in vars(theirs).items() if str(getattr(it, "__module__", "")).startswith(homes)]
        use_every_name(module)
        for name in (*getattr(theirs, "__all__", ()), *own):
            if not name.startswith("__") and hasattr(theirs, name):
                ours(f"{module}.{name}")


def test_a_name_that_pytorch_lacks_raises():
    for owner in (flowshim, flowshim.nn, flowshim.fx, flowshim.distributed.fsdp, flowshim.Tensor, flowshim.fx.Graph()):
        assert not hasattr(owner, "absent")
    for module in ("flowshim.npu", "flowshim.fx.absent", "flowshim.cuda.amp.absent", "flowshim.nn.init.absent"):
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(module)


@pytest.mark.parametrize(
    "probe",
    "mps.is_available xpu.is_available mtia.is_available mtia.device_count backends.cusparselt.is_available "
    "distributed.rpc.is_available distributed.is_ucc_available utils._triton.has_triton is_vulkan_available".split(),
)
def test_a_missing_feature_says_so(probe):
    assert not ours(f"torch.{probe}")()


@pytest.mark.parametrize(
    ("alias", "real"),
    [
        ("cuda.amp.grad_scaler.GradScaler", "cuda.amp.GradScaler"),
        ("cuda.streams.Stream", "cuda.Stream"),
        ("_C._nn.linear", "nn.functional.linear"),
        ("_C._linalg.linalg_norm", "linalg.norm"),
        ("_tensor.Tensor", "Tensor"),
        ("nn.modules.conv.Module", "nn.Module"),
    ],
)
def test_another_name_gives_the_real_thing(alias, real):
    assert ours(f"torch.{alias}") is ours(f"torch.{real}")
    assert not refusals.is_refusal(ours(f"torch.{real}"))


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("torch.fx.subgraph_rewriter.replace_pattern", lambda it: it(flowshim.nn.ReLU(), abs, abs)),
        ("torch.fx.interpreter.Transformer", lambda it: it(flowshim.nn.ReLU()).transform()),
        ("torch.export.exported_program.ExportedProgram", lambda it: it().graph),
        ("torch.utils._python_dispatch.TorchDispatchMode", lambda it: type("Mode", (it,), {})().__enter__()),
        ("torch.ao.nn.quantized.modules.linear.Linear", lambda it: it(2, 2)(flowshim.ones(2))),
        ("torch.ao.nn.qat.modules.linear.Linear", lambda it: flowshim.nn.Sequential(it(2, 2)).state_dict()),
        ("torch.distributed.tensor.DTensor", lambda it: it.from_local(flowshim.ones(2))),
        ("torch.distributed.tensor.DTensor", lambda it: it([1.0])),
        ("torch.distributed.rpc.functions.async_execution", lambda it: it(lambda: 1)()),
        ("torch.distributed._composable.checkpoint_activation.checkpoint", lambda it: it(flowshim.nn.ReLU())),
        ("torch.fx.node._side_effectful_functions", lambda it: print in it),
        ("torch._prims.DimsType", lambda it: isinstance(1, it)),
        ("torch.Tensor", lambda it: it([1.0]).q_scale()),
    ],
)
def test_computing_is_refused_by_name(name, use):
    with pytest.raises(Unsupported, match=f"does not support {name}"):
        use(ours(name))


def test_values_are_pytorchs():
    from torch.distributed import fsdp

    theirs, mine = fsdp.ShardingStrategy, flowshim.distributed.fsdp.ShardingStrategy
    assert {it.name: it.value for it in mine} == {it.name: it.value for it in theirs}
    assert pickle.loads(pickle.dumps(mine.NO_SHARD)) is mine.NO_SHARD
    options = flowshim.distributed.fsdp.FullStateDictConfig(rank0_only=True)
    assert vars(options) == vars(fsdp.FullStateDictConfig(rank0_only=True))
    assert issubclass(flowshim.distributed.DistBackendError, RuntimeError)
    assert flowshim.fx.node.Argument is not None and typing.Optional[flowshim.fx.node.Argument]  # noqa: UP045
    assert flowshim._inductor.config.max_autotune == torch._inductor.config.max_autotune


def test_a_submodule_does_not_hide_the_function_of_its_name():
    importlib.import_module("flowshim.ao.quantization.quantize")
    with pytest.raises(Unsupported):
        flowshim.ao.quantization.quantize(flowshim.nn.ReLU())


def test_the_import_of_flowshim_makes_no_stand_in():
    done = python("-c", "import flowshim.nn, flowshim.optim; print(flowshim._standins.lookup.made)")
    assert done.stdout == "{}\n", done.stderr
