"""Runs a coding agent under `turnlog run`, against a scripted provider, and prints what that got.

Start it in a network namespace of its own: it gives the agent loopback, and nothing else.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.provider import Provider, calls, says

KEY = "the-agents-own-key"


def codex(provider, home, custom):
    settings = f'openai_base_url = "{provider.url}"'
    if custom:
        settings = 'model_provider = "mine"\n[model_providers.mine]\nname = "Mine"\n'
        settings += f'base_url = "{provider.url}"\nenv_key = "CODEX_API_KEY"'
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(settings)
    arguments = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]
    return [[*arguments, "Say hi"], [*arguments, "resume", "--last", "Thanks"]], (
        "exec_command",
        {"cmd": "echo hi"},
    )


def pi(provider, home, _):
    own = {"providers": {"anthropic": {"baseUrl": provider.url.removesuffix("/v1")}}}
    (home / ".pi/agent").mkdir(parents=True)
    (home / ".pi/agent/models.json").write_text(json.dumps(own))
    arguments = ["--offline", "--provider", "anthropic", "--print"]
    return [[*arguments, "Say hi"], [*arguments, "--continue", "Thanks"]], (
        "bash",
        {"command": "echo hi"},
    )


def main(program, store, *custom):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    provider, home = Provider(), Path("home").resolve()
    home.mkdir()
    runs, call = globals()[Path(program).name](provider, home, custom)
    provider.strict = False
    provider.will(calls(call, reasoning="Hm.", usage=(9_000, 5)), says("Done.", usage=(9_100, 5)))
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "TURNLOG_DB": store}
    environment |= {"CODEX_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    for arguments in runs:
        command = [sys.executable, "-m", "turnlog", "run", "--", program, *arguments]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr}
        subprocess.run(command, env=environment, cwd=home, timeout=60, check=True, **quiet)
    bodies, headers = [body.decode() for body in provider.received], map(dict, provider.headers)
    print(json.dumps({"bodies": bodies, "headers": list(headers)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
