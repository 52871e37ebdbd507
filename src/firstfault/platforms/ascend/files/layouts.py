"""Convert the NPU's tiled layouts (NC1HWC0, FRACTAL_NZ) back to a framework's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def untiled(stored: NDArray[Any], layout: str | None, shape: tuple[int, ...], original: str | None) -> NDArray[Any]:
    """The tensor in its original `shape` and layout, without padding. Any other layout is returned as stored."""
    if layout == "FRACTAL_NZ" and stored.ndim >= 4:
        return _from_fractals(stored, shape)
    if (layout, stored.ndim) in (("NC1HWC0", 5), ("NDC1HWC0", 6)):
        return _from_channel_blocks(stored, shape, original)
    return stored


def _from_fractals(stored: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Stored as [..., column blocks, row blocks, rows in a block, columns in a block]."""
    *batch, column_blocks, row_blocks, rows, columns = stored.shape
    padded = np.moveaxis(stored, -4, -2).reshape(*batch, row_blocks * rows, column_blocks * columns)
    if not shape:
        return padded
    height, width = (1, *shape)[-2:]
    return _shaped(padded[..., :height, :width], shape, padded)


def _from_channel_blocks(stored: NDArray[Any], shape: tuple[int, ...], original: str | None) -> NDArray[Any]:
    """Stored as [N, (D,) channel blocks, H, W, channels in a block]."""
    *outer, blocks, height, width, in_block = stored.shape
    last = np.moveaxis(stored, -4, -2).reshape(*outer, height, width, blocks * in_block)
    first = np.moveaxis(last, -1, 1)
    if not shape:
        return last if original in ("NHWC", "NDHWC") else first
    if len(shape) == 1:  # a bias or a scale: channels alone
        return _shaped(last[..., : shape[0]], shape, first)
    # A dump gives an input's original shape but not its layout, which the sizes usually settle.
    fits_last = shape[:-1] == last.shape[:-1] and -(-shape[-1] // in_block) == blocks
    fits_first = shape[2:] == first.shape[2:] and -(-shape[1] // in_block) == blocks
    if fits_last and (original in ("NHWC", "NDHWC") or not fits_first):
        return last[..., : shape[-1]]
    return _shaped(first[:, : shape[1]], shape, first)


def _shaped(cropped: NDArray[Any], shape: tuple[int, ...], padded: NDArray[Any]) -> NDArray[Any]:
    """Keep the padding where the original shape does not fit what was stored."""
    return cropped.reshape(shape) if cropped.size == np.prod(shape) else padded
