"""The speed of large products and convolutions on one thread, as a share of what the vector units can do at most.

    python benchmarks/peak.py

The peak is measured, by a loop of independent multiply-adds in float32. The matrix unit can exceed it.
"""

import ctypes
import subprocess
import tempfile
import timeit
from pathlib import Path

import torch

import flowshim

LOOP = """
typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
long work(long turns, float* out) {
  Vector sums[12], factor = (Vector){} + *out;
  for (int i = 0; i < 12; ++i) sums[i] = factor + (float)i;
  for (long turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
    for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < 12; ++i) *out += sums[i][0];
  return turns * 12 * 2 * sizeof(Vector) / sizeof(float);
}
"""
# The function, and the shapes of its input and its weight.
CASES = {
    "linear, 256 x 768 x 3072": ("linear", (256, 768), (3072, 768)),
    "linear, 1024 x 1024 x 1024": ("linear", (1024, 1024), (1024, 1024)),
    "conv2d, 64 channels, 56 x 56": ("conv2d", (4, 64, 58, 58), (64, 64, 3, 3)),
    "conv2d, 256 channels, 14 x 14": ("conv2d", (8, 256, 16, 16), (256, 256, 3, 3)),
}


def seconds(step):
    return min(timeit.repeat(step, number=1, repeat=30))


def peak():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "loop.so"
        command = ["cc", "-O2", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=LOOP, text=True, check=True)
        work = ctypes.CDLL(str(library)).work
    work.restype = ctypes.c_long

    def step():
        return work(ctypes.c_long(2_000_000), ctypes.byref(ctypes.c_float(0.5)))

    return step() / seconds(step)


def speed(framework, name, *shapes):
    function, (x, weight) = getattr(framework.nn.functional, name), (framework.randn(shape) for shape in shapes)
    return 2 * function(x, weight).numel() * weight[0].numel() / seconds(lambda: function(x, weight))


def main():
    most = peak()
    print(f"{f'peak: {most / 1e9:.0f} GFLOP/s':32}{'torch':>10}{'flowshim':>10}")
    for framework in (torch, flowshim):
        framework.set_num_threads(1)
    for label, case in CASES.items():
        print(f"{label:32}" + "".join(f"{speed(framework, *case) / most:10.0%}" for framework in (torch, flowshim)))


if __name__ == "__main__":
    main()
