"""Turns a seed into a program, trying each statement on PyTorch before it is kept."""

import itertools
import re

import torch
from torch.utils.checkpoint import CheckpointError

from .draft import Draft, Unfit, is_leaf
from .judging import has_true_gradient, is_stale
from .memory import overlap
from .program import Statement, compiled
from .rules import FAMILIES, hooks, passes, values

SHORTEST, LONGEST = 10, 30
LARGEST_VALUE, LARGEST_GRADIENT, MOST_ELEMENTS = 16, 100, 128
_TRIES = 200


def generate(seed, oracle):
    draft, program = Draft(seed), []
    draft.names = oracle.start()
    # Each program leaves some families out, so that the others meet more often.
    chosen = [(rules, weight) for rules, weight, share in FAMILIES if draft.chance(share)]
    rules = [rule for family, _ in chosen for rule in family]
    weights = [weight * part / sum(family.values()) for family, weight in chosen for part in family.values()]
    weights, length = list(itertools.accumulate(weights)), draft.randint(SHORTEST, LONGEST)
    last_tries = 4
    for _ in range(_TRIES):
        if len(program) >= length:
            break
        if len(program) < 2:
            rule = values.new
        elif len(program) == length - 1 and last_tries:
            rule, last_tries = passes.backward, last_tries - 1
        else:
            (rule,) = draft.choices(rules, cum_weights=weights)
        draft.defines = []
        try:
            statement = Statement(rule.__name__, rule(draft), tuple(draft.defines))
        except Unfit:
            continue
        logged, code = len(oracle.log), compiled(statement.source)
        try:
            exec(code, draft.names)
        except RuntimeError as error:
            # An error may leave anything half done, so it can only end a program.
            if len(program) + 1 >= SHORTEST and _is_worth_keeping(draft, error, program):
                program.append(statement)
                break
        else:
            if _is_sound(draft, statement, rule in passes.RULES or rule is hooks.step, oracle.log[logged:]):
                program.append(statement)
                _admit(draft, statement)
                continue
        if not _replay(draft, program, oracle):
            break
    draft.names.clear()
    return program


def _admit(draft, statement):
    for name in statement.defines:
        if name.startswith("v") and isinstance(draft[name], torch.Tensor):
            draft.live.append(name)


def _replay(draft, program, oracle):
    draft.names.clear()
    draft.names = oracle.start()
    for place, statement in enumerate(program):
        try:
            exec(compiled(statement.source), draft.names)
        except RuntimeError:  # it worked only because a rule had looked at a stale view, and so refreshed it
            del program[place + 1 :]
            return False
    draft.handles = [name for name in draft.handles if name in draft.names]
    return True


def _is_worth_keeping(draft, error, program):
    if isinstance(error, (NotImplementedError, CheckpointError)) or re.search("INTERNAL ASSERT|ZeroTensor", str(error)):
        return False  # a gap in PyTorch, or a matter of what its ops save; not a rule
    if is_stale(str(error)):
        return has_true_gradient(program) and draft.chance(0.4)
    return draft.chance(0.15)


def _within(tensor, bound):
    if not 0 < tensor.numel() <= MOST_ELEMENTS:
        return False
    return all(-bound <= value <= bound for value in tensor.detach().to_dense().flatten().tolist())


def _is_sound(draft, statement, is_pass, logged):
    written = statement.names if is_pass or not statement.defines else statement.defines
    touched = [draft[name] for name in {*written, *(draft.live if is_pass else ())}]
    touched = [value for value in touched if isinstance(value, torch.Tensor)]
    if not all(_within(tensor, LARGEST_VALUE) for tensor in touched):
        return False
    if not is_pass:
        return True
    noted = [value[-1] for _, entry in logged for value in entry if isinstance(value, tuple)]
    if not all(abs(value).max() <= LARGEST_GRADIENT for value in noted if hasattr(value, "max")):
        return False
    owners = {id(tensor): tensor for tensor in touched if _keeps_grad(tensor)}
    gradients = [tensor.grad for tensor in owners.values() if tensor.grad is not None]
    if any(gradient._is_zerotensor() for gradient in gradients):  # it has no memory, and cannot be added to
        return False
    # PyTorch may hand two leaves views of one buffer, and then adds to both at once.
    dense = [gradient for gradient in gradients if not gradient.is_sparse]
    if any(overlap(*pair) for pair in itertools.combinations(dense, 2)):
        return False
    return all(_within(gradient, LARGEST_GRADIENT) for gradient in gradients)


def _keeps_grad(tensor):
    return tensor.retains_grad or is_leaf(tensor)
