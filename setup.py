from pathlib import Path

from setuptools import Distribution, find_packages, setup


class MaybeCompiled(Distribution):
    """`make wheel` puts plugins into a copy of the tree. They tie the wheel to one Python and one platform."""

    def has_ext_modules(self) -> bool:
        return Path("flowshim/_native/prebuilt").is_dir()


# The folder migrate/ installs as flowmigrate: a top-level `migrate` would clash with other projects' modules.
setup(
    distclass=MaybeCompiled,
    package_dir={"flowshim": "flowshim", "flowmigrate": "migrate"},
    packages=[
        *find_packages(include=["flowshim", "flowshim.*"]),
        *(name.replace("migrate", "flowmigrate", 1) for name in find_packages(include=["migrate", "migrate.*"])),
    ],
)
