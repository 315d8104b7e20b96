"""The process that runs programs. It says what it is about to do, since it may not live to say what it did."""

import collections
import functools
import gc
import warnings

import torch

from .generation import generate
from .judging import Judge
from .planted import Planted
from .program import body, script
from .running import Runner
from .shrinking import shrink


def make_judge(subject):
    """The subject is a framework's name, or "torch:FAULT"."""
    framework, _, fault = subject.partition(":")
    return Judge(Runner(framework, functools.partial(Planted, fault)) if fault else Runner(framework))


def work(pipe, seeds, subject, examples, seen, whole):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    judge, seen = make_judge(subject), collections.Counter(seen)
    gc.freeze()  # or each full collection walks both frameworks
    show = script if whole else body

    def announced(seed, program):
        pipe.send(("running", seed, body(program)))
        return judge(program)

    for seed in seeds:
        pipe.send(("running", seed, "# no program yet: PyTorch was generating it"))
        program = generate(seed, judge.oracle)
        difference, source = announced(seed, program), ""
        if difference:
            seen[difference.kind] += 1
            if difference.kind != "modes" and seen[difference.kind] <= examples:
                program, difference = shrink(program, difference, functools.partial(announced, seed), judge.oracle)
            source = show(program) if seen[difference.kind] <= examples else ""
        pipe.send(("done", seed, difference and (*difference, source)))
        if judge.subject.modes()[1]:
            return  # autocast is stuck on, and would spoil every later program
