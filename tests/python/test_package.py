"""The package as a whole: its generated files, its stub, its import and its exit."""

import ast
import enum
import pickle
import subprocess
import sys

import plait
from plait import _plait, _reference, ops


def test_the_generated_files_are_current(repository):
    for path, content in _reference.generated_files().items():
        committed = (repository / path).read_text(encoding="utf-8")
        assert committed == content, f"{path} is stale: run ./dev python -m plait._reference"


def test_every_op_is_documented():
    assert [name for name in ops.__all__ if not getattr(ops, name).__doc__] == []


def declared(body):
    """The names that a stub's module or class declares, with the bodies of its classes."""
    names = {}
    for statement in body:
        if isinstance(statement, ast.AnnAssign):
            names[statement.target.id] = None
        elif isinstance(statement, ast.Assign):
            names[statement.targets[0].id] = None
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names[statement.name] = statement.body if isinstance(statement, ast.ClassDef) else None
    return {name: body for name, body in names.items() if not name.startswith("__")}


def test_the_extensions_stub_has_its_names(repository):
    stub = declared(ast.parse((repository / "python/plait/_plait.pyi").read_text()).body)
    del stub["_Report"], stub["_M"]
    assert set(stub) == {name for name in vars(_plait) if not name.startswith("__")}
    for name, body in stub.items():
        if body is not None:
            kind = getattr(_plait, name)
            keys = kind.__members__ if issubclass(kind, enum.Enum) else vars(kind)
            members = {key for key in keys if not key.startswith("__")}
            assert set(declared(body)) == members, name


def test_errors_survive_pickling():
    for name in plait.__all__:
        if name.endswith("Error"):
            error = pickle.loads(pickle.dumps(getattr(plait, name)("message")))
            assert (type(error).__name__, str(error)) == (name, "message")
            assert isinstance(error, plait.Error)


def test_import_is_lean_and_exit_is_silent():
    script = """
import sys, threading
import numpy as np, plait
assert not {"ml_dtypes", "onnx", "plait.lang", "scipy"} & sys.modules.keys()
assert "libplait_device" not in open("/proc/self/maps").read()

# Every kind of object is still alive at exit, and so is a running thread.
tensor = plait.from_dlpack(np.ones(3, np.float32))
capsule, array = tensor.__dlpack__(), (tensor + 1).numpy()
compiled = plait.compile(lambda x: x * tensor)
compiled(tensor)
def spin():
    while True:
        compiled(array)
threading.Thread(target=spin, daemon=True).start()
plait.Ir().main_graph.__enter__()
x = plait.input(("n",), plait.bfloat16)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
