"""Memory is bounded in bytes, however large the events are."""

import os
import sys

import pytest

from tests.trust.test_files import python

PEAK = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""

WRITER = """
import base64, os, turnlog
with turnlog.open(sys.argv[1]) as log:
    for n in range(300):
        url = "data:image/png;base64," + base64.b64encode(os.urandom(1_500_000)).decode()
        chat = log.conversation(f"c{n % int(sys.argv[2])}")
        chat.add("user", [turnlog.ImagePart(url=url), turnlog.TextPart(text="A garden")])
"""

COMMAND = "from turnlog.adapters.cli import main; main()"


def peak_megabytes(code, *arguments):
    return int(python(PEAK + code, *arguments)[-1]) / 1_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("store", "conversations"),
    [("sqlite", 300), ("sqlite", 1), ("postgres", 300)],
    indirect=["store"],
)
def test_600_mb_of_images_take_under_200_mb(store, conversations, path):
    peaks = {"writing": peak_megabytes(WRITER, store, str(conversations))}
    for command in ("list", "verify", "rebuild", "backup copy.db", "search garden", "purge c0"):
        peaks[command] = peak_megabytes(COMMAND, *command.split(), "--db", store)
    for file in filter(os.path.exists, (path, "copy.db")):
        os.unlink(file)
    assert max(peaks.values()) < 200, peaks
