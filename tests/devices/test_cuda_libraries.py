"""What goes to cuBLASLt and cuDNN, and what runs when they will not or cannot."""

import os
import subprocess

import numpy as np
import pytest

import plait
from bundle.library_paths import PATHS, check, check_claim, check_tf32, ways_of
from devtools import cuda
from plait import ops
from tests.devices.cuda_support import count_calls, on_stand_in
from tests.python.support import assert_same, build, raises

CLAIMED = [name for name, (path, _) in PATHS.items() if path.library]
# One dtype of each path, in turn.
SOME = [
    f"{path.name}, {path.dtypes[i % len(path.dtypes)]}"
    for i, path in enumerate({p.name: p for p, _ in PATHS.values() if p.library}.values())
]
FUSED = [
    "bias, float32",
    "bias, float64",
    "relu of NaN, bfloat16",
    "gelu_tanh, float16",
    "residual block, float16",
]


def ways(name, check=check):
    return ways_of(check(name), PATHS[name][0].library)


@pytest.mark.parametrize("name", PATHS)
def test_a_library_takes_it_whole(name):
    for way in check_claim(name):
        assert way.startswith(PATHS[name][0].library), way


@on_stand_in(STAND_IN_LIBRARIES="decline")
def test_generated_code_runs_what_a_library_declines():
    for name in CLAIMED if os.environ.get("PLAIT_TEST_FULL") == "1" else SOME:
        for way in ways(name):
            assert (
                way.startswith("generated code (") and f"since {PATHS[name][0].library} " in way
            ), way


@on_stand_in(STAND_IN_LIBRARIES="no-epilogues")
def test_a_kernel_does_the_epilogue_that_a_library_declines():
    for name in [*FUSED, "bias and residual, float32"]:
        assert all("and then generated code for the epilogue" in way for way in ways(name)), name


@on_stand_in(STAND_IN_LIBRARIES="lose-nan")
def test_a_relu_that_loses_nan_is_found_out():
    for name in ("relu of NaN, float32", "residual block, bfloat16"):
        assert all("loses NaN" in way for way in ways(name)), name


@on_stand_in(PLAIT_CUDA_CUBLASLT="/nowhere.so", STAND_IN_CUDNN_VERSION="90100")
def test_explain_says_why_a_library_is_not_there():
    assert "because PLAIT_CUDA_CUBLASLT cannot be loaded" in check("bias, bfloat16").explain()
    assert "because cuDNN 9.1.0 is too old" in check("convolution, float16").explain()


@pytest.mark.parametrize(
    "name", ["bias, float16", "transposed weights, bfloat16", "convolution, bfloat16"]
)
def test_generated_products_of_halves_take_tensor_cores(name):
    assert "on the GPU: cooperative matrices" in check(name, "cuda:generated").explain()


def test_a_convolution_that_is_padded_first_keeps_its_dtype():
    assert "f32[" not in check("three channels, bfloat16").explain()


@on_stand_in()
def test_tf32_is_used_on_request_alone():
    for name in ("product, float32", "convolution, float32"):
        assert check_tf32(name) == "rounded"
        check(name)


@on_stand_in()
def test_the_request_reaches_a_compiled_function_and_the_tool():
    x = np.full((8, 8), 1 + 2**-12, np.float32)
    square = [
        plait.compile(lambda x: x @ x, "cuda", precision=name)(x)[0, 0].item()
        for name in ("full", "tf32")
    ]
    assert square == [np.float32(8 * (1 + 2**-12) ** 2), 8]
    assert plait.compile(lambda x: x @ x, "cpu", precision="tf32")(x)[0, 0].item() > 8
    with raises(ValueError, 'precision must be "full" or "tf32", but is "half"'):
        plait.Session(build(ops.neg, x=((1,), np.float32)), precision="half")
    folder = os.environ["PLAIT_CACHE_DIR"]
    build(lambda x: x @ x, x=(x.shape, x.dtype)).save(f"{folder}/square.plait")
    np.save(f"{folder}/x.npy", x)
    command = [
        os.environ["PLAIT_TOOL"],
        "run",
        "square.plait",
        "-i",
        "x=x.npy",
        "-o",
        "y.npz",
        "--device",
        "cuda",
    ]
    subprocess.run([*command, "--precision", "tf32"], check=True, cwd=folder)
    assert np.load(f"{folder}/y.npz")["y"][0, 0] == 8


