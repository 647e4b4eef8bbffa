"""DLPack on CUDA, with a library whose work stays pending until something waits for it."""

import contextlib
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as Namespace

import numpy as np
import pytest

import plait
import plait.lang as ti
from plait import ops
from tests.devices.cuda_support import (
    CAPTURE_UNSUPPORTED,
    WAITS,
    Foreign,
    count_calls,
    fail_next,
    on_stand_in,
    used_bytes,
)
from tests.python.support import assert_same, build, floats, raises

COPIES = ("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2")


@on_stand_in()
def test_a_run_follows_the_producers_stream_and_copies_nothing():
    def program(x, total):
        total += x
        return x * 2

    session = plait.Session(
        build(program, x=(["n"], np.float32), total=(["n"], np.float32)), "cuda"
    )
    x, total = Foreign(100).start_writing(floats(100)), Foreign(100).start_writing(7)
    y = Foreign(100).start_writing(-1)
    assert count_calls(lambda: session.run({"x": x, "total": total}, {"y": y}), *COPIES) == 0
    assert_same(y.start_reading().finish(), floats(100) * 2)
    assert_same(total.start_reading().finish(), floats(100) + 7)


@on_stand_in()
def test_a_tensor_comes_in_without_a_wait_and_serves_any_thread():
    tensors, x = [], Foreign(50, gpu=1).start_writing(floats(50))
    assert count_calls(lambda: tensors.append(plait.from_dlpack(x)), *WAITS) == 0
    assert tensors[0].device == "cuda:1"
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(lambda: (tensors[0][1:] + 1).numpy()).result(), floats(50)[1:] + 1)
    assert x.releases == 0
    tensors.clear()
    gc.collect()
    assert x.releases == 1


@on_stand_in()
def test_ops_compiled_functions_and_kernels_take_such_arrays():
    def pending():
        return Foreign(9).start_writing(floats(9))

    assert_same(ops.neg(pending()), -floats(9))
    result = plait.compile(lambda x: x + 1)(pending())
    assert (result.device, result.tolist()) == ("cuda", (floats(9) + 1).tolist())
    assert_same(
        plait.Session(build(ops.neg, x=([9], np.float32))).run({"x": pending()})["y"], -floats(9)
    )

    @ti.kernel
    def triple(x: ti.types.ndarray()):
        for i in x:
            x[i] *= 3

    for arch in (ti.cuda, ti.cpu):
        ti.init(arch, enable_fallback=False)
        triple(x := pending())
        assert_same(x.start_reading().finish(), floats(9) * 3)


@on_stand_in()
def test_a_tensor_goes_out_where_it_lies():
    ti.init(ti.cuda, enable_fallback=False)
    field = ti.field(ti.f32, 20)
    field.from_numpy(floats(20))
    for ours in (plait.tensor(floats(30), device="cuda:1")[10:], field):
        before = np.array(ours)
        theirs = Foreign.sharing(ours)
        assert_same(theirs.start_reading().finish(), before)
        theirs.start_writing(5).finish()
        assert_same(ours, np.full(20, 5, np.float32))


@on_stand_in()
def test_a_tensor_that_is_handed_on_brings_its_producers_order():
    passing = plait.from_dlpack(Foreign(40).start_writing(floats(40)))
    assert_same(Foreign.sharing(passing).start_reading().finish(), floats(40))


@on_stand_in()
def test_memory_that_was_lent_is_not_reused_under_pending_work():
    readers = []
    for turn in range(200):
        theirs = Foreign.sharing(plait.tensor(floats(40) + turn, device="cuda"))
        theirs.start_reading().let_go()
        readers.append(theirs)
    for turn, theirs in enumerate(readers):
        assert_same(theirs.finish(), floats(40) + turn)
    assert len({theirs.address for theirs in readers}) < 100


@on_stand_in(STAND_IN_MEBIBYTES="64")
def test_the_pool_keeps_little_of_what_was_lent_even_after_a_wait_has_failed():
    lent = [Foreign.sharing(plait.tensor(floats(1 << 20), device="cuda")) for _ in range(12)]
    assert used_bytes() == 48 << 20
    fail_next("cuCtxSynchronize", CAPTURE_UNSUPPORTED)
    for theirs in lent[:9]:
        theirs.let_go()
    assert used_bytes() == (12 + 16) << 20


@on_stand_in()
def test_a_producer_is_asked_with_the_arrays_gpu_current():
    current = [0]

    @contextlib.contextmanager
    def device_of(array):
        current.append(array.gpu)
        yield
        current.pop()

    class Strict(Foreign):
        def __dlpack__(self, stream=None):
            if current[-1] != self.gpu or self.count == 1:
                raise BufferError("refused")
            return super().__dlpack__(stream)

    class LikeTorch(Strict):
        pass

    class LikeCupy(Strict):
        device = property(device_of)

    sys.modules["torch"] = Namespace(Tensor=LikeTorch, cuda=Namespace(device_of=device_of))
    for kind in (LikeTorch, LikeCupy):
        assert_same(plait.from_dlpack(kind(5, gpu=1).start_writing(floats(5))), floats(5))
        with pytest.raises(BufferError, match="refused"):
            plait.from_dlpack(kind(1, gpu=1))
        assert current == [0]


@on_stand_in()
def test_an_array_that_is_not_where_it_says_is_refused():
    host, other = floats(8), Foreign(8, gpu=1)
    for address, count in ((host.ctypes.data, 8), (other.address, 8), (Foreign(8).address, 10**6)):
        liar = Foreign(count, address=address)
        with raises(ValueError, "said to lie on GPU 0, but does not"):
            plait.from_dlpack(liar)
        assert liar.releases == 1


def test_the_host_gets_a_copy_only_if_it_asks():
    x = plait.tensor(floats(4), device="cuda")
    assert x.__dlpack_device__() == (2, 0)
    assert_same(np.from_dlpack(x, device="cpu"), floats(4))
    with pytest.raises(BufferError, match="cannot share with the host"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="a CUDA stream is its handle"):
        x.__dlpack__(stream=0)
    assert plait.from_dlpack(x.__dlpack__(stream=-1, max_version=(1, 0))).tolist() == [0, 1, 2, 3]
