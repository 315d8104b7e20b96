"""A rule takes the draft and returns the source of one statement. A module's RULES gives their weights."""

from . import functions, hooks, images, passes, threads, values, views, writes

# The rules, their weight together, and the share of programs that use them.
FAMILIES = [
    (values.RULES, 5, 1.0),
    (views.RULES, 5, 0.85),
    (writes.RULES, 5, 0.75),
    (passes.RULES, 2.5, 0.9),
    (hooks.RULES, 3, 0.5),
    (functions.RULES, 3, 0.45),
    (images.RULES, 4, 0.25),
    (values.SUBCLASS_RULES, 1, 0.15),
    (threads.RULES, 2, 0.25),
]
