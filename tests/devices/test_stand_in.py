"""The stand-in catches what it is there to catch, so a pass through it means something."""

import ctypes
import signal
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

from tests.devices.cuda_support import Foreign, call, context_of, made_by, on_stand_in

MISUSE = 70
HEADING = 'extern "C" __global__ void __launch_bounds__(64) k(char* p) {\nfloat* y = (float*)p;\n'


def run(body, address=None):
    """What a block of 64 threads leaves in `y`. `t` is the thread's number."""
    source = f"{HEADING}int t = threadIdx.x;\n{body}\n}}\n"
    program, size = (
        made_by("nvrtcCreateProgram", source.encode(), b"k.cu", 0, None, None),
        c_size_t(),
    )
    call("nvrtcCompileProgram", program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_90"))
    call("nvrtcGetCUBINSize", program, byref(size))
    call("nvrtcGetCUBIN", program, image := ctypes.create_string_buffer(size.value))
    y = Foreign(64)
    with context_of(0):
        kernel = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", image), b"k")
        pointer = c_uint64(address or y.address)
        parameters = (c_void_p * 1)(ctypes.addressof(pointer))
        call("cuLaunchKernel", kernel, 1, 1, 1, 64, 1, 1, 0, y.stream, parameters, None)
    return y.start_reading().finish().tolist()


@on_stand_in()
def test_threads_see_each_other_only_past_a_barrier():
    swap = "__shared__ float s[64]; s[t] = t; {} y[t] = s[63 - t];"
    assert run(swap.format("__syncthreads();")) == list(range(63, -1, -1))
    assert run(swap.format("")) != list(range(63, -1, -1))


@on_stand_in()
def test_lanes_shuffle_and_vote_within_their_warp():
    assert run("y[t] = __shfl_xor_sync(~0u, t, 5);") == [t ^ 5 for t in range(64)]
    assert run("y[t] = 0; if (t % 32 > 2) return; y[t] = __ballot_sync(~0u, t != 1);")[:4] == [
        5,
        5,
        5,
        0,
    ]


@on_stand_in(MISUSE, "different barriers")
def test_refuses_a_barrier_that_diverges():
    run("if (t < 9) __syncthreads();\nelse __syncthreads();")


@on_stand_in(MISUSE, "a lane that takes no part")
def test_refuses_to_shuffle_from_a_lane_that_has_ended():
    run("if (t == 3) return; y[t] = __shfl_sync(~0u, t, 3);")


@on_stand_in(MISUSE, "k.cu:4 has undefined behaviour: add_overflow")
def test_refuses_a_signed_overflow():
    run("y[t] = t + 2147483640;")


@on_stand_in(MISUSE, "undefined behaviour: type_mismatch")
def test_refuses_a_vector_that_is_not_aligned():
    run("float4 v = ((float4*)(y + 1))[t % 4]; y[t] = v.x;")


@on_stand_in(-signal.SIGSEGV)
def test_the_host_cannot_read_the_devices_memory():
    ctypes.string_at(Foreign(4).address, 4)


@on_stand_in(-signal.SIGSEGV)
def test_a_kernel_cannot_write_past_its_memory():
    run("y[t + 64] = 0;")


@on_stand_in(-signal.SIGSEGV)
def test_a_kernel_cannot_reach_the_hosts_memory():
    host = ctypes.create_string_buffer(256)
    run("y[t] = 0;", ctypes.addressof(host))


@on_stand_in(MISUSE, "the thread has none")
def test_a_call_needs_a_context():
    made_by("cuMemAlloc_v2", c_size_t(4))
