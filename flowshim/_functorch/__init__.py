"""torch._functorch, as far as libraries reach into it."""
