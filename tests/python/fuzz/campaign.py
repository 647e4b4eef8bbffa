"""Tries seeds in a child process, so that a crash or a hang is one more kind of failure."""

import collections
import multiprocessing
import signal
import time

from tests.python.fuzz.check import Failure, find_failure
from tests.python.fuzz.expected import compiled, expected_runs
from tests.python.fuzz.generator import generate
from tests.python.fuzz.shrink import shrink

SECONDS_TO_HANG = 120
SECONDS_BETWEEN_REPORTS = 30


def try_seed(seed, sizes, device):
    case, code, runs, features = generate(seed, sizes)
    return find_failure(case, device, code, runs), features


def try_case(case, device):
    """A program that the oracle refuses does not count as failing."""
    try:
        code = compiled(case)
        runs = expected_runs(case, code)
    except Exception:
        return None, ()
    return find_failure(case, device, code, runs), ()


def reproduction(case, device):
    imports = "from tests.python.fuzz.case import Case\nfrom tests.python.fuzz.check import check\n"
    return f"{imports}\ncheck({case!r}, {device!r})\n"


def _serve(connection, parents_end):
    parents_end.close()
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        connection.send(function(*arguments))


class Worker:
    """A child process, which is started again if it dies. Its parent must run no session, since
    threads do not survive a fork."""

    def __init__(self):
        self.process = None

    def call(self, function, *arguments):
        if self.process is None:
            context = multiprocessing.get_context("fork")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.connection))
            self.process.start()
            theirs.close()
        self.connection.send((function, arguments))
        if not self.connection.poll(SECONDS_TO_HANG):
            self.stop()
            return Failure("process", "did not finish"), ()
        try:
            return self.connection.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            self.stop()
            cause = signal.Signals(-code).name if code < 0 else f"status {code}"
            return Failure("process", f"ended with {cause}"), ()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


class Campaign:
    def __init__(self, device, sizes, shrunk_of_a_kind, seconds_to_shrink):
        self.device, self.sizes = device, sizes
        self.shrunk_of_a_kind, self.seconds_to_shrink = shrunk_of_a_kind, seconds_to_shrink
        self.worker = Worker()
        self.count = 0
        self.features = collections.Counter()
        self.failed = collections.defaultdict(list)  # Seeds, by kind of failure.

    def run(self, seeds):
        start = reported = time.monotonic()
        try:
            for seed in seeds:
                failure, features = self.worker.call(try_seed, seed, self.sizes, self.device)
                self.count += 1
                self.features.update(features)
                if failure:
                    self.report(seed, failure)
                if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                    reported = time.monotonic()
                    print(f"at seed {seed}: {self.progress(reported - start)}", flush=True)
        finally:
            self.worker.stop()
            self.summarise(time.monotonic() - start)

    def report(self, seed, failure):
        self.failed[failure.kind].append(seed)
        print(f"seed {seed} fails: {str(failure).splitlines()[0]}", flush=True)
        if len(self.failed[failure.kind]) > self.shrunk_of_a_kind:
            return
        failures = [failure]

        def still_fails(case):
            found, _ = self.worker.call(try_case, case, self.device)
            if found and found.kind == failure.kind:
                failures.append(found)
            return found is failures[-1]

        case = shrink(generate(seed, self.sizes).case, still_fails, self.seconds_to_shrink)
        comment = "".join(f"# {line}\n" for line in str(failures[-1]).splitlines())
        print(f"\n{comment}{reproduction(case, self.device)}", flush=True)

    def progress(self, seconds):
        failures = sum(map(len, self.failed.values()))
        return (
            f"{self.count - failures} passed, {failures} failed on {self.device} in {seconds:.0f} s"
        )

    def summarise(self, seconds):
        print("programs with each feature:")
        for feature, count in sorted(self.features.items()):
            print(f"{count:9}  {feature}")
        for (stage, words), seeds in self.failed.items():
            print(f"{len(seeds)} of {stage}: {words}: seeds {' '.join(map(str, seeds[:20]))}")
        print(self.progress(seconds), flush=True)
