"""Which of the user's lines a launch is given."""

from importlib.util import find_spec

import pytest


@pytest.mark.parametrize("file", ["<string>", "/tmp/library.layer_c7t2jzpj.py", f"/scratch/cache/ab/c{'ab7' * 17}.py"])
def test_generated_code_is_never_the_users(watch_script, file):
    verdict = watch_script(f"""
        exec(compile("def launcher(): launch(kernel('crash'))", {file!r}, "exec"))
        launcher()
        sys.exit(bool(cuda.cuCtxSynchronize()))
    """)
    assert verdict["fault"]["launched_from"]["line"] == 3


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_a_launch_in_backward_has_its_step_and_the_line_that_made_its_node(watch_script):
    verdict = watch_script("""
        import torch, weakref
        class Route(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, name):
                launch(kernel("fill")), cuda.cuCtxSynchronize()
                ctx.name = name
                return x.clone()
            @staticmethod
            def backward(ctx, gradient):
                launch(kernel(ctx.name)), cuda.cuCtxSynchronize()
                return gradient, None
        torch.cuda._queued_calls[-1][0]()  # as when CUDA starts
        for step in range(4):
            x = Route.apply(torch.ones(3, requires_grad=True), "fill")
            x = Route.apply(x, "crash" if step == 2 else "fill")
            node = weakref.ref(x.grad_fn)
            Route.apply(x, "fill").sum().backward()
            del x
            if cuda.cuCtxSynchronize():
                sys.exit(1)
            assert node() is None, "the recorder kept a reference to the node"
    """)
    fault = verdict["fault"]
    assert (fault["phase"], fault["step"]) == ("backward", 2)
    assert (fault["launched_from"]["line"], fault["forward_line"]["line"]) == (11, 16)
