"""TF32 and determinism follow PyTorch's switches. The stand-ins for cuBLAS and cuDNN count what they were allowed."""

import subprocess
import sys
import textwrap

from compat_tests.simulated_cuda import run

STEP = """
    import flowshim as torch, pytest
    from compat_tests.simulated_cuda import counted
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    def step(device=0):
        x = torch.ones(1, 2, 4, 4, device=device, requires_grad=True)
        y = torch.nn.Conv2d(2, 2, 3, bias=False, device=device)(x) @ torch.ones(2, 2, device=device)
        y.backward(x[..., :2, :2])
    def allowed(*steps):
        with counted() as counts:
            for each in steps or [step]:
                each()
        kinds = "product allows tf32", "convolution allows tf32", "convolution adds in any order"
        return [counts[kind] for kind in kinds]
"""


def passes(program, **environment):
    outcome = run(textwrap.dedent(STEP) + textwrap.dedent(program), SIMULATED_CUDA_CONVOLUTIONS=1, **environment)
    assert outcome.returncode == 0, outcome.stderr


def test_the_libraries_follow_the_switches():
    passes("""
        assert allowed() == [0, 3, 3]
        assert allowed(step, lambda: torch.set_float32_matmul_precision("high"), step) == [2, 6, 6]
        assert allowed(lambda: step(1)) == [2, 3, 3]
        cuda.matmul.allow_tf32 = cudnn.allow_tf32 = False
        assert allowed() == [0, 0, 3]
        with cudnn.flags(enabled=True, benchmark=True, deterministic=True):
            assert allowed() == [0, 3, 0]
        assert allowed() == [0, 0, 3]
        torch.use_deterministic_algorithms(True)
        cudnn.conv.fp32_precision = "tf32"
        assert allowed() == [0, 3, 0]
    """)


def test_without_the_plugin_the_switches_tell_what_holds():
    program = """
        cuda.matmul.allow_tf32 = True
        assert allowed()[0] == 0 and not cuda.matmul.allow_tf32
        with pytest.raises(NotImplementedError, match="TF32 in cuDNN"):
            cudnn.allow_tf32 = False
        assert cudnn.allow_tf32
        with pytest.warns(UserWarning, match="not deterministic"):
            cudnn.deterministic = True
    """
    passes(program, FLOWSHIM_NATIVE=0)


SWITCHES = """
    import importlib, os, sys
    torch = importlib.import_module(sys.argv[1]); b = torch.backends
    matmul, cudnn = b.cuda.matmul, b.cudnn
    def old(): return matmul.allow_tf32, cudnn.allow_tf32, torch.get_float32_matmul_precision(), cudnn.deterministic
    def new(): return [each.fp32_precision for each in (b, matmul, cudnn, cudnn.conv, cudnn.rnn)]
    for change in (
        "old()", "matmul.allow_tf32 = True; print(old())", "cudnn.allow_tf32 = False; print(old())",
        "torch.set_float32_matmul_precision('medium'); print(old())", "b.fp32_precision = 'ieee'",
        "cudnn.fp32_precision = 'tf32'", "cudnn.conv.fp32_precision = 'ieee'",
        "cudnn.allow_tf32 = True; b.fp32_precision = 'ieee'", "with cudnn.flags(allow_tf32=False): print(old())",
        "matmul.fp32_precision = 'fast'", "matmul.allow_tf32 = 1",
    ):
        if not os.fork():
            try: exec(change); print(change, new(), flush=True)
            except RuntimeError: print(change, "raises", flush=True)
            os._exit(0)
        os.wait()
"""


def test_the_switches_read_as_pytorchs():
    ours, theirs = (
        subprocess.check_output([sys.executable, "-c", textwrap.dedent(SWITCHES), name], text=True).splitlines()
        for name in ("flowshim", "torch")
    )
    assert ours == theirs and len(ours) == 15
