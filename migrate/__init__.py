"""The flowmigrate command: the codemod, and `run`, `verify` and `doctor`."""
