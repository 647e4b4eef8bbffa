"""Compares Plait with NumPy on seeded programs of views, writes and control flow."""

import argparse
import os
import sys
import tempfile


def seed_range(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop) if stop else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.python.fuzz", description=__doc__)
    add = parser.add_argument
    add("--device", default="reference:loops", help="checked beside reference (%(default)s)")
    add("--seeds", type=seed_range, default="0:1000", metavar="A:B", help="or one (%(default)s)")
    add("--sizes", choices=["small", "large", "mixed"], default="small", help="(%(default)s)")
    add("--shrink", type=int, default=3, metavar="N", help="failures of each kind (%(default)s)")
    add("--patience", type=float, default=30, metavar="S", help="for a shrink (%(default)s s)")
    add("--show", action="store_true", help="print the programs, and run none")
    arguments = parser.parse_args()

    # NumPy reads this as it loads, and a process with threads cannot fork.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tests.python.fuzz.campaign import Campaign, reproduction
    from tests.python.fuzz.generator import generate

    if arguments.show:
        for seed in arguments.seeds:
            print(reproduction(generate(seed, arguments.sizes).case, arguments.device))
        return 0
    with tempfile.TemporaryDirectory(prefix="plait-cache-") as cache:
        os.environ.setdefault("PLAIT_CACHE_DIR", cache)
        campaign = Campaign(arguments.device, arguments.sizes, arguments.shrink, arguments.patience)
        campaign.run(arguments.seeds)
    return 1 if campaign.failed else 0


if __name__ == "__main__":
    sys.exit(main())
