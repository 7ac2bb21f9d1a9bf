"""Set up `.venv` if need be, then run the tests or a turnlog command. Needs only Python 3.11+.

python scripts/run.py demo
python scripts/run.py test [PYTEST ARGUMENTS]
python scripts/run.py setup GROUP...
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(groups: list[str]) -> None:
    import tomllib

    project = (ROOT / "pyproject.toml").read_bytes()
    version = hashlib.sha256(project).hexdigest()[:16]
    marks = {name: VENV / f"has-{name}-{version}" for name in ("turnlog", *groups)}
    if all(mark.exists() for mark in marks.values()):
        return
    print(f"Installing into {VENV} ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    known = tomllib.loads(project.decode())["dependency-groups"]
    wanted = [package for group in groups for package in known[group]]
    # An editable install goes through links, which a checkout on Windows may not have.
    editable = ["--editable"] if (ROOT / "src/turnlog/engine").is_dir() else []
    install = [PYTHON, "-m", "pip", "install", "--quiet", *editable, ROOT, *wanted]
    if subprocess.call(install, stdout=sys.stderr):
        sys.exit("The install failed; pip's message is above.")
    for mark in marks.values():
        mark.touch()


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036  (this may be run by any Python)
        sys.exit("turnlog needs Python 3.11 or newer.")
    command, *rest = sys.argv[1:] or ["--help"]
    set_up({"test": ["test"], "setup": rest}.get(command, []))
    if command == "test":
        return subprocess.call([PYTHON, "-m", "pytest", "--numprocesses=2", *rest], cwd=ROOT)
    if command == "setup":
        return 0
    arguments = [str(PYTHON), "-m", "turnlog", command, *rest]
    # In place of this process where that is possible, so that Ctrl-C reaches turnlog alone.
    return subprocess.call(arguments) if os.name == "nt" else os.execv(PYTHON, arguments)


sys.exit(main())
