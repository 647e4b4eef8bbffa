"""`./dev pin`: solves `pins/NAME.in` into `pins/NAME.lock`."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from devtools import environments
from devtools.common import DevError, output, say
from devtools.environments import BARE_SETS, CONDA_SETS, PINS, PYPI_SETS, specs


def main(names: list[str]) -> int:
    known = CONDA_SETS + PYPI_SETS
    for name in names or known:
        if name not in known:
            raise DevError(f"no package set is called {name}; there are {', '.join(known)}")
        pins = _solve_conda(name) if name in CONDA_SETS else _solve_pypi(name)
        header = f"# Solved from {name}.in by `./dev pin {name}`."
        (PINS / f"{name}.lock").write_text("\n".join([header, *sorted(pins)]) + "\n")
        say(f"{name}.lock has {len(pins)} packages")
    return 0


def _solve_conda(name: str) -> set[str]:
    client = environments.conda_client()
    if not client:
        raise DevError("solving conda-forge pins needs micromamba, mamba or conda on PATH")
    with tempfile.TemporaryDirectory() as scratch:
        create = [client, "create", "--dry-run", "--quiet", "--json", "--prefix", f"{scratch}/new"]
        # Solve for the oldest glibc that Plait supports, whatever this machine has.
        env = environments.caller_environment() | {"CONDA_OVERRIDE_GLIBC": "2.28"}
        plan = output([*create, *environments.CHANNEL_FLAGS, *specs(PINS / f"{name}.in")], env)
    packages = json.loads(plan)["actions"]["LINK"]
    if name in BARE_SETS:
        named = {spec.split("=")[0] for spec in specs(PINS / f"{name}.in")}
        packages = [package for package in packages if package["name"] in named]
    return {f"{p['name']}={p['version']}={p['build_string']}" for p in packages}


def _solve_pypi(name: str) -> set[str]:
    """Solves the base set with the tests' set, so that its NumPy is one that Numba accepts."""
    wanted = specs(PINS / f"{name}.in")
    if name in BARE_SETS:
        return _resolve(["--no-deps", *wanted])
    if name == "python":
        together = _resolve(wanted + specs(PINS / "test.in"))
        return _resolve(wanted, constraints=together)
    base = specs(PINS / "python.lock")
    return _resolve(wanted + base) - set(base)


def _resolve(requirements: list[str], constraints: set[str] | None = None) -> set[str]:
    pip = [f"{environments.toolchain()}/bin/python", "-I", "-m", "pip", "install", "--quiet"]
    flags = ["--dry-run", "--ignore-installed", "--only-binary=:all:", "--report=-"]
    with tempfile.TemporaryDirectory() as scratch:
        limits = Path(scratch, "constraints.txt")
        limits.write_text("\n".join(constraints or []))
        report = output([*pip, *flags, f"--constraint={limits}", *requirements])
    packages = [entry["metadata"] for entry in json.loads(report)["install"]]
    return {f"{p['name'].lower().replace('_', '-')}=={p['version']}" for p in packages}
