import tomllib

from tests.processes import ROOT


def test_every_source_directory_is_a_package_of_the_wheel():
    """The list is explicit because `network` installs under another name, which package discovery cannot do."""
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    sources = [*(ROOT / "tfparser").rglob("*.py"), *(ROOT / "network").rglob("*.py")]
    directories = {path.parent.relative_to(ROOT) for path in sources}
    expected = {".".join(("tfparser", *path.parts)).replace("tfparser.tfparser", "tfparser") for path in directories}
    assert set(packages) == expected
