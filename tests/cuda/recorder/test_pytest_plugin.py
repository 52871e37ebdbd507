"""`pytest --firstfault`, on suites whose kernels run on the fake driver."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

PLANTED = """
    def test_before(): launch(kernel("fill"))
    def test_guilty(): launch(kernel("{}"))
    def test_after(): assert cuda.cuCtxSynchronize() == 0
"""
# As much of Triton as the plugin touches. The configuration with BLOCK=64 faults.
TRITON = {
    "__init__": "from triton.runtime.autotuner import *\nimport triton.language",
    "language": "",
    "runtime/jit": """
        from driver_program import *
        class JITFunction:
            __name__ = "crash"
            def run(self, *, BLOCK, num_warps): launch(kernel("crash" if BLOCK == 64 else "fill"))""",
    "runtime/autotuner": """
        from triton.runtime.jit import JITFunction, cuda
        class Config(dict):
            all_kwargs = dict.copy
        class Autotuner:
            def __init__(self, *blocks): self.configs = [Config(BLOCK=block, num_warps=4) for block in blocks]
            def _bench(self, config):
                JITFunction().run(**config)
                assert cuda.cuCtxSynchronize() == 0
            def run(self):
                for config in self.configs[1:]: self._bench(config)
                JITFunction().run(**self.configs[0])""",
}


@pytest.fixture
def suite(tmp_path, driver_folder):
    """Runs pytest on this source. The result has `failures`, from the JUnit file, and the names of all `cases`."""

    def run(source, *options):
        (tmp_path / "test_it.py").write_text("import pytest; from driver_program import *" + textwrap.dedent(source))
        paths = {"LD_LIBRARY_PATH": str(driver_folder), "PYTHONPATH": str(driver_folder)}
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "firstfault.pytest_plugin"}
        command = [sys.executable, "-m", "pytest", "--junitxml=junit.xml", *options, "test_it.py"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | paths | plugins, capture_output=True, text=True)
        assert "INTERNALERROR" not in done.stdout + done.stderr and done.returncode != 4, done.stdout + done.stderr
        cases = list(ElementTree.parse(tmp_path / "junit.xml").iter("testcase"))
        done.cases = [case.get("name") for case in cases]
        done.failures = {
            case.get("name"): bad.text for case in cases for bad in case if bad.tag in ("failure", "error")
        }
        return done

    return run


def test_unasked_it_does_nothing_and_the_next_test_takes_the_blame(suite, state):
    done = suite(PLANTED.format("crash"))
    assert list(done.failures) == ["test_after"] and not state.exists()


@pytest.mark.parametrize("options", [(), ("-p", "xdist.plugin", "-n", "2", "--dist", "loadfile")])
def test_a_fault_is_pinned_on_the_test_that_launched_the_kernel(suite, state, options):
    if options and not importlib.util.find_spec("xdist"):
        pytest.skip("needs pytest-xdist")
    done = suite(PLANTED.format("crash"), *options, "--firstfault")
    assert (done.returncode, done.cases) == (1, ["test_before", "test_guilty", "test_after"])
    ((name, report),) = done.failures.items()
    assert name == "test_guilty" and report.startswith("fault[illegal-address]: crash")
    (folder,) = state.iterdir()
    assert "--> test_it.py:3" in report and f"diagnose --from {folder}" in report


def test_innocent_tests_pass_and_leave_nothing(suite, state):
    done = suite(PLANTED.format("fill"), "--firstfault")
    assert (done.returncode, len(done.cases), list(state.iterdir())) == (0, 3, [])
    assert "warning" not in done.stdout


def test_each_crash_costs_one_test_even_with_a_forked_child_alive(suite):
    source = """
        @pytest.fixture
        def dies_in_setup(): os.abort()
        @pytest.fixture
        def dies_in_teardown():
            yield
            os._exit(0)
        def test_setup(dies_in_setup): pass
        def test_call():
            if not os.fork():
                while not os.path.exists("last") and os.path.exists(__file__): time.sleep(0.02)
                os._exit(0)
            ctypes.string_at(0)
        def test_teardown(dies_in_teardown): pass
        def test_last(): open("last", "w").close()
    """
    done = suite(
        "; import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))" + textwrap.dedent(source), "--firstfault"
    )
    assert done.cases == ["test_setup", "test_call", "test_teardown", "test_last"]
    assert list(done.failures) == done.cases[:3]
    assert done.failures["test_call"].startswith("fault[host-crash]") and "in test_call" in done.failures["test_call"]


def test_ordinary_outcomes_fixtures_and_warnings_are_as_without_it(suite):
    source = """
        import warnings
        @pytest.fixture(scope="module")
        def shared(): return []
        def test_first(shared, request): shared.append(1), request.node.user_properties.append(("a", threading.Lock()))
        def test_second(shared): assert shared == [1]
        def test_wrong(): print("some output"); assert [1, 2] == [1, 3]
        def test_skipped(): pytest.skip("no reason")
        @pytest.mark.xfail
        def test_known(): assert False
        def test_warns(): warnings.warn("old", DeprecationWarning)
    """
    plain, watched = suite(source, "-q"), suite(source, "-q", "--firstfault")
    assert watched.stdout.rpartition(" in ")[0] == plain.stdout.rpartition(" in ")[0]
    assert "1 failed, 3 passed, 1 skipped, 1 xfailed, 1 warning" in watched.stdout


def test_a_refused_launch_is_a_warning_in_a_test_that_passes_and_a_note_in_one_that_fails(suite):
    source = """
        def test_expects_it(): assert launch(kernel("fill"), threads=2048)
        def test_does_not(): assert not launch(kernel("hungry"), threads=1024)
        def test_unrelated(): assert False
    """
    done = suite(source, "--firstfault")
    assert list(done.failures) == ["test_does_not", "test_unrelated"]
    assert [done.stdout.count(f"fault[launch-{kind}]") for kind in ("config", "resources")] == [1, 1]


def test_guard_arms_the_guards_and_s_shows_the_output_once(suite):
    done = suite("\ndef test_it(): print('guard', os.environ['FIRSTFAULT_GUARD'])", "-s", "--firstfault=guard")
    assert done.stdout.count("guard 1") == done.stdout.count("1 passed") == 1


def test_x_and_exit_stop_the_run(suite, state):
    assert suite(PLANTED.format("crash"), "-x", "--firstfault").cases == ["test_before", "test_guilty"]
    assert suite("\ndef test_it(): pytest.exit('enough', 9)", "--firstfault").returncode == 9
    assert len(list(state.iterdir())) == 1


def test_the_autotuners_configuration_is_named(suite, tmp_path):
    (tmp_path / "triton" / "runtime").mkdir(parents=True)
    for name, source in TRITON.items():
        (tmp_path / "triton" / f"{name}.py").write_text(textwrap.dedent(source))
    source = """
        @pytest.mark.parametrize("blocks", [(16, 32, 64, 128), (64, 16, 32), (16, 32)], ids=["trial", "chosen", "fine"])
        def test_tuned(blocks):
            import triton
            triton.Autotuner(*blocks).run()
    """
    failures = suite(source, "--firstfault").failures
    assert list(failures) == ["test_tuned[trial]", "test_tuned[chosen]"]
    assert "BLOCK=64, num_warps=4, which Triton's autotuner was trying" in failures["test_tuned[trial]"]
    assert "BLOCK=64, num_warps=4, which Triton's autotuner had chosen" in failures["test_tuned[chosen]"]
