"""The rows that benchmarks print."""

from timing import Result, Size, Summary

ROW = "{:<32} {:>15} {:>15}  {:<20} {:<18} {}"


def show_time(seconds: Summary) -> str:
    value, unit = (seconds.median * 1e3, "ms")
    for smaller in ("µs", "ns"):
        if value < 1:
            value, unit = value * 1e3, smaller
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    spread = (seconds.high - seconds.low) / 2 / seconds.median
    return f"{value:.{decimals}f} {unit} ±{spread:3.0%}"


def show_size(size: Size) -> str:
    ratio = size.plait_bytes / size.peer_bytes
    return ROW.format(
        size.title,
        f"{size.plait_bytes / (1 << 20):.2f} MiB",
        f"{size.peer_bytes / (1 << 20):.2f} MiB",
        size.peer,
        f"{ratio:.2f}x the size",
        f"{size.goal:.2f}x {'met' if ratio <= size.goal else 'MISSED'}",
    )


def show(result: Result | Size) -> str:
    if isinstance(result, Size):
        return show_size(result)
    speed, goal = result.speed, result.goal
    return ROW.format(
        result.title,
        show_time(result.plait_seconds),
        show_time(result.peer_seconds),
        result.peer,
        f"{speed.median:.2f}x ({speed.low:.2f}-{speed.high:.2f})",
        "" if goal is None else f"{goal:g}x {'met' if speed.median >= goal else 'MISSED'}",
    ).rstrip()
