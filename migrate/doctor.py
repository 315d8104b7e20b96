"""Checks that OneFlow can run here. Whatever may hang or abort runs in a child process, with a time limit."""

import contextlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any, Literal, NamedTuple

from packaging.specifiers import SpecifierSet

_PACKAGES = {
    "oneflow": "==0.9.0",
    "numpy": "<2",
    "protobuf": "<4",
    "scipy": ">=1.11",
    "nvidia-cudnn-cu11": "==8.5.0.96",
    "nvidia-cublas-cu11": "==11.10.3.66",
}
_LIBRARY_FIXES = {
    "libcudnn": "pip install nvidia-cudnn-cu11==8.5.0.96",
    "libcublas": "pip install nvidia-cublas-cu11==11.10.3.66",
    "libgomp": "install the system's OpenMP runtime: apt-get install libgomp1",
}
_RANK_VARIABLES = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_ARCHITECTURES = ((6, 0), (6, 1), (7, 0), (7, 5), (8, 0), (8, 6))  # the wheel has no PTX for others
_CUDA_NEEDED = 11000
_COMPILING = b"flowshim: compiling"

_DRIVER = """
import ctypes, json
def ask(name, *args):
    value = ctypes.c_int()
    status = getattr(cuda, name)(ctypes.byref(value), *args)
    if status:
        raise SystemExit(f"{name} failed with CUDA error {status}")
    return value.value
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    print(json.dumps(None))
else:
    status, gpus = cuda.cuInit(0), []
    for index in range(0 if status else ask("cuDeviceGetCount")):
        name, device = ctypes.create_string_buffer(100), ask("cuDeviceGet", index)
        cuda.cuDeviceGetName(name, 100, device)
        gpus.append([name.value.decode(), *(ask("cuDeviceGetAttribute", part, device) for part in (75, 76))])
    print(json.dumps({"version": ask("cuDriverGetVersion"), "status": status, "gpus": gpus}))
"""
_TINY_OP = """
import json, sys, flowshim, flowshim._native
x = flowshim.tensor([[3.0, 4.0]], device=sys.argv[1], requires_grad=True)
length = (x @ flowshim.eye(2, device=sys.argv[1])).norm()
length.backward()
print(json.dumps({"numbers": [length.item(), *x.grad.tolist()[0]], "kernels": flowshim._native.status()}))
"""


