"""Turns a value that is past its limit into a phase, a module and an explanation."""

from .limits import Message, Verdict, differing_settings
from .result import Divergence, Phase

_ACTS = {
    "backward": "calls backward()",
    "gradients": "ends a backward pass",
    "update": "calls optimizer.step()",
    "step": "goes on to the next step",
    "end": "ends",
}


def label(about: Message) -> str:
    return f"{about['module']} ({about['module_class']})" if about.get("module") else str(about.get("module_class"))


def relative(value: float, message: Message) -> float:
    scale = message["gap"][2]
    return value / scale if scale else float("inf") if value else 0.0


def of_value(message: Message, verdict: Verdict) -> Divergence:
    role, tensor, step = message["role"], message["tensor"], message["step"]
    culprit = message
    phase: Phase
    if role == "start":
        phase, why = "weights", f"{tensor} starts from other values."
        for side, name in (("ours", "port"), ("theirs", "original")):
            if message[side]["unloaded"]:
                why += f" The {name}'s checkpoint left it unloaded."
    elif role == "input" and message["caller"]:
        phase, culprit = "forward", message["caller"]
        why = f"Its own code, between its submodules, went wrong. {label(message)} only received the differing input."
    elif role == "input":
        phase, culprit = "forward" if message["theirs"]["requires_grad"] else "input", {}
        why = f"{label(message)} is not at fault: it was given a different {tensor} by the code around it."
    elif role == "output":
        phase, why = (
            "forward",
            "It had the original's inputs and weights, so the module itself computes something else.",
        )
    elif role == "loss":
        phase, why = "forward", "Every module's output agrees, so the code that makes the loss from them differs."
    elif role == "gradient":
        phase, why = "backward", f"The forward pass agrees, but the gradient of {tensor} {_how(message)}."
    elif role == "final gradient":
        phase, why = (
            "backward",
            f"The gradient of {tensor} was changed differently after backward(): by clipping or scaling?",
        )
    elif role == "update":
        phase, why = "optimizer", f"From the original's weights and gradients, the update gave another {tensor}."
    else:
        phase, why = (
            "optimizer",
            f"{tensor} was changed differently: by an update made by hand, or as a running statistic.",
        )
    if message["shapes"]:
        why += " The shape is {} in the original and {} in the port.".format(*message["shapes"])
    elif verdict.error == float("inf"):
        why += " NaN or infinity is in other places."
    errors = (message["gap"][1], relative(verdict.error, message), relative(verdict.noise, message))
    found = Divergence(step, phase, why, tensor=tensor, location=message["where"], settings=differing_settings(message))
    found.absolute_error, found.relative_error, found.noise = errors
    return _at(found, culprit)


def trace_gradient(found: Divergence, cut: Message | None, flow: Message | None) -> Divergence:
    """A wrong gradient is seen at a parameter, but may come from further down the graph."""
    if cut is not None:
        side = "port" if cut["theirs"]["requires_grad"] else "original"
        found.location = cut["where"]
        if cut["role"] == "output":
            found.explanation += (
                f" In the {side}, the output of {label(cut)} does not require grad: a detach, or frozen weights?"
            )
            return _at(found, cut)
        inside = f" in the forward of {label(cut['caller'])}," if cut["caller"] else ""
        found.explanation += f" In the {side} the graph is cut{inside} just before {label(cut)}: a detach?"
    elif flow is not None and flow["consumer"]:
        found.explanation += (
            f" The gradient is right at the output of {label(flow['consumer'])}, and wrong at its input."
        )
        found.location = flow["consumer"]["where"]
        return _at(found, flow["consumer"])
    elif flow is not None:
        found.explanation += f" {label(flow)} only received a differing gradient, from the code that uses its output."
        found.location = flow["where"]
    return found


def of_parting(message: Message) -> Divergence:
    acts = (message["theirs"], message["ours"])
    phase: Phase = (
        "optimizer" if "update" in acts and "end" not in acts else "backward" if "end" not in acts else "input"
    )
    why = f"The loops differ: the original {_ACTS[acts[0]]} where the port {_ACTS[acts[1]]}."
    return Divergence(message["step"], phase, why, location=message["where"])


def of_names(message: Message) -> Divergence:
    sides = (("original", message["theirs"]), ("port", message["ours"]))
    why = " ".join(f"Only the {side} has {', '.join(names[:5])}." for side, names in sides if names)
    module = (message["theirs"] or message["ours"])[0].rpartition(".")[0]
    return Divergence(
        message["step"], "weights", why, module, model_class=message["model_class"], location=message["where"]
    )


def _how(message: Message) -> str:
    for side, name in (("ours", "port"), ("theirs", "original")):
        if message[side]["dtype"] is None:
            return f"is missing in the {name}"
    return "differs"


def _at(found: Divergence, about: Message) -> Divergence:
    found.module, found.module_class = about.get("module"), about.get("module_class")
    found.model_class, found.created_at = about.get("model_class"), about.get("made_at")
    return found
