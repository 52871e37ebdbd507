"""Set up the Python hooks with which `run` watches PyTorch programs."""

from collections.abc import Mapping
from pathlib import Path

from firstfault.platforms.pytorch.inside.base.contract import CHECKS_VARIABLE
from firstfault.runfolder.settings import Arming, Settings

_HOOK = Path(__file__).with_name("inside") / "hook.py"


def arm(settings: Settings, folder: Path, environment: Mapping[str, str]) -> Arming:
    asked = {"numerics": settings.numerics, "against": settings.against}
    return Arming(variables={CHECKS_VARIABLE: ",".join(name for name in asked if asked[name])}, python_hooks=[_HOOK])
