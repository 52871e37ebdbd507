"""JAX and TensorFlow. JAX's processes write the numerics records that the PyTorch platform reads."""

from firstfault.platforms.api import Arm, Platform


def _arm() -> Arm:
    from firstfault.platforms.xla.arming import arm

    return arm


PLATFORM = Platform(name="xla", arm=_arm)
