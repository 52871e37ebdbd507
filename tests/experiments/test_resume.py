import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from firstfault import diagnose, explain
from firstfault.model.errors import InputError
from watching import eventually, is_gone

STALLS_ONCE = "[ $run != 8 ] || { echo $$ > kept/stalled; sleep 600; }; [ $((run % 2)) = 0 ]"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_trial_is_lost_or_repeated(program, cli, ending):
    options = ["--trials", "10", "--timeout", "200", "--out", "saved", "--json", "first.json"]
    command = [sys.executable, "-m", "firstfault", "diagnose", *options, "--", *program(STALLS_ONCE)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        stalled = int(eventually(lambda: Path("kept/stalled").exists() and Path("kept/stalled").read_text().strip()))
        first.send_signal(ending)
        report = first.communicate()[1]
    eventually(lambda: is_gone(stalled))
    if ending == signal.SIGINT:
        assert "--resume" in report
        assert json.loads(Path("first.json").read_text())["trigger"]["trials"] == 6

    resumed = cli("diagnose", "--json", "-", "--resume", "saved")
    assert (resumed.returncode, json.loads(resumed.stdout)["trigger"]["trials"]) == (1, 10)
    assert "going on from 6 trials" in resumed.stderr
    assert Path("kept/runs").read_text() == "12\n"  # the closer look, the trial that was cut off, and ten


def test_the_last_diagnosis_of_this_folder_goes_on_after_a_torn_line(program):
    command = program("true")
    with Path(diagnose(command, trials=3).run_folder, "trials.jsonl").open("a") as trials:
        trials.write('{"plan": {"val')
    assert diagnose(resume=True, trials=5).trigger.trials == 5
    assert diagnose(command, resume=True, trials=6).trigger.trials == 6
    assert Path("kept/runs").read_text() == "7\n"


def test_another_commands_trials_are_not_mixed_in():
    diagnose(["true"], trials=1, out="saved")
    with pytest.raises(InputError, match="another command"):
        diagnose(["false"], out="saved", resume=True)
    with pytest.raises(InputError, match="not empty"):
        diagnose(["true"], out="saved")


def test_a_newer_format_is_refused():
    manifest = Path(diagnose(["true"], trials=1).run_folder, "experiment.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="version 99"):
        diagnose(out=manifest.parent, resume=True)


def test_explain_repeats_the_verdict_from_the_folder(program):
    verdict = diagnose(program("test $run != 3"), trials=5, out="work")
    assert explain("work") == verdict and verdict.trigger.failures == 1
    Path("work/verdict.json").unlink()
    with pytest.raises(InputError, match="has not come to a verdict"):
        explain("work")
