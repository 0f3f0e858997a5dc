"""Stops a build that would leave out parts of the package. pyproject.toml has the settings."""

from pathlib import Path

from setuptools import setup

LINKS = ("hostcheck/collectors", "hostcheck/rules", "hostcheck/units")

if broken := [link for link in LINKS if not Path(__file__).parent.joinpath(link).is_dir()]:
    raise SystemExit(
        f"Cannot build hostcheck: this checkout has lost its symbolic links ({', '.join(broken)}). "
        "Clone it again with `git clone -c core.symlinks=true`, on a file system that supports them."
    )
setup()
