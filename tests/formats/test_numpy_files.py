"""Arrays that NumPy wrote pass through the tool, and NumPy reads them back."""

import io
import itertools
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest

DTYPES = [*map(np.dtype, "?bhilBHILefd"), np.dtype(ml_dtypes.bfloat16)]
SHAPES = [(), (0,), (5,), (2, 0, 3), (2, 3, 4)]


def sample(dtype, shape):
    random = np.random.default_rng(0)
    if dtype.kind in "biu":
        values = random.integers(0, 2 if dtype.kind == "b" else 2**63, shape)
    else:
        values = random.normal(size=shape)
    return np.asarray(values).astype(dtype)


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.fixture
def run(plait_tool, tmp_path):
    """Runs the graph that gives back inputs like `arrays`, on the `-i` arguments `sources`."""

    def run(arrays, *sources):
        inputs = ", ".join(f'%"{k}": {v.dtype.name}{list(v.shape)}' for k, v in arrays.items())
        outputs = "\n".join(f'output "{name}" = %"{name}"' for name in arrays)
        graph = tmp_path / "identity.plait.txt"
        graph.write_text(f"graph main({inputs}) {{ {outputs} }}", encoding="utf-8")
        command = [plait_tool, "run", graph, "--device", "reference", "-o", "out.npz"]
        for source in sources:
            command += ["-i", source]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def check(run, tmp_path):
    def check(arrays, *sources):
        result = run(arrays, *sources)
        assert result.returncode == 0, result.stderr
        with np.load(tmp_path / "out.npz") as loaded:
            assert sorted(loaded.files) == sorted(arrays)
            for name, array in arrays.items():
                plain = array.astype(array.dtype.newbyteorder("="), order="C")
                assert loaded.zip.read(name + ".npy") == npy_bytes(plain), name
                assert loaded[name].shape == array.shape

    return check


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_dtype_shape_and_order(check, tmp_path, save):
    arrays = {}
    for i, (dtype, shape, order) in enumerate(itertools.product(DTYPES, SHAPES, "CF")):
        arrays[f"a{i}"] = sample(dtype, shape).copy(order)
        if dtype.kind != "V":
            arrays[f"swapped{i}"] = arrays[f"a{i}"].astype(dtype.newbyteorder(">"))
    arrays["größe/0"] = sample(np.dtype("f4"), (300, 1001))
    arrays["zeros"] = np.zeros(3_000_000, "u1")
    save(tmp_path / "in.npz", **arrays)
    check(arrays, "in.npz")


def test_every_version(check, tmp_path):
    arrays = {f"v{major}": sample(np.dtype("i2"), (major, 3)) for major in (1, 2, 3)}
    for name, array in arrays.items():
        (tmp_path / f"{name}.npy").write_bytes(npy_bytes(array, (len(array), 0)))
    check(arrays, *(f"{name}={name}.npy" for name in arrays))


def test_zip64(check, tmp_path, monkeypatch):
    arrays = {name: sample(np.dtype("f8"), (40,)) for name in "ab"}
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        np.savez(tmp_path / "in.npz", **arrays)
    assert b"PK\x06\x06" in (tmp_path / "in.npz").read_bytes()
    check(arrays, "in.npz")


def test_archive_zipped_by_hand(check, tmp_path):
    x = sample(np.dtype("f4"), (3,))
    with zipfile.ZipFile(tmp_path / "in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"PK\x05\x06, the signature of the record before this comment"
        archive.mkdir("folder")
        archive.writestr("x.npy", npy_bytes(x))
        archive.writestr("__MACOSX/._x.npy", b"\0\5\x16\7")
    check({"x": x}, "in.npz")


@pytest.mark.parametrize(
    ("array", "kind"),
    [
        (np.array([{}, 1], object), "pickled Python objects"),
        (np.array(["a"]), "strings"),
        (np.array([1j]), "complex numbers"),
        (np.array([0], "M8[s]"), "dates"),
        (np.array([1], np.longdouble), "floats of another width"),
        (np.zeros(1, [("a", "f4")]), "records with named fields"),
    ],
)
def test_other_arrays_are_refused(run, tmp_path, array, kind):
    np.savez(tmp_path / "in.npz", x=array)
    result = run({"x": np.zeros(1)}, "in.npz")
    assert result.returncode == 1
    assert 'in.npz: the member "x.npy": expected an array of booleans' in result.stderr
    assert f"got {kind}" in result.stderr


def test_other_compression_is_refused(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", npy_bytes(np.zeros(1)))
    result = run({"x": np.zeros(1)}, "in.npz")
    assert result.returncode == 1
    assert "stored or deflated, got compression method 12" in result.stderr
