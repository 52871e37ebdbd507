"""How often the searches of `diagnose` are right, in how many runs, and what a trial costs.

python benchmarks/searches.py [SEARCHES]     200 of each by default; 0 measures only the cost
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import FIRSTFAULT, once, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulated import culprits, failing, first_bad, flaky, only_when, polluted, simulate, suite

TESTS = suite(200)
GRID = ["device=a,b,c", "driver=old,new"]


def polluter(count, rate, repeatable=True):
    def search(seed):
        guilty = sorted(random.Random(-seed).sample(TESTS[:-1], count), key=TESTS.index)
        strategy = simulate(polluted(TESTS, set(guilty).issubset, rate, repeatable=repeatable), seed, tests=TESTS)
        return culprits(strategy) == guilty, strategy

    return search


def threshold(rate, background=0.0):
    def search(seed):
        edge = round(10 ** random.Random(-seed).uniform(0.5, 5.9))
        strategy = simulate(failing(lambda n: rate if int(n) >= edge else background), seed, vary=["n=1..1000000"])
        return first_bad(strategy) == edge, strategy

    return search


def one_cell(rate, background=0.0):
    def search(seed):
        program = failing(lambda device, driver: rate if (device, driver) == ("b", "old") else background)
        strategy = simulate(program, seed, vary=GRID)
        return only_when(strategy) == {"device": ["b"], "driver": ["old"]}, strategy

    return search


def no_trigger(program, claim, **design):
    def search(seed):
        strategy = simulate(program, seed, **design)
        return not claim(strategy), strategy

    return search


def score(title, search, count, most_runs=None):
    results = [(right, len(strategy.trials)) for right, strategy in map(search, range(1, 2 * count, 2))]
    report(f"{title}: wrong", 100 * sum(not right for right, _ in results) / count, "%", 2)
    report(f"{title}: median runs", statistics.median(runs for _, runs in results), "", most_runs)


def own_cost(title, command, trials=1000):
    """Beside a bare loop that starts the same program. A short run is taken off, to leave out the start-up."""

    def diagnose(count):
        with tempfile.TemporaryDirectory() as folder:
            return once([*FIRSTFAULT, "diagnose", "--trials", str(count), "--out", folder, "--", *command]).seconds

    began = time.perf_counter()
    for _ in range(trials):
        subprocess.run(command, capture_output=True)
    bare = time.perf_counter() - began
    own = diagnose(trials + 5) - diagnose(5) - bare
    report(f"our own time for each trial that {title}", 1000 * own / trials, " ms", 10)


def main(count=200):
    own_cost("passes", ["true"])
    own_cost("fails, with new output each time", ["sh", "-c", "echo ValueError: value $$ is wrong >&2; exit 1"])
    if count:
        searches(count)


def searches(count):
    score("polluter, always fires", polluter(1, 1), count, 14)
    score("polluter, fires half of the time", polluter(1, 0.5), count, 35)
    score("polluter, half, victim cannot be repeated", polluter(1, 0.5, repeatable=False), count)
    score("two together, always", polluter(2, 1), count)
    score("two together, half of the time", polluter(2, 0.5), count)
    for rate in (1, 0.4):
        score(f"threshold, {rate:.0%} above it", threshold(rate), count)
    score("threshold, 60% above it and 3% below", threshold(0.6, 0.03), count)
    for rate in (1, 0.3):
        score(f"one cell of six, {rate:.0%}", one_cell(rate), count)
    score("one cell of six, 60% and 3% elsewhere", one_cell(0.6, 0.03), count)
    for rate in (0.5, 0.2):
        anywhere = failing(lambda rate=rate, **_: rate)
        score(f"no order, flaky at {rate:.0%}", no_trigger(flaky(TESTS, rate), culprits, tests=TESTS), count)
        score(f"no threshold, flaky at {rate:.0%}", no_trigger(anywhere, first_bad, vary=["n=1..1000000"]), count)
        score(f"no parameter, flaky at {rate:.0%}", no_trigger(anywhere, only_when, vary=GRID), count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
