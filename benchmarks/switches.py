"""How often `diagnose` names the one switch of six behind a failure of half the runs. Usage: switches.py [TRIES]"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import FIRSTFAULT, report

PROGRAM = ("bash", "-c", 'test -n "$SWITCH_4" || exit $((RANDOM % 2))')


def names_it(folder: Path) -> bool:
    command = [*FIRSTFAULT, "diagnose", "--json", "verdict.json", "--", *PROGRAM]
    subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    tried = json.loads((folder / "verdict.json").read_text())["trigger"]["switches"]
    return [each["name"] for each in tried if each["removes_failure"]] == ["4"]


def main(tries: int = 20) -> None:
    with tempfile.TemporaryDirectory() as folder:
        switches = (f'[[switch]]\nname = "{n}"\nvariables = {{ SWITCH_{n} = "1" }}\n' for n in range(6))
        Path(folder, "firstfault.toml").write_text("".join(switches))
        missed = sum(not names_it(Path(folder)) for _ in range(tries))
    report(f"of {tries} tries, those that did not name just that switch", missed, "", tries / 20)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
