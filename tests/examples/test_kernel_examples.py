"""The examples of `plait.lang` agree with NumPy, and save what they say."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import plait.lang as ti
from benchmarks.pretrained import minilm_onnx
from examples import heat_stencil, mandelbrot, nbody, snowballs


@pytest.fixture(autouse=True)
def strict_bounds():
    ti.init(arch=ti.cpu, debug=True)
    yield
    ti.reset()


@pytest.fixture(params=["cpu", "cuda"])
def arch(request, strict_bounds):
    ti.init(arch=request.param, debug=True, enable_fallback=False)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_mandelbrot_colours_each_pixel_by_its_escape_time(arch):
    fractal = mandelbrot.Mandelbrot(30, 45)
    fractal.paint(-0.5, 0.1, 3.0)

    row, column = np.indices((30, 45))
    c = -0.5 + 0.1j + ((column - 22.5) + 1j * (15 - row)) * 3 / 45
    z, steps = np.zeros_like(c), np.zeros(c.shape)
    for _ in range(mandelbrot.MOST_STEPS):
        near = abs(z) < mandelbrot.ESCAPE_RADIUS
        z[near] = z[near] ** 2 + c[near]
        steps += near
    # Longer orbits that escape are chaotic: rounding decides their colour.
    quick, inside = steps < 20, steps == mandelbrot.MOST_STEPS
    time = steps[quick] + 3 - np.log2(np.log(abs(z[quick])))
    colours = 0.5 - 0.5 * np.cos(0.9 * np.sqrt(time)[:, None] + [1.6, 2.1, 2.8])
    assert quick.sum() > 900 and inside.sum() > 200
    np.testing.assert_allclose(fractal.pixels.to_numpy()[quick], colours, atol=1e-4)
    assert not fractal.pixels.to_numpy()[inside].any()


def test_heat_spreads_as_by_slices(arch):
    plate = heat_stencil.Plate(75)
    plate.start()
    u = plate.temperature.to_numpy().astype(np.float64)
    assert set(np.unique(u)) == {heat_stencil.COLD, heat_stencil.HOT}
    for _ in range(20):
        plate.step_twice()
    for _ in range(40):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += heat_stencil.RATE * (around - 4 * u[1:-1, 1:-1])
    np.testing.assert_allclose(plate.temperature.to_numpy(), u, rtol=1e-5)


def test_stars_move_under_the_sum_of_their_forces(arch):
    galaxy = nbody.Galaxy(203)
    galaxy.start()
    mass, x, v = (
        field.to_numpy().astype(np.float64)
        for field in (galaxy.mass, galaxy.position, galaxy.velocity)
    )
    for _ in range(5):
        galaxy.step()
        toward = x[None] - x[:, None]
        cubes = ((toward**2).sum(axis=2) + nbody.SOFTENING**2) ** 1.5
        v += nbody.TIME_STEP * ((mass / cubes)[..., None] * toward).sum(axis=1)
        x += nbody.TIME_STEP * v
    np.testing.assert_allclose(galaxy.velocity.to_numpy(), v, atol=1e-5)
    np.testing.assert_allclose(galaxy.position.to_numpy(), x, atol=1e-5)

    film = np.zeros((64, 64), np.float32)
    galaxy.expose(film)
    # A spot's light, summed over the pixels, is all but the integral of its Gaussian.
    assert film.sum() == pytest.approx(203 * np.pi, rel=2e-3)


def step_of_snow(x, v, gradient, elastic, volume, cells):
    dt, identity = snowballs.TIME_STEP, np.eye(2)
    u, stretch, vt = np.linalg.svd((identity + dt * gradient) @ elastic)
    held = np.clip(stretch, snowballs.LEAST_STRETCH, snowballs.MOST_STRETCH)
    volume = volume * (stretch / held).prod(axis=1)
    elastic = u * held[:, None] @ vt
    area = held.prod(axis=1)[:, None, None]
    stress = 2 * snowballs.SHEAR * (elastic - u @ vt) @ elastic.mT
    stress += snowballs.BULK * area * (area - 1) * identity
    stress *= np.minimum(np.exp(snowballs.HARDENING * (1 - volume)), 4)[:, None, None]

    nodes = (x * cells - 0.5).astype(int)[:, None] + list(np.ndindex(3, 3))
    reach = nodes - x[:, None] * cells
    weights = np.where(abs(reach) < 0.5, 0.75 - reach**2, 0.5 * (1.5 - abs(reach)) ** 2)
    weights, at = weights.prod(axis=2, keepdims=True), (nodes[..., 0], nodes[..., 1])
    mass, momentum = np.zeros((cells, cells, 1)), np.zeros((cells, cells, 2))
    affine = gradient - 4 * dt * cells**2 * stress
    np.add.at(mass, at, weights)
    np.add.at(momentum, at, weights * (v[:, None] + reach / cells @ affine.mT))

    motion = momentum / np.where(mass > 0, mass, 1) - [0, dt * snowballs.GRAVITY]
    place = np.moveaxis(np.indices((cells, cells)), 0, -1)
    motion[(place < snowballs.WALL) & (motion < 0)] = 0
    motion[(place >= cells - snowballs.WALL) & (motion > 0)] = 0
    shares = weights * motion[at]
    v = shares.sum(axis=1)
    return x + dt * v, v, 4 * cells * shares.mT @ reach, elastic, volume


@pytest.mark.parametrize("shift", [(0, 0), (0.2, -0.35)], ids=["in the air", "in a corner"])
def test_snow_follows_the_material_point_method(shift, arch):
    snow = snowballs.Snow(601, 32)
    snow.start()
    snow.position.from_numpy(snow.position.to_numpy() + shift)
    fields = (snow.position, snow.velocity, snow.gradient, snow.elastic, snow.volume)
    state = [field.to_numpy().astype(np.float64) for field in fields]
    for _ in range(30):
        snow.step()
        state = step_of_snow(*state, snow.cells)
    assert state[-1].min() < 0.95  # Some of it has yielded.
    for field, expected in zip(fields, state, strict=True):
        np.testing.assert_allclose(field.to_numpy(), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("name", ["mandelbrot", "heat_stencil", "nbody", "snowballs"])
def test_it_saves_a_picture(name, repository, tmp_path):
    run(sys.executable, repository / "examples" / f"{name}.py", tmp_path / "picture.png")
    pixels = np.asarray(Image.open(tmp_path / "picture.png"))
    assert min(pixels.shape[:2]) >= 512
    assert pixels.min() < 64 and pixels.max() > 192


def small_encoder(folder):
    random = np.random.default_rng(0)
    weights = {"table": random.normal(size=(2000, 20)), "mixing": random.normal(size=(20, 12))}
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "mixing"], ["mixed"]),
            helper.make_node("Tanh", ["mixed"], ["last_hidden_state"]),
        ],
        "encoder",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["texts", "tokens"])
            for name in ("input_ids", "attention_mask", "token_type_ids")
        ],
        [helper.make_tensor_value_info("last_hidden_state", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "encoder.onnx")
    return folder / "encoder.onnx"


@pytest.mark.parametrize("kind", ["small", pytest.param("pretrained", marks=pytest.mark.models)])
def test_a_model_and_its_pooling_run_from_one_file(kind, repository, plait_tool, tmp_path):
    model = small_encoder(tmp_path) if kind == "small" else minilm_onnx()
    saved = tmp_path / "encoder.plait"
    run(sys.executable, repository / "examples" / "pooled_encoder.py", saved, "--model", model)

    ids = np.random.default_rng(1).integers(1000, 2000, (3, 9))
    mask = (np.arange(9) < np.array([[9], [4], [1]])).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    np.savez(tmp_path / "inputs.npz", **inputs)
    run(plait_tool, "run", saved, "-i", tmp_path / "inputs.npz", "-o", tmp_path / "vectors.npy")

    [tokens] = onnxruntime.InferenceSession(model).run(None, inputs)
    sums = (tokens * mask[..., None]).sum(axis=1)
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)
