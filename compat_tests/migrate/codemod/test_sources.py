import json

import pytest

from compat_tests.migrate.helpers import flowmigrate, migrated, notebook, read, report, write

OLD, NEW = b"import torch", b"import flowshim as torch"
SOURCES = {
    "mixed line ends": b"a = 1\r\nb = 2\rimport torch\nc = 3",
    "bom and cookie": b"\xef\xbb\xbf# coding: utf-8\nimport torch\n",
    "cookie on line 2": b"#!/usr/bin/python \xe9\r# -*- coding: latin-1 -*-\rs = '\xe9'; import torch\r",
    "emacs cookie": b"# -*- coding: utf-8-unix -*-\nimport torch\n",
    "two spellings": b"# coding: cp932\ns = '\x87\x90'; import torch\n",
    "separators that are not line ends": "s = '\u2028\x85\x0b'\n\x0cimport torch\n".encode(),
    "long sum": b"import torch\nx = " + b" + ".join([b"a"] * 20000),
    "long chain": b"import torch\nx = torch.ones(1)" + b".sum()" * 3000,
    "generics": b"class A[\n T,\n](B): ...\ndef f[T](*a: *T) -> A[*T]: ...\ntype C[T] = (\n int)\nimport torch\n",
    "except star": b"try: pass\nexcept* ValueError:\n def f[T](): import torch\n",
    "nested quotes": b"import torch\nf'{a['b']} {f'{c}'}'\n",
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_other_byte_stays(name):
    assert migrated({"a.py": SOURCES[name]}) == {"a.py": SOURCES[name].replace(OLD, NEW)}


@pytest.mark.parametrize(
    "name, content, reason",
    [
        ("a.py", b"import torch\nprint 'a'", "a.py:2:1: it looks like Python 2"),
        ("a.py", b"import torch\ntry: pass\nexcept E, e: pass", "Python 2"),
        ("a.py", b"import torch\nx.cuda(async=True)", "non_blocking"),
        ("a.py", b"import torch\ns = '\xff'", "a.py:2:1: it is not valid utf-8"),
        ("a.py", b"# coding: nonsense\nimport torch", "unknown encoding"),
        ("a.py", "import torch".encode("utf-16"), "UTF-16"),
        ("a.py", b"import torch\n\0", "not valid Python"),
        ("a.py", b"import torch\n" + b"#" * (5 << 20), "limit of 5 MiB"),
        ("a.ipynb", b'["import torch"]', "not a valid notebook"),
        ("a.ipynb", notebook("import torch\nprint 'a'").encode(), "a.ipynb:cell 1:2:1"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named_and_the_rest_goes_on(tmp_path, name, content, reason):
    result = flowmigrate(write(tmp_path, {name: content, "b.py": OLD}))
    assert (result.exit_code, read(tmp_path)) == (1, {name: content, "b.py": NEW})
    assert reason in result.output


def test_notebook():
    before = notebook(
        "%matplotlib inline\n!echo it's (\nimport torch\nfrom torch.autograd import Variable\nimport timm",
        "%%bash\nimport torch",
        "%%time\nfiles = !ls\nfor f in files:\n    !cat {f}\nn = (5\n % 2)\ntorch.ones?",
        "s = '😀\"'; y = Variable(\n x)\n%time import torch.nn as nn",
        "not python at all",
        "  import torch as T",
    )
    after = notebook(
        "%matplotlib inline\n!echo it's (\nimport flowshim as torch\nimport flowshim.redirect\nimport timm",
        "%%bash\nimport torch",
        "%%time\nfiles = !ls\nfor f in files:\n    !cat {f}\nn = (5\n % 2)\ntorch.ones?",
        "s = '😀\"'; y = (\n x\n).detach()\n%time import flowshim.nn as nn",
        "not python at all",
        "  import flowshim as T",
    )
    assert migrated({"n.ipynb": before})["n.ipynb"].decode() == after


def test_notebook_outputs_and_prose_stay():
    cells = [
        {"cell_type": "markdown", "source": "import torch"},
        {"outputs": [{"source": "import torch"}], "source": "import torch\ntorch.fft", "cell_type": "code"},
    ]
    files = {"n.ipynb": json.dumps({"cells": cells}), "r.ipynb": notebook("import torch", kernelspec={"language": "R"})}
    assert [(f["cell"], f["line"]) for f in report(files)["findings"]] == [(2, 2)]
    cells[1]["source"] = "import flowshim as torch\ntorch.fft"
    assert migrated(files) == {"n.ipynb": json.dumps({"cells": cells}).encode(), "r.ipynb": files["r.ipynb"].encode()}
