"""Times Plait beside its peers.

A machine's speed drifts, so the contenders take short turns, round after round, and each ratio is
taken within a round. Both Plait's threads and its peers' spin for a while after a run, so a turn
starts only once all their processes are idle.
"""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass

TURN_SECONDS = 0.15
LEAST_SAMPLES = 3

# Does the work once, and returns the seconds that it took.
Timer = Callable[[], float]

# Each reads the CPU time of a process that a contender runs in.
CPU_CLOCKS: list[Callable[[], float]] = [time.process_time]


@dataclass
class Case:
    """One comparison, whose outputs have been checked already."""

    title: str
    plait: Timer
    peers: dict[str, Timer]
    # The least speed that Plait aims at, as a multiple of each peer's or of those named.
    goal: float | dict[str, float] | None = None
    single_shot: bool = False  # A turn is one sample, with no warming up.
    turn_seconds: float = TURN_SECONDS


@dataclass
class Size:
    """A comparison of memory, which needs no rounds."""

    title: str
    plait_bytes: int
    peer: str
    peer_bytes: int
    goal: float  # The most that Plait aims to take, as a multiple of the peer's.


@dataclass
class Summary:
    median: float
    low: float  # The first quartile.
    high: float  # The third.

    @staticmethod
    def of(values: list[float]) -> "Summary":
        low, median, high = statistics.quantiles(values, n=4, method="inclusive")
        return Summary(median, low, high)


@dataclass
class Result:
    title: str
    peer: str
    plait_seconds: Summary
    peer_seconds: Summary
    speed: Summary  # The peer's time over Plait's: above 1, Plait is the faster.
    goal: float | None


@dataclass
class GeometricMean:
    """Sums up the cases of its benchmark that came before it, which have one peer."""

    title: str
    goal: float

    def of(self, results: list[Result]) -> Result:
        def mean(summaries: Iterable[Summary]) -> Summary:
            return Summary(
                *map(statistics.geometric_mean, zip(*map(astuple, summaries), strict=True))
            )

        return Result(
            self.title,
            results[0].peer,
            mean(result.plait_seconds for result in results),
            mean(result.peer_seconds for result in results),
            mean(result.speed for result in results),
            self.goal,
        )


def timer(work: Callable[[], object], repeats: int = 1) -> Timer:
    """`repeats` is for work so short that reading the clock would count."""

    def seconds() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    return seconds


def wait_until_idle() -> None:
    pause = 0.02
    for _ in range(250):
        before = sum(clock() for clock in CPU_CLOCKS)
        time.sleep(pause)
        if sum(clock() for clock in CPU_CLOCKS) - before < pause / 20:
            return
    raise RuntimeError("a thread is still spinning 5 s after its turn, and would slow the next")


def take_turn(seconds: Timer, case: Case) -> float:
    wait_until_idle()
    first = seconds()  # Wakes the threads and refills the caches.
    if case.single_shot:
        return first
    samples: list[float] = []
    end = time.perf_counter() + case.turn_seconds
    while len(samples) < LEAST_SAMPLES or time.perf_counter() < end:
        samples.append(seconds())
    return statistics.median(samples)


def measure(case: Case, rounds: int) -> list[Result]:
    timers = [case.plait, *case.peers.values()]
    turns: list[list[float]] = [[] for _ in timers]
    for first in range(rounds):
        for turn in range(first, first + len(timers)):
            who = turn % len(timers)
            turns[who].append(take_turn(timers[who], case))
    ours, *others = turns
    return [
        Result(
            case.title,
            peer,
            Summary.of(ours),
            Summary.of(theirs),
            Summary.of([their / our for their, our in zip(theirs, ours, strict=True)]),
            case.goal.get(peer) if isinstance(case.goal, dict) else case.goal,
        )
        for peer, theirs in zip(case.peers, others, strict=True)
    ]
