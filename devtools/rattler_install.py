"""Creates a conda prefix without a conda client: rattler_install.py PREFIX [--no-deps] PIN..."""

import asyncio
import os
import sys

import rattler


async def create(prefix: str, pins: list[str]) -> None:
    # Rattler does not take the form name=version=build.
    specs = ["{} =={} {}".format(*pin.split("=")) for pin in pins if pin != "--no-deps"]
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    if "--no-deps" in pins:
        names = {pin.split("=")[0] for pin in pins}
        records = [record for record in records if record.name.normalized in names]
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # Rattler's worker threads can crash the interpreter while it shuts down.
    os._exit(0)
