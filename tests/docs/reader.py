"""Follows a page as its reader would: each block in turn, in one folder.

docs/development.md gives the rules for those who write pages.
"""

import contextlib
import io
import linecache
import os
import re
import shlex
import subprocess
import sys
import warnings

import numpy as np

import plait
from devtools import environments
from tests.docs.pages import ROOT

# Blocks that are only read: messages, grammars and output that varies.
ONLY_READ = ("text",)

# How each command that is not run begins, and why it is not.
NOT_RUN = {
    "./dev test": "it would run these tests again",
    "./dev stage": "it builds; tests/packaging runs it",
    "./dev wheel": "it builds; tests/packaging runs it",
    "./dev sdk": "it builds; tests/packaging runs it",
    "pip install": "it installs; tests/packaging runs it",
    "sh -c 'g++": "it needs the SDK; tests/packaging builds with pkg-config",
    "cd /tmp/frozen": "it needs the staged package, and takes hours",
    "./dev python -m tests.python.fuzz --device": "it takes hours",
    "./dev python examples/sentence_search.py": "it downloads a model",
    "./dev python examples/classify_image.py": "it downloads a model",
}

_VARIABLES = re.compile(r"""(?:\w+=(?:'[^']*'|"[^"]*"|\S*) +)*""")
_DEV = """case $1 in
  plait | python) exec "$@" ;;
  *) echo "the manual's tests cannot run ./dev $1: list it in NOT_RUN" >&2; exit 1 ;;
esac"""


class SnippetError(Exception):
    pass


def commands(block):
    """Its lines, each with those that a backslash joins to it."""
    return re.findall(r"(?:.*\\\n)*.*\n", block.text)


def excuse(command):
    """The key of NOT_RUN that covers the command, or None."""
    bare = command[_VARIABLES.match(command).end() :]
    return next((start for start in NOT_RUN if bare.startswith(start)), None)


def is_excerpt(block):
    return bool(block.file_name) and (ROOT / block.file_name).is_file()


class CppProgram:
    """Many C++ blocks in one program, since Plait's header takes far longer than any of them."""

    def __init__(self, blocks, folder, library):
        self.blocks = [block for block in blocks if block.tag == "cpp" and not is_excerpt(block)]
        self.path = folder / "snippets"
        compiler = environments.toolchain() / "bin" / "x86_64-conda-linux-gnu-g++"
        flags = ["-std=c++20", "-Wall", "-Werror", "-Wno-unused", f"-I{ROOT}", "-o", self.path]
        linked = [f"-L{library}", f"-Wl,-rpath,{library}", "-lplait", "-Wl,--allow-shlib-undefined"]
        result = subprocess.run(
            [compiler, *flags, "-xc++", "-", *linked],
            input=self._source(),
            capture_output=True,
            text=True,
        )
        if result.returncode != 0:
            raise SnippetError(result.stderr)

    def command(self, block):
        return [self.path, str(self.blocks.index(block))]

    def _source(self):
        include = re.compile(r"^#include .*", re.MULTILINE)
        head = ["#include <cassert>", "#include <cstdlib>", '#include "plait/plait.h"']
        bodies, cases = [], []
        for number, block in enumerate(self.blocks):
            head += include.findall(block.text)
            page, line = block.place.split(":")
            code = f'#line {int(line) + 1} "{page}"\n{include.sub("", block.text)}'
            # Within a namespace, `main` is a function like any other and must return.
            if "int main()" in code:
                code = re.sub(r"\}\s*\Z", "return 0; }", code)
            else:
                code = f"int main() {{ using namespace plait;\n{code}return 0; }}"
            bodies.append(f"namespace block{number} {{\n{code}\n}}")
            cases.append(f"case {number}: return block{number}::main();")
        main = [
            "int main(int, char** words) { switch (std::atoi(words[1])) {",
            *cases,
            "} return 1; }",
        ]
        return "\n".join(head + bodies + main)


