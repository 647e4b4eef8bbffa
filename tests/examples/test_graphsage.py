"""The GraphSAGE example, from Python, the tool and C++."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import plait
from devtools import environments
from examples import graphsage
from tests.examples.test_examples import devices_of, stdout_of
from tests.python.support import raises

NODES = 3000
RANDOM = np.random.default_rng(0)
NETWORK = graphsage.random_network(NODES, 8, RANDOM)
FEATURES = RANDOM.standard_normal((NODES, 20), np.float32)
LAYERS = graphsage.random_layers([20, 32, 7], RANDOM)
INDPTR, INDICES = NETWORK.indptr.numpy(), NETWORK.indices.numpy()
DEGREES = np.diff(INDPTR)
# With the node that has the most neighbours, and one that has none.
SEEDS = RANDOM.permutation(
    np.union1d([DEGREES.argmax(), DEGREES.argmin()], np.arange(0, NODES, 31))
)


def model(*fanouts):
    return graphsage.graphsage(NETWORK, FEATURES, LAYERS, fanouts)


def batch(seeds, random_seed=0):
    return {"seeds": np.array(seeds, np.int64), "random_seed": np.array(random_seed)}


def scipy_scores(_folder):
    shares = 1 / np.repeat(DEGREES, DEGREES)
    mean = scipy.sparse.csr_array((shares, INDICES, INDPTR), (NODES, NODES))
    first, second = LAYERS
    h = np.maximum(FEATURES @ first.own + mean @ FEATURES @ first.neighbours + first.bias, 0)
    return h @ second.own + mean @ h @ second.neighbours + second.bias


def geometric_scores(folder):
    weights = {f"{k}{i}": v for i, layer in enumerate(LAYERS) for k, v in layer._asdict().items()}
    np.savez(folder / "model.npz", indptr=INDPTR, indices=INDICES, features=FEATURES, **weights)
    python, env = environments.geometric_python()
    script = Path(__file__).with_name("geometric_sage.py")
    subprocess.run([*python, script, "model.npz", "scores.npy"], cwd=folder, env=env, check=True)
    return np.load(folder / "scores.npy")


@pytest.fixture(
    scope="module", params=[scipy_scores, pytest.param(geometric_scores, marks=pytest.mark.models)]
)
def expected(request, tmp_path_factory):
    """The scores of all the nodes, with every neighbour taken."""
    return request.param(tmp_path_factory.mktemp("oracle"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("graphsage") / "all.plait"
    model(-1, -1).save(path)
    return path


@pytest.fixture(scope="module")
def sampling():
    return plait.Session(model(5, 3), threads=1)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("device", ["cpu", "cpu:generated", "reference"])
def test_every_neighbour_from_python(saved, expected, device):
    assert DEGREES[SEEDS].min() == 0 and DEGREES[SEEDS].max() > 100
    session = plait.Session(plait.load(saved), device)
    for seeds in (SEEDS, [DEGREES.argmax()], [DEGREES.argmin()], []):
        assert_close(session.run(batch(seeds))["scores"], expected[seeds])
    assert session.report()["compilations"] == 1


@pytest.mark.parametrize("fanouts", [(-1, -1), (5, 3)], ids=["all", "sampled"])
def test_a_gpu_alone_gives_what_the_cpu_does(fanouts, gpu_device):
    ir = model(*fanouts)
    session, cpu = plait.Session(ir, gpu_device), plait.Session(ir, "cpu")
    for seeds in (SEEDS, [DEGREES.argmin()], []):
        assert_close(session.run(batch(seeds, 4))["scores"], cpu.run(batch(seeds, 4))["scores"])
    assert devices_of(session) == {gpu_device}


def test_every_neighbour_from_the_tool(saved, expected, plait_tool, tmp_path):
    np.savez(tmp_path / "in.npz", **batch(SEEDS))
    stdout_of(plait_tool, "run", saved, "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert_close(np.load(tmp_path / "out.npz")["scores"], expected[SEEDS])


def test_every_neighbour_from_cpp(saved, expected, built_examples):
    nodes = [*SEEDS, SEEDS[0]]
    lines = stdout_of(built_examples / "classify_nodes", saved, *map(str, nodes)).splitlines()
    heads, scores = zip(*(line.split(":") for line in lines), strict=True)
    assert list(heads) == [f"node {node}, class {expected[node].argmax()}" for node in nodes]
    assert_close(np.array([line.split() for line in scores], float), expected[nodes])


def test_a_fanout_beyond_every_degree_takes_all(expected):
    most = int(DEGREES.max())
    assert_close(plait.Session(model(most, most)).run(batch(SEEDS, 9))["scores"], expected[SEEDS])


def test_batches_of_any_size_compile_once(sampling):
    random = np.random.default_rng(1)
    for step, size in enumerate([1, 0, NODES, *random.integers(0, 300, 200)]):
        scores = sampling.run(batch(random.permutation(NODES)[:size], step))["scores"]
        assert scores.shape == (size, 7) and np.isfinite(scores).all()
    assert sampling.report()["compilations"] == 1


def test_the_sample_depends_on_the_random_seed_and_not_on_the_threads(sampling):
    seeds = np.arange(NODES)
    scores = sampling.run(batch(seeds, 4))["scores"]
    assert not np.array_equal(sampling.run(batch(seeds, 5))["scores"], scores)
    for threads in (2, 5):
        session = plait.Session(model(5, 3), threads=threads)
        np.testing.assert_array_equal(session.run(batch(seeds, 4))["scores"], scores)


def test_a_node_that_does_not_exist_is_named(sampling, saved, built_examples):
    with raises(IndexError, f"sample_neighbors.* {NODES} "):
        sampling.run(batch([0, NODES]))
    for word, status in {"-7": 1, "7th": 2}.items():
        command = [built_examples / "classify_nodes", saved, word]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (status, "") and word in done.stderr


def test_the_script_writes_what_the_tool_runs(repository, plait_tool, tmp_path):
    path = tmp_path / "sage.plait"
    script = repository / "examples" / "graphsage.py"
    printed = stdout_of(sys.executable, script, path, "--nodes", "500", "--fanouts", "4", "-1")
    assert printed.endswith("batches: 20, compilations: 1\n")
    stdout_of(plait_tool, "run", path, "-i", tmp_path / "sage.npz", "-o", tmp_path / "out.npz")
    from_python = plait.Session(plait.load(path)).run(dict(np.load(tmp_path / "sage.npz")))
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["scores"], from_python["scores"])
