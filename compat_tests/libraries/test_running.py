"""The command that runs the jobs, and what the docs say of them. `make libraries` runs the jobs themselves."""

import re

import pytest

from compat_tests.libraries import table
from compat_tests.libraries.catalog import Job, all_jobs, is_older, shared_pins
from compat_tests.libraries.running import problem_with

IS_PYTORCH = "import sys, torch; is_pytorch = 'flowshim' not in sys.modules\n"


def job(folder, name, needs):
    (folder / name).write_text(f'# needs: {needs}\n"""It runs."""\n')
    return Job.read(folder / name)


@pytest.mark.parametrize(
    ("printed", "problem"),
    [
        ("[1 + 1e-4 * is_pytorch]", None),
        ("[1.0, 2.0 + is_pytorch]", "1 of 2 numbers differ, first 2 for 3"),
        pytest.param("[1.0] * (1 + is_pytorch)", "1 numbers for PyTorch's 2", marks=pytest.mark.long),
        pytest.param(
            "[1 / is_pytorch]", "flowshim failed: ZeroDivisionError: division by zero", marks=pytest.mark.long
        ),
    ],
)
def test_a_job_is_judged_by_its_numbers(tmp_path, printed, problem):
    (tmp_path / "job.py").write_text(f"{IS_PYTORCH}print('result:', {printed})")
    assert problem_with(tmp_path / "job.py") == problem


def test_an_older_release_stays_out_of_the_environment(tmp_path):
    jobs = [job(tmp_path, "new.py", "Some_Name==10.0"), job(tmp_path, "old.py", "some-name==9.1 other==1")]
    assert [is_older(each, jobs) for each in jobs] == [False, True]
    assert shared_pins(jobs) == {"some-name": "10.0"}
    with pytest.raises(ValueError, match="bare.py must start with"):
        job(tmp_path, "bare.py", "unpinned")


def test_a_failure_shows_in_the_table_and_the_rest_of_the_page_stays(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"before\n{table.text([])}| old |\n\nafter\n")
    table.write([(job(tmp_path, "a.py", "a==1"), "x | y")], page)
    assert re.fullmatch(r"before\n.*\n.*\n\| a \| 1 \| \[It runs\].* \| no: x \\\| y \|\n\nafter\n", page.read_text())


def test_the_table_has_every_job_and_the_readme_claims_no_more():
    jobs = all_jobs()
    assert table.text([(each, None) for each in jobs]) in table.PAGE.read_text()
    readme = " ".join((table.PAGE.parents[1] / "README.md").read_text().split())
    names, others = re.search(r"Small jobs on unchanged (.*?) and (\d+) other libraries", readme).groups()
    named, tried = set(names.lower().split(", ")), {each.library[0] for each in jobs}
    assert named <= tried and int(others) == len(tried - named)
