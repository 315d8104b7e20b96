from setuptools import find_packages, setup

# The folder migrate/ installs as flowmigrate: a top-level `migrate` would clash with other projects' modules.
setup(
    package_dir={"flowshim": "flowshim", "flowmigrate": "migrate"},
    packages=[
        *find_packages(include=["flowshim", "flowshim.*"]),
        *(name.replace("migrate", "flowmigrate", 1) for name in find_packages(include=["migrate", "migrate.*"])),
    ],
)
