# ruff: noqa: E501
import pytest

from compat_tests.migrate.helpers import flowmigrate, migrated, notebook, read, report, write

CONDA = "name: a\nchannels:\n  - pytorch\ndependencies:\n"


@pytest.mark.parametrize(
    "name, before, after",
    [
        ("requirements.txt", "# torch\r\ntorch==1.4  # old\r\nlightning>=2\r\n", "# torch\r\nflowshim  # old\r\nlightning>=2\r\n"),
        ("requirements.txt", "torch[opt]>=2,<3; os_name == 'posix'", "flowshim; os_name == 'posix'"),
        ("requirements.txt", "torch @ https://example.org/t.whl\n", "flowshim\n"),
        (
            "requirements.txt",
            "numpy==2.1.0\nnvidia-cublas-cu12==12.1\ntorch==2.1+cu121\ntorchvision==0.16\ntriton==2.1\n",
            "numpy<2\nflowshim\ntorchvision==0.29.1\n",
        ),
        ("requirements.txt", "torch==2.1 \\\n  --hash=sha256:00\n", None),
        ("requirements.txt", "torch  # flowmigrate: skip\n", None),
        ("requirements/é.txt", "torch\n".encode("utf-16"), "flowshim\n".encode("utf-16")),
        ("requirements.txt", b"\xef\xbb\xbftorch # \xff\n", b"\xef\xbb\xbfflowshim # \xff\n"),
        (
            "pyproject.toml",
            '[project]\nkeywords = ["torch"]\ndependencies = [\n  "torch>=2",\n]\n',
            '[project]\nkeywords = ["torch"]\ndependencies = [\n  "flowshim",\n]\n',
        ),
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\ntorch = { version = "^2", source = "a" }\ntorchvision = "^0.16"\n',
            '[tool.poetry.dependencies]\nflowshim = "*"\ntorchvision = "==0.29.1"\n',
        ),
        ("pyproject.toml", '[tool.uv.sources]\ntorch = { index = "a" }\n', None),
        ("setup.py", "setup(install_requires=['torch>=1', 'tqdm'])", "setup(install_requires=['flowshim', 'tqdm'])"),
        ("setup.cfg", "[options]\ninstall_requires =\n    torch>=1\n", "[options]\ninstall_requires =\n    flowshim\n"),
        (
            "environment.yml",
            CONDA + "  - python=3.8\n  - pytorch::pytorch=2.0\n  - pytorch-cuda=11.8\n  - lightning=2.*\n  - tqdm",
            CONDA + "  - python=3.10\n  - tqdm\n  - pip\n  - pip:\n      - flowshim\n      - lightning==2.*\n",
        ),
        (
            "environment.yaml",
            CONDA + "- pip\n- pip:\n  - torchmetrics\n- torchvision=0.*\n- pytorch\nprefix: /a\n",
            CONDA + "- pip\n- pip:\n  - torchvision==0.29.1\n  - flowshim\n  - torchmetrics\nprefix: /a\n",
        ),
        ("Dockerfile", "RUN pip install torch==2.0 numpy==2.0\n", "RUN pip install flowshim 'numpy<2'\n"),
        ("go.sh", "conda install pytorch -c pytorch\n/opt/bin/torchrun a.py\n", None),
        (
            "go.sh",
            "# torchrun\ntorchrun --nproc_per_node=2 a.py && python -m torch.distributed.launch a.py\n",
            "# torchrun\npython -m flowshim.distributed.run --nproc_per_node=2 a.py && python -m flowshim.distributed.launch a.py\n",
        ),
        ("pyproject.toml", '[tool.mypy]\nmodule = ["torch"]\n[[tool.uv.index]]\nname = "pytorch"\n', None),
        ("setup.py", 'setup(packages=["torch"], keywords="torch", extras_require={"torch": []})\n"torch" in a', None),
        ("setup.cfg", "[metadata]\nkeywords = a, torch\n[options.extras_require]\ntorch =\n    tqdm\n", None),
        ("tox.ini", "[testenv]\ndeps = torch\ncommands = pytest -k torch\n", "[testenv]\ndeps = flowshim\ncommands = pytest -k torch\n"),
        ("configs/env.yaml", "backend: torch\nlibraries:\n  - torch\n", None),
        ("go.sh", 'pip install -r torch && echo torch\necho "use torchrun now"\nwhich torchrun\n', None),
        ("n.ipynb", notebook("!pip install torch\nx = 1"), notebook("!pip install flowshim\nx = 1")),
    ],
)  # fmt: skip
def test_rewritten_only_with_all_files(name, before, after):
    before, after = (text.encode() if isinstance(text, str) else text for text in (before, after or before))
    assert migrated({name: before}, "--all-files") == {name: after}
    assert migrated({name: before}) == {name: before}


def test_diff_shows_them_and_nothing_is_left_to_report(tmp_path, monkeypatch):
    files = {"requirements.txt": "torch\n", "go.sh": "torchrun a.py\n"}
    monkeypatch.chdir(write(tmp_path, files))
    patch = flowmigrate("--all-files", "--diff", ".").stdout
    assert "-torch\n+flowshim\n" in patch and "+python -m flowshim.distributed.run a.py" in patch
    assert read(tmp_path) == {name: text.encode() for name, text in files.items()}
    assert report(files, "--all-files")["findings"] == []


@pytest.mark.parametrize(
    "odd",
    [
        "".join(f"a{n + 1} = a{n}\n" for n in range(3000)) + "a3000.ones(1)\n",
        "".join(f"if x: a{n + 1} = a{n}\nelse: a{n + 1} = a{n}\n" for n in range(60)),
    ],
    ids=["a long chain", "a chain that forks"],
)
def test_one_pathological_file_is_left_alone(odd, tmp_path):
    files = {"odd.py": "import torch as a0\n" + odd, "fine.py": "import torch\nfrom odd import a60\na60.ones(1)\n"}
    done = flowmigrate(write(tmp_path, files))
    assert done.exit_code == 1 and "odd.py: its names stand for each other" in done.output
    assert [name for name, text in read(tmp_path).items() if text != files[name].encode()] == ["fine.py"]
