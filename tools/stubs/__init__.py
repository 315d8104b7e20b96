"""Writes the .pyi files of the modules whose names are made at run time, which editors and type checkers cannot see."""
