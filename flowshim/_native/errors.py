class Unavailable(Exception):
    """The plugin cannot be had here. The message says why, and what would mend it."""


class BuildFailed(Unavailable):
    """All that a build needs is there, and it gave no plugin that loads."""