def test_one_session_goes_between_the_library_and_generated_code():
    ports = {"q": ((2, "l", 16), np.float16), "k": ((2, "s", 16), np.float16)}
    ir = build(lambda q, k: ops.attention(q, k, k), **ports)
    session, reference, random = (
        plait.Session(ir, "cuda"),
        plait.Session(ir, "reference"),
        np.random.default_rng(0),
    )
    for queries, keys, way in [
        (20, 9, "cuDNN"),
        (1, 30, "too few queries"),
        (20, 0, "is empty"),
        (33, 50, "cuDNN"),
    ]:
        inputs = {
            "q": random.normal(size=(2, queries, 16)).astype("f2"),
            "k": random.normal(size=(2, keys, 16)).astype("f2"),
        }
        np.testing.assert_allclose(session.run(inputs)["y"], reference.run(inputs)["y"], atol=4e-3)
        assert way in ways_of(session, "cuDNN")[0]
    assert session.report()["compilations"] == 1


def test_operands_and_results_may_start_at_any_element():
    session = plait.Session(
        build(
            lambda x, w, b: x @ w + b,
            x=((8, 8), np.float32),
            w=((8, 8), np.float32),
            b=((8,), np.float32),
        ),
        "cuda",
    )
    numbers = np.arange(300, dtype=np.float32) % 7
    memory = plait.tensor(numbers, device="cuda")
    x, w, b, y = (slice(1, 65), slice(67, 131), slice(133, 141), slice(201, 265))
    inputs = {"x": memory[x].reshape_(8, 8), "w": memory[w].reshape_(8, 8), "b": memory[b]}
    session.run(inputs, {"y": memory[y].reshape_(8, 8)})
    numbers[y] = (numbers[x].reshape(8, 8) @ numbers[w].reshape(8, 8) + numbers[b]).ravel()
    assert_same(memory, numbers)


def test_a_variable_that_is_replaced_is_packed_again():
    ir, random = plait.Ir(), np.random.default_rng(0)
    x, *weights = (random.integers(-3, 4, (8, 8, 3, 3)).astype("f4") for _ in range(3))
    with ir.main_graph:
        plait.output(
            ops.conv(plait.input(x.shape, name="x"), plait.variable(weights[0], name="w")), "y"
        )
    session = plait.Session(ir, "cuda")
    for w in weights * 2:
        session.write("w", w)
        assert_same(session.run({"x": x})["y"][..., 0, 0], np.einsum("nchw,kchw->nk", x, w))


@on_stand_in()
def test_equal_layers_share_one_plan():
    def layers(x, w):
        for _ in range(5):
            x = ops.conv(x, w, padding=1)
        return x

    ir = build(layers, x=((1, 8, 5, 5), np.float16), w=((8, 8, 3, 3), np.float16))
    assert count_calls(lambda: plait.Session(ir, "cuda"), "cudnnBackendFinalize of a plan") == 1


@on_stand_in()
def test_a_convolution_of_varying_sizes_takes_no_engine_that_compiles():
    x = np.ones((2, 8, 3, 3), np.float16)
    for batch, engine in ((2, 4), ("n", 5)):
        ir = build(lambda y: ops.conv(y, x), x=((batch, 8, 3, 3), np.float16))
        session = plait.Session(ir, "cuda")
        assert_same(session.run({"x": x})["y"], np.full((2, 2, 1, 1), 72, np.float16))
        assert ways_of(session, "cuDNN") == [f"cuDNN's engine {engine}"]


@pytest.mark.models
@on_stand_in(STAND_IN_CUDNN=lambda: str(cuda.packages("cudnn") / "nvidia/cudnn/lib/libcudnn.so.9"))
def test_the_real_cudnn_has_an_engine_for_each_graph():
    def check_on(device):
        return lambda name: check(name, device)

    names = [name for name in CLAIMED if PATHS[name][0].library == "cuDNN"]
    for device, chosen in (("cuda:0", names), ("cuda:1", set(names) & set(SOME))):
        for name in chosen:
            for way in ways(name, check_on(device)):
                assert way.startswith("cuDNN's engine") and "generated" not in way, (
                    device,
                    name,
                    way,
                )
    test_one_session_goes_between_the_library_and_generated_code()


def test_an_activation_in_a_wider_dtype_is_no_epilogue():
    x = (np.arange(64 * 64).reshape(64, 64) % 7 - 3).astype(np.float16)
    widened = plait.compile(lambda x: ops.relu((x @ x).astype(np.float32)), "cuda")
    assert_same(widened(x), np.maximum(x.astype(np.float32) @ x.astype(np.float32), 0))
