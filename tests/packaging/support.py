"""Running programs as someone would who has never seen the checkout."""

import os
import subprocess


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def bare_environment(home, *first_on_path):
    return {"HOME": str(home), "PATH": os.pathsep.join([*map(str, first_on_path), os.defpath])}