class Reader:
    """`folder` is the working directory and the home. `cpp()` gives the CppProgram."""

    def __init__(self, folder, tool, cpp):
        self.folder = folder
        self.cpp = cpp
        self.names = {"__name__": "__main__"}
        self.printed = None
        for name in ("examples", "plait", "tests"):
            (folder / name).symlink_to(ROOT / name)
        programs = folder / ".bin"
        programs.mkdir()
        _write_script(programs / "plait", f'exec {shlex.quote(str(tool))} "$@"')
        _write_script(programs / "python", f'exec {shlex.quote(sys.executable)} "$@"')
        _write_script(folder / "dev", _DEV)
        self.variables = os.environ | {
            "HOME": str(folder),
            "PLAIT_CACHE_DIR": str(folder / ".cache"),
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        }

    def follow(self, blocks):
        for block in blocks:
            try:
                with contextlib.chdir(self.folder):
                    self._take(block)
            except Exception as error:
                raise SnippetError(f"{block.place}: {type(error).__name__}: {error}") from error

    def _take(self, block):
        runners = {
            "python": self._python,
            "cpp": self._cpp,
            "sh": self._shell,
            "plait": self._graph,
        }
        if is_excerpt(block):
            _check_excerpt(block)
        elif block.tag in runners:
            if block.file_name:
                (self.folder / block.file_name).write_text(block.text, encoding="utf-8")
            self.printed = runners[block.tag](block)
        elif block.tag == "output":
            _check_output(block.text, self.printed)
        elif block.tag not in ONLY_READ:
            tags = ", ".join([*runners, "output", *ONLY_READ])
            raise ValueError(f"the tag is {block.tag!r}, and not one of {tags}")

    def _python(self, block):
        name = block.file_name or f"<{block.place}>"
        # A kernel needs its source, which a notebook keeps in the same way.
        linecache.cache[name] = (0, None, block.text.splitlines(True), name)
        names = {"__name__": "__main__"} if block.file_name else self.names
        with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("error")
            exec(compile(block.text, name, "exec"), names)
        return printed.getvalue()

    def _cpp(self, block):
        return self._run(self.cpp().command(block))

    def _shell(self, block):
        for command in filter(excuse, commands(block)):
            for path in re.findall(r"(?<= )(?:examples|tests)/[\w./]+", command):
                if not (ROOT / path).exists():
                    raise FileNotFoundError(path)
        script = "".join(command for command in commands(block) if not excuse(command))
        # `-e` alone lets a command fail unnoticed before `&&`.
        checked = re.sub(r"^(.*&&.*[^\\\n])$", r"\1\n[ $? = 0 ]", script, flags=re.MULTILINE)
        return self._run(["bash", "-e", "-o", "pipefail", "-c", checked])

    def _graph(self, block):
        ir = plait.parse(block.text)
        inputs = {}
        for name, x in ir.inputs.items():
            shape = [extent if isinstance(extent, int) else 4 for extent in x.shape]
            inputs[name] = plait.tensor(np.ones(shape), x.dtype)
        plait.Session(ir).run(inputs)
        return ""

    def _run(self, command):
        result = subprocess.run(
            command,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        if result.returncode != 0:
            raise RuntimeError(f"it ended with status {result.returncode}:\n{result.stdout}")
        return result.stdout


def _write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def _check_excerpt(block):
    quoted = " ".join(block.text.partition("\n")[2].split())
    if quoted not in " ".join((ROOT / block.file_name).read_text().split()):
        raise ValueError(f"{block.file_name} does not have this text")


def _check_output(expected, printed):
    if printed is None:
        raise ValueError("no block before it has run")
    pattern = ".*".join(map(re.escape, expected.strip().split("...")))
    if not re.fullmatch(pattern, printed.strip(), re.DOTALL):
        raise ValueError(f"the block before it printed:\n{printed}")
