"""With --strict-skips, a skip fails unless it is listed here. Only a fact about the machine belongs in the list."""

import pytest

# (where the test's id starts, a part of the skip's reason, why that is allowed)
ALLOWED = [
    ("compat_tests/embedding/test_table.py", "there is a GPU", "it tests the refusal on a machine without one"),
    ("compat_tests/models/", "../shared/data/umls is not here", "the data is no part of the repository"),
    ("compat_tests/migrate/verify/test_programs.py", "it needs ../shared", "the programs are other people's"),
    ("compat_tests/native/test_loading.py", "this CPU lacks", "an instruction set runs only where the CPU has it"),
    ("compat_tests/", "`unshare -rn` is not allowed here", "many containers forbid user namespaces"),
    ("compat_tests/embedding/test_snapshots.py", "cannot mount a small file system", "that needs a user namespace"),
]


def _judged(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(report.nodeid.startswith(place) and part in reason for place, part, _ in ALLOWED):
            report.outcome, report.longrepr = "failed", f"compat_tests/skips.py does not allow this skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _judged((yield))