class Check(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str
    fix: str = ""


class ChildFailed(Exception):
    pass


def show(check: Check) -> None:
    print(f"{check.verdict:4}  {check.subject:20} {check.detail}", flush=True)
    if check.fix:
        print(f"{'':27}fix: {check.fix}", flush=True)


def examine(timeout: float) -> int:
    failures = 0
    for check in _checks(timeout):
        show(check)
        failures += check.verdict == "FAIL"
    print(f"{failures} to mend." if failures else "flowshim can run here.")
    return int(failures > 0)


def _checks(timeout: float) -> Iterator[Check]:
    python = check_python(sys.version_info[:2], sys.platform, platform.machine())
    yield python
    if python.verdict == "FAIL":
        return
    yield from map(check_package, _PACKAGES)
    yield check_ranks(os.environ)
    yield from check_device("cpu", timeout)
    try:
        driver = ask_driver(timeout)
    except ChildFailed as error:
        yield Check(
            "FAIL", "driver", str(error), "see whether nvidia-smi works; if not, install the driver again and reboot"
        )
        return
    yield (verdict := check_driver(driver))
    for index, (name, major, minor) in enumerate(driver["gpus"] if driver and verdict.verdict == "ok" else ()):
        yield (gpu := check_architecture(index, name, major, minor))
        if gpu.verdict == "ok":
            yield from check_device(f"cuda:{index}", timeout)


def check_python(version: tuple[int, int], system: str, machine: str) -> Check:
    found = f"{version[0]}.{version[1]} on {system} {machine}"
    if (system, machine) != ("linux", "x86_64"):
        return Check(
            "FAIL", "Python", f"{found}: OneFlow has no wheel for it", "migrate here, and train on x86-64 Linux"
        )
    if version != (3, 10):
        fix = "make an environment with `uv venv --python 3.10`, and install flowshim there; the codemod works here"
        return Check("FAIL", "Python", f"{found}: OneFlow 0.9.0 needs 3.10", fix)
    return Check("ok", "Python", found)


def check_package(name: str) -> Check:
    fix = f"pip install '{name}{_PACKAGES[name]}'"
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return Check("FAIL", name, "is not installed", fix)
    if not SpecifierSet(_PACKAGES[name]).contains(version, prereleases=True):
        return Check("FAIL", name, f"{version}, where {_PACKAGES[name]} is needed", fix)
    return Check("ok", name, version)


def check_ranks(environment: Mapping[str, str]) -> Check:
    left = [name for name in _RANK_VARIABLES if name in environment]
    if not left:
        return Check("ok", "ranks", "no WORLD_SIZE or its kin in the environment")
    found = " ".join(f"{name}={environment[name]!r}" for name in left)
    fix = f"unless a launcher set them for this process: unset {' '.join(left)}"
    if environment.get("WORLD_SIZE", "1").strip() == "1":
        return Check("note", "ranks", f"{found}: scripts may take their distributed branch", fix)
    return Check("FAIL", "ranks", f"{found}: the import would wait for other ranks", fix)


def ask_driver(timeout: float) -> dict[str, Any] | None:
    return ask_child(_DRIVER, timeout)


def check_driver(driver: dict[str, Any] | None) -> Check:
    if driver is None:
        return Check(
            "note", "driver", "no NVIDIA driver: CPU only", "for a GPU, install its driver (in Docker: --gpus all)"
        )
    found = f"CUDA {driver['version'] // 1000}.{driver['version'] % 1000 // 10}"
    if driver["status"] == 100 or not (driver["status"] or driver["gpus"]):  # CUDA_ERROR_NO_DEVICE
        return Check("note", "driver", f"{found}, but no GPU is visible: CPU only", "check CUDA_VISIBLE_DEVICES")
    if driver["status"]:
        return Check(
            "FAIL", "driver", f"does not start (CUDA error {driver['status']})", "install the driver again and reboot"
        )
    if driver["version"] < _CUDA_NEEDED:
        return Check("FAIL", "driver", f"{found}, where the wheel needs CUDA 11", "install driver 515 or newer")
    return Check("ok", "driver", found)


def check_architecture(index: int, name: str, major: int, minor: int) -> Check:
    found = f"{name}, sm_{major}{minor}"
    if any(major == built[0] and minor >= built[1] for built in _ARCHITECTURES):
        return Check("ok", f"GPU {index}", found)
    fix = "use a GPU from Pascal to Ada, or hide this one with CUDA_VISIBLE_DEVICES and train on CPU"
    return Check("FAIL", f"GPU {index}", f"{found}: the wheel has code for sm_60 to sm_86 only", fix)


def check_device(device: str, timeout: float) -> Iterator[Check]:
    subject = f"op on {device}"
    try:
        result = ask_child(_TINY_OP, timeout, device)
    except ChildFailed as error:
        yield Check("FAIL", subject, str(error), fix_for(str(error)))
        return
    if not all(abs(got - want) < 1e-2 for got, want in zip(result["numbers"], (5, 0.6, 0.8))):
        yield Check(
            "FAIL", subject, f"gave {result['numbers']} for [5, 0.6, 0.8]", "try FLOWSHIM_NATIVE=0, and report it"
        )
        return
    yield Check("ok", subject, "value and gradient are right")
    if device == "cpu":
        yield Check("ok", "kernels", result["kernels"])


def fix_for(error: str) -> str:
    if library := re.search(r"(lib[\w+-]+)[\w.]*: cannot open shared object", error):
        known = (fix for prefix, fix in _LIBRARY_FIXES.items() if library[1].startswith(prefix))
        return next(known, f"install the system package that has {library[1]}, or add its folder to LD_LIBRARY_PATH")
    if "no answer" in error:
        return "the first import compiles the kernels: try a larger --timeout; on a GPU, see whether nvidia-smi answers"
    if "SIGILL" in error:
        return "this CPU lacks instructions that the OneFlow wheel uses; in a virtual machine, pass AVX2 through"
    if "out of memory" in error.lower():
        return "free the GPU's memory; nvidia-smi shows who holds it"
    return "mend what failed above; if nothing did, install flowshim again in a new Python 3.10 environment"


def ask_child(code: str, timeout: float, *args: str) -> Any:
    """Returns the JSON that `code` prints last."""
    output, failure = run_alone([sys.executable, "-c", code, *args], timeout)
    if failure or not output.strip():
        raise ChildFailed(failure or "it printed nothing")
    return json.loads(output.splitlines()[-1])


def run_alone(command: Sequence[str], timeout: float, variables: Mapping[str, str] = {}) -> tuple[str, str | None]:
    """Runs it away from the user's modules and ranks. Returns what it printed, and why it failed if it did."""
    environment = {name: value for name, value in {**os.environ, **variables}.items() if name not in _RANK_VARIABLES}
    environment["PYTHONPATH"] = os.pathsep.join(
        map(os.path.abspath, filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)))
    )
    # Files, not pipes: a process that is stuck in the driver outlives SIGKILL, and would hold a pipe open.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile("a+", errors="replace") as output,
        tempfile.TemporaryFile("a+", errors="replace") as errors,
    ):
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        try:
            status = _wait(child, timeout, errors.fileno())
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        if status is None:
            return output.read(), f"no answer in {timeout:g} s"
        return output.read(), _last_words(status, errors.read()) if status else None


def _wait(child: "subprocess.Popen[bytes]", timeout: float, errors: int) -> int:
    """Says so if the child turns out to compile the plugin, which would look like a hang."""
    deadline = time.monotonic() + timeout
    while time.monotonic() + 1 < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.wait(1)
        if _COMPILING in os.pread(errors, 2**16, 0):
            print(
                "Waiting for the CPU plugin to compile. This is done once, and takes a minute or two.", file=sys.stderr
            )
            break
    return child.wait(max(deadline - time.monotonic(), 0))


def _last_words(status: int, errors: str) -> str:
    lines = errors.strip().splitlines() or [f"exit status {status}"]
    telling = [line for line in lines if re.search(r"cannot open shared|^F\d{4}", line)]
    killed = f"{signal.Signals(-status).name}: " if status < 0 else ""
    return killed + (telling or lines)[-1]
