import argparse
import json
import os
import platform
import sqlite3
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import report
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.run import SECTIONS, Run


def main():
    usual = [name for name in CONTENDERS if name not in ("turnlog", "openhands")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: checks that it runs")
    parser.add_argument("--peers", nargs="*", choices=usual, default=usual)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--lengths", nargs="+", type=int, default=[10**n for n in range(2, 7)])
    parser.add_argument("--openhands", metavar="PYTHON", help="an interpreter that has it")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    given = parser.parse_args()
    lengths = [100, 1_000] if given.quick else given.lengths
    pythons = dict.fromkeys(["turnlog", *given.peers], sys.executable)
    pythons |= {"openhands": given.openhands} if given.openhands else {}
    given.out.mkdir(parents=True, exist_ok=True)

    # Beside the results, since the temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=given.out) as root:
        run = Run(pythons, root, given.quick)
        for section in given.sections:
            print(f"{section}...", file=sys.stderr)
            if section in ("real", "disk") and not os.environ.get("TURNLOG_CORPUS"):
                print("  skipped: it needs TURNLOG_CORPUS", file=sys.stderr)
            else:
                getattr(run, section)(*[lengths] * (section == "latency"))
        run.close()

    machine = (
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
    found = report.medians(run.samples)
    parts = [f"{machine}. {', '.join(run.versions)}.", report.targets(found)]
    page = "\n\n".join([*parts, report.figures(found, list(pythons))])
    (given.out / "peers.md").write_text(page + "\n")
    record = {
        "machine": machine,
        "versions": run.versions,
        "medians": found,
        "samples": run.samples,
    }
    (given.out / "peers.json").write_text(json.dumps(record))
    if "latency" in given.sections:
        report.chart(found, lengths, list(pythons), given.out / "peers.png")
    print(page)


main()
