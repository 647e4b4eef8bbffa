"""A kernel as it runs: its failures, warnings, prints and draws, threads and Ctrl-C."""

import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.support import floats, raises


@ti.kernel
def pick(x: ti.types.ndarray(), i: int) -> float:
    assert i != 1, "not the second"
    return x[i]


def test_a_kernel_that_raised_stays_usable(device):
    ti.init(device, debug=True)
    x = floats(3)
    for _ in range(2):
        with raises(ti.KernelAssertionError, "not the second"):
            pick(x, 1)
        with raises(AssertionError, "Out of bound access"):
            pick(x, -1)
        with raises(ti.KernelIndexError):
            pick(floats(2, 2), 0)
        assert pick(x, 2) == 2
    assert ti.compiled_count() == 1


def test_check_out_of_bound_checks_no_assert(device):
    ti.init(device, check_out_of_bound=True)
    assert pick(floats(3), 1) == 1
    with raises(AssertionError, "Out of bound access"):
        pick(floats(3), 3)


def test_an_index_out_of_range_warns_once_at_the_callers_line(device):
    @ti.kernel
    def beyond(x: ti.types.ndarray()) -> float:
        for i in x:
            x[i * 77] = 1
        return x[-1]

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert beyond(floats(2) + 1) == 0
    (warning,) = caught
    assert (warning.category, warning.filename) == (plait.OutOfRangeWarning, __file__)
    assert all(part in str(warning.message) for part in ("beyond", "test_launches.py:", "77"))


def test_a_warning_may_be_an_error(device):
    with warnings.catch_warnings(action="error"), pytest.raises(plait.OutOfRangeWarning):
        pick(floats(3), 3)
    assert pick(floats(3), 2) == 2


def test_prints_keep_their_order_with_pythons(device, capsys, monkeypatch):
    @ti.kernel
    def say(n: int):
        print("é", n)

    print("before")
    say(1)
    print("after")
    assert capsys.readouterr().out == "before\né 1\nafter\n"

    class Full:
        def write(self, text):
            raise OSError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        say(2)
        patch.setattr(sys, "stdout", Full())
        with pytest.raises(OSError, match="no room"):
            say(3)


@ti.kernel
def draw(x: ti.types.ndarray()):
    for i in x:
        x[i] = ti.random(ti.u32)


def drawn():
    x = np.zeros(8, np.uint32)
    draw(x)
    return tuple(x.tolist())


def test_a_seed_repeats_the_draws_on_every_device(device):
    runs = []
    for arch, seed in ((device, 1), ("reference", 1), (device, 2)):
        ti.init(arch, random_seed=seed)
        runs.append([drawn() for _ in range(3)])
    assert runs[0] == runs[1]
    assert len({*runs[0], *runs[2]}) == 6


def test_threads_share_one_compilation_and_draw_apart():
    @ti.kernel
    def add(x: ti.types.ndarray(), amount: int):
        for i in x:
            x[i] += amount

    def work(amount):
        x = np.zeros(1000, np.int32)
        for _ in range(50):
            add(x, amount)
        return set(x.tolist()), [drawn() for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        sums, draws = zip(*pool.map(work, range(4)), strict=True)
    assert sums == ({0}, {50}, {100}, {150})
    assert len({one for several in draws for one in several}) == 200
    assert ti.compiled_count() == 2


ENDLESS = """
import sys, threading, time
import numpy as np
import plait, plait.lang as ti

ti.init(sys.argv[1])

@ti.kernel
def spin(state: ti.types.ndarray(), turns: int, until: int):
    for i in range(turns):
        state[0] = 1
        k = 0
        while k != until:
            k += 2
        state[1] = k

def announce(state):
    # A device writes its own copy.
    deadline = time.monotonic() + (0.1 if ti.config().arch in ti.gpu else 60)
    while not state[0] and time.monotonic() < deadline:
        time.sleep(0.001)
    print("running", flush=True)

for run in (spin, plait.compile(lambda *given: spin(*given), sys.argv[1])):
    for turns in (1, 1000):
        run(np.zeros(2, np.int32), turns, 4)
        state = np.zeros(2, np.int32)
        threading.Thread(target=announce, args=[state], daemon=True).start()
        try:
            run(state, turns, 1)
        except KeyboardInterrupt:
            run(state, turns, 4)
            print("stopped", state[1], flush=True)
"""


@pytest.mark.unsampled
def test_ctrl_c_stops_a_kernel_that_never_ends(device, tmp_path):
    script = tmp_path / "endless.py"
    script.write_text(ENDLESS)
    with subprocess.Popen(
        [sys.executable, script, device],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(60)),
    ) as process:
        for _ in range(4):
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped 4\n"
    assert process.returncode == 0


def test_python_exits_quietly_while_a_daemons_kernel_prints(tmp_path):
    script = tmp_path / "daemon.py"
    script.write_text("""
import sys, threading
import plait.lang as ti

@ti.kernel
def chatter():
    while True:
        print("more")

class Listener(threading.Event):
    def write(self, text=""):
        self.set()

    flush = write

sys.stdout = Listener()
threading.Thread(target=chatter, daemon=True).start()
sys.stdout.wait()
""")
    done = subprocess.run([sys.executable, script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
