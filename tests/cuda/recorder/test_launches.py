import json

import pytest


def notes(verdict):
    return "\n".join(text for note in verdict["evidence"] for text in (note["text"], *note["lines"]))


CRASH = """
    data = allocate(4096)
    launch(kernel("prepare"), data)
    cuda.cuCtxSynchronize()
    launch(kernel("{name}"), data, 42)
    sys.exit(bool(cuda.cuCtxSynchronize()))
"""


def test_the_only_unfinished_launch_is_named_with_its_line_and_arguments(watch_script):
    fault = watch_script(CRASH.format(name="crash"))["fault"]
    assert (fault["cause"], fault["kernel"], fault["device_name"]) == ("illegal-address", "crash", "Fake GPU")
    assert fault["launched_from"]["file"].endswith("job.py")
    assert fault["launched_from"]["line"] == 5
    assert (fault["launch"]["number"], fault["launch"]["of"]) == (2, 2)
    pointer, number = fault["launch"]["arguments"]
    assert (pointer["points_to"], number["value"]) == ("a buffer of 4,096 bytes", "42")


def test_a_healthy_twin_is_clean_and_counts_its_launches(watch_script):
    verdict = watch_script(CRASH.format(name="finish"))
    assert (verdict["outcome"], verdict["warnings"]) == ("clean", [])
    assert "2 CUDA launches" in verdict["summary"]


def test_explain_gives_the_same_verdict_from_the_folder(watch_script, cli):
    verdict = watch_script(CRASH.format(name="crash"))
    assert json.loads(cli("explain", "--json", "-", "run").stdout) == verdict


def test_several_unfinished_launches_are_suspects_and_none_is_blamed(watch_script):
    verdict = watch_script("""
        launch(kernel("cleared")); cuda.cuCtxSynchronize()
        launch(kernel("crash"))
        launch(kernel("bystander"))
        cuda.cuCtxSynchronize()
        launch(kernel("too_late"))
    """)
    assert (verdict["fault"]["cause"], verdict["fault"]["kernel"]) == ("illegal-address", None)
    assert all(name in notes(verdict) for name in ("crash, from", "job.py:3", "bystander, from"))
    assert not any(name in notes(verdict) for name in ("cleared", "too_late"))


@pytest.mark.parametrize("freed_first", [True, False])
def test_a_buffer_counts_as_freed_only_if_that_came_before_the_launch(watch_script, freed_first):
    steps = ["cuda.cuMemFree_v2(data)", "launch(kernel('crash'), data)"][:: 1 if freed_first else -1]
    fault = watch_script("\n".join(["data = allocate(512)", *steps, "cuda.cuCtxSynchronize()"]))["fault"]
    assert ("freed" in fault["launch"]["arguments"][0]["points_to"]) == freed_first
    assert bool(fault["buffer"] and fault["buffer"]["freed"]) == freed_first


def test_a_host_pointer_is_recognised(watch_script):
    verdict = watch_script("""
        host = ctypes.create_string_buffer(1 << 20)
        launch(kernel("crash"), c_uint64(ctypes.addressof(host)))
        cuda.cuCtxSynchronize()
    """)
    assert verdict["fault"]["launch"]["arguments"][0]["points_to"] == "host memory"


LONG_RUN = """
    data, busy = allocate(512), kernel("busy")
    graph = captured(lambda: launch(kernel("crash"), data, 9))
    cuda.cuMemFree_v2(data)
    for _ in range({launches}):
        launch(busy)
    cuda.cuCtxSynchronize()
    cuda.cuGraphLaunch(graph, None)
    cuda.cuCtxSynchronize()
"""


def test_a_graph_is_explained_after_the_ring_has_wrapped_and_the_folder_stops_growing(watch_script, tmp_path):
    sizes = []
    for launches in (20_000, 60_000):
        fault = watch_script(LONG_RUN.format(launches=launches))["fault"]
        assert (fault["kernel"], fault["launched_from"]["line"], fault["buffer"]["freed"]) == ("crash", 3, True)
        assert (fault["launch"]["number"], fault["launch"]["in_graph"]) == (launches + 1, True)
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob("run/processes/*/*") if file.name != "maps"))
    assert sizes[0] == sizes[1] < 8 << 20


def test_threads_lose_no_launch_and_a_forked_child_records_by_itself(watch_script, tmp_path):
    verdict = watch_script("""
        busy = kernel("busy")
        threads = [threading.Thread(target=lambda: [launch(busy) for _ in range(3000)]) for _ in range(4)]
        for thread in threads: thread.start()
        if os.fork() == 0:
            launch(busy)
            os._exit(0)
        for thread in threads: thread.join()
        os.wait()
    """)
    assert "12,001 CUDA launches" in verdict["summary"]
    assert len(list(tmp_path.glob("run/processes/*"))) == 2


def test_the_earliest_process_is_the_cause(watch_script):
    verdict = watch_script("""
        for rank in "213":
            if os.fork() == 0:
                os.environ["RANK"] = rank
                launch(kernel("crash"))
                os._exit(bool(cuda.cuCtxSynchronize()))
            os.wait()
        sys.exit(1)
    """)
    assert verdict["fault"]["rank"] == 2


@pytest.mark.parametrize(("name", "cause"), [("spin", "device-hang"), ("finish", None)])
def test_hang_after_needs_pending_work(watch_script, name, cause):
    idle = "threading.Event().wait()" if cause else "time.sleep(1.5)"  # until it is ended, or well past the limit
    source = f"launch(kernel('first')); launch(kernel('{name}')); launch(kernel('queued')); {idle}"
    fault = watch_script(source, options=["--hang-after", "0.3", "--no-dump"])["fault"]
    assert (fault and fault["cause"]) == cause
    assert not fault or fault["kernel"] == "spin"
