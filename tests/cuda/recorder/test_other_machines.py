"""Schedulers, drivers and GPUs that differ from the one that the GPU tests run on."""

import pytest

from firstfault.platforms.cuda import tools

STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "8"}


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"SLURM_PROCID": "0"}, None),
        ({"SLURM_PROCID": "0", "LOCAL_RANK": "3"}, 3),
        ({"SLURM_PROCID": "0", "LOCAL_RANK": "3", "NODE_RANK": "1"}, None),
        ({"SLURM_PROCID": "0", "LOCAL_RANK": "3", **STEP, "SLURM_STEP_NUM_TASKS": "1"}, 3),
        ({"SLURM_PROCID": "5", "LOCAL_RANK": "1", **STEP}, 5),
    ],
)
def test_a_rank_is_not_inherited_from_a_batch_script(watch_script, variables, rank):
    source = f"os.environ.update({variables}); launch(kernel('crash')); sys.exit(cuda.cuCtxSynchronize())"
    assert watch_script(source)["fault"]["rank"] == rank


@pytest.mark.parametrize(("variables", "points_to"), [({}, "host memory"), ({"FAKE_PAGEABLE": "1"}, None)])
def test_a_host_pointer_is_not_blamed_where_the_gpu_can_use_it(watch_script, variables, points_to):
    source = """
        host = ctypes.create_string_buffer(1 << 20)
        launch(kernel("crash"), c_uint64(ctypes.addressof(host)))
        cuda.cuCtxSynchronize()
    """
    assert watch_script(source, env=variables)["fault"]["launch"]["arguments"][0]["points_to"] == points_to


def test_a_recaptured_launch_does_not_count_as_running(watch_script):
    verdict = watch_script("""
        launch(kernel("first"))
        cuda.cuStreamBeginRecaptureToGraph(None, 0)
        launch(kernel("captured"))
        cuda.cuStreamEndCapture(None, byref(c_void_p()))
    """)
    assert "1 CUDA launch," in verdict["summary"]


@pytest.mark.parametrize("updated", [False, True])
def test_a_node_has_the_arguments_that_it_was_last_given(watch_script, updated):
    fault = watch_script(f"""
        import struct
        old, new, crash, node, number = allocate(512), allocate(512), kernel("crash"), c_void_p(), c_int(7)
        graph = captured(lambda: launch(crash, old))
        cuda.cuGraphGetNodes(graph, byref(node), byref(c_uint64(1)))
        values = (c_void_p * 2)(ctypes.addressof(new), ctypes.addressof(number))
        parameters = struct.pack("16xP7IP24x", crash.value, 1, 1, 1, 32, 1, 1, 0, ctypes.addressof(values))
        if {updated}: cuda.cuGraphExecNodeSetParams(graph, node, parameters)
        cuda.cuMemFree_v2(old)
        cuda.cuGraphLaunch(graph, None)
        cuda.cuCtxSynchronize()
    """)["fault"]
    assert bool(fault["buffer"] and fault["buffer"]["freed"]) != updated


@pytest.mark.parametrize(
    ("module", "chosen", "folder"), [("580.65", "", "cu13"), ("550.54", "", "toolkit"), ("580.65", "own", "own")]
)
def test_the_tools_suit_the_driver(tmp_path, monkeypatch, module, chosen, folder):
    for place in ("nvidia/cu13", "toolkit", "own"):
        (tmp_path / place / "bin").mkdir(parents=True)
        (tmp_path / place / "bin/nvdisasm").touch(0o700)
    (tmp_path / "version").write_text(f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {module}")
    monkeypatch.setattr(tools, "_DRIVER_VERSION", tmp_path / "version")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "toolkit/bin"))
    monkeypatch.setenv("FIRSTFAULT_NVDISASM", chosen and str(tmp_path / chosen / "bin/nvdisasm"))
    assert tools.find_tool("nvdisasm").parents[1].name == folder
