"""Everyday PyTorch failures end with their cause, from one plain run."""

import pytest

INDICES = {
    "long_sequence": (64, [64], 64, 4),
    "negative_padding": (-1, [1, 2, 6], 5, 3),
    "subscript": (300, [2], 300, None),
    "large_scatter": (5007, None, 5000, None),
    "in_backward": (77, [3], 50, 0),
    "in_graph": (None, None, 100, None),
    "compiled": (40, [31], 40, 3),
}
SHORTAGES = {
    "kept_outputs": ("growth", "log['outputs'][...]"),
    "summed_loss": ("growth", "total"),
    "cycles": ("growth", "reference cycles"),
    "concatenated": ("growth", "scores"),
    "fragmented": ("fragmentation", "kept[...]"),
    "one_request": ("one-request", "points"),
    "big_batch": ("too-big", None),
}


@pytest.mark.parametrize("name", INDICES)
def test_a_bad_index(watch, line_of, name):
    fault = watch("causes.py", name)["fault"]
    assert (*(fault["index"][key] for key in ("value", "position", "limit")), fault["step"]) == INDICES[name]
    assert fault["source"]["line"] == line_of("causes.py", name)


@pytest.mark.parametrize("options", [[], ["--no-dump"]])
def test_a_triton_assertion_has_its_kernel_line_and_arguments(watch, line_of, options):
    verdict = watch("causes.py", "triton_assertion", options=options)
    fault, arguments = verdict["fault"], next(note for note in verdict["evidence"] if note["label"] == "arguments")
    assert (fault["kernel"], fault["source"]["line"]) == ("pick_rows", line_of("causes.py", "triton_assertion"))
    assert arguments["lines"][0].split() == ["table", "float32", "[50,", "256]"]


@pytest.mark.parametrize("name", SHORTAGES)
def test_out_of_memory(watch, name):
    memory, (kind, holder) = watch("causes.py", name)["memory"], SHORTAGES[name]
    assert memory["kind"] == kind and holder in (None, memory["holders"][0]["held_by"])


@pytest.mark.parametrize("name", [*INDICES, *SHORTAGES, "handled"])
def test_the_fixed_program_is_clean(watch, name):
    assert watch("causes.py", name, "ok")["outcome"] == "clean"
