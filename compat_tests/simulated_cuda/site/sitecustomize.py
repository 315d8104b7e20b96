"""Loads the simulator just before OneFlow's extension module. `simulate` puts this folder on PYTHONPATH."""

import ctypes
import importlib.machinery
import importlib.util
import os
import runpy
import sys

FOLDER = os.path.dirname(os.path.realpath(__file__))


class BeforeOneFlow:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "oneflow._oneflow_internal" and not hasattr(sys, "simulated_cuda"):
            build = runpy.run_path(os.path.join(FOLDER, os.pardir, "build.py"))
            sys.simulated_cuda = ctypes.CDLL(str(build["library"]()))
            sys.simulated_cuda.simulated_cuda_counts.restype = ctypes.c_char_p
            sys.simulated_cuda.simulated_cuda_install()


def run_hidden_sitecustomize():
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != FOLDER]
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, BeforeOneFlow)
run_hidden_sitecustomize()
