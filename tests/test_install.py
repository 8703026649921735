"""The README's two commands, run against stand-ins for uv and python3."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

ROOT = Path(__file__).parents[1]
UV = 'printf "%s\\n" "$@" > "$HOME/arguments"'

pytestmark = pytest.mark.parametrize("script", ["quickstart.sh", "test.sh"])


def run(script, home, programs, **variables):
    shutil.copytree(ROOT / "tools", home / "tools")
    (home / "bin").mkdir()
    (home / "bin/dirname").symlink_to(shutil.which("dirname"))
    for name, body in programs.items():
        (home / name).write_text(f"#!/bin/sh\n{body}\n")
        (home / name).chmod(0o755)
    variables |= {"PATH": str(home / "bin"), "HOME": str(home)}
    return subprocess.run(
        [shutil.which("bash"), home / "tools" / script], env=variables, capture_output=True, text=True
    )


def requested_python(home):
    arguments = (home / "arguments").read_text().splitlines()
    assert "--locked" in arguments
    return arguments[arguments.index("--python") + 1]


def lacking_wheels(minor):
    """The locked packages that have wheels for Linux on x86-64, but at no version one for this Python."""
    fitting = [*cpython_tags((3, minor), [f"cp3{minor}"], ["any"]), *compatible_tags((3, minor), None, ["any"])]
    built, usable = set(), set()
    for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]:
        for wheel in package.get("wheels", []):
            for tag in parse_wheel_filename(wheel["url"].rpartition("/")[2])[3]:
                if tag.platform == "any" or ("manylinux" in tag.platform and tag.platform.endswith("x86_64")):
                    built.add(package["name"])
                    if any((tag.interpreter, tag.abi) == (fit.interpreter, fit.abi) for fit in fitting):
                        usable.add(package["name"])
    return built - usable


def test_the_python_asked_for_has_wheels_for_the_lock(script, tmp_path):
    assert run(script, tmp_path, {"bin/uv": UV}).returncode == 0
    request = SpecifierSet(requested_python(tmp_path).removeprefix("cpython"))
    minors = [minor for minor in range(8, 20) if f"3.{minor}" in request]
    assert minors
    assert {minor: names for minor in minors if (names := lacking_wheels(minor))} == {}


def test_a_python_that_the_user_names_wins(script, tmp_path):
    run(script, tmp_path, {"bin/uv": UV}, UV_PYTHON="/my python")
    assert requested_python(tmp_path) == "/my python"


def test_with_no_such_python_it_says_what_to_do_and_installs_nothing(script, tmp_path):
    result = run(script, tmp_path, {"bin/uv": f"{UV}; exit 2"})
    assert result.returncode == 1
    assert "needs Python 3.11, 3.12 or 3.13" in result.stderr
    assert "--locked" not in (tmp_path / "arguments").read_text()


@pytest.mark.parametrize("programs", [{}, {"bin/python3": "exit 1"}])
def test_with_no_uv_and_no_pip_it_says_what_to_do(script, tmp_path, programs):
    result = run(script, tmp_path, programs)
    assert result.returncode == 1
    assert "Install uv, or pip" in result.stderr
