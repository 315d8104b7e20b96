"""Cuts a failing program down to the statements that the failure needs."""

from .program import Statement


def _without(program, place):
    """Drops a statement, and those that use what it defined."""
    gone, kept = set(program[place].defines), program[:place]
    for statement in program[place + 1 :]:
        if gone.intersection(statement.names):
            gone.update(statement.defines)
        else:
            kept.append(statement)
    return kept


def _from_scratch(program, place, oracle):
    """Makes a computed tensor directly, so that whatever led to it can go."""
    statement = program[place]
    if len(statement.defines) != 1 or len(statement.names) == 1:
        return None
    (name,) = statement.defines
    found = oracle.run(program[: place + 1]).tensors.get(name, {})
    if "values" not in found:
        return None
    made = f"make({found['shape']}, {place}, torch.{found['values'][0]}{', grad=True' * found['requires_grad']})"
    source = f"{name} = {made}{'' if found['is_leaf'] else '.clone()'}"
    return [*program[:place], Statement("new", source, (name,)), *program[place + 1 :]]


def shrink(program, difference, judge, oracle):
    progress = True
    while progress:
        progress = False
        for simplify in (_without, lambda program, place: _from_scratch(program, place, oracle)):
            for place in reversed(range(len(program))):
                candidate = simplify(program, place) if place < len(program) else None
                found = candidate and judge(candidate)
                if found and found.kind == difference.kind:
                    program, difference, progress = candidate, found, True
    return program, difference
