"""Started by its path. Loads this folder as a package under a name that no script uses."""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    folder = sys.path.pop(0) if sys.path[0] == os.path.dirname(__file__) else os.path.dirname(__file__)
    spec = importlib.util.spec_from_file_location("_flowmigrate_probe", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(spec.name + ".launch").main(sys.argv[1])
