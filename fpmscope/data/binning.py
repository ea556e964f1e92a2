"""Reduce an image's resolution."""

from fpmscope.data.result import Image


def halve_image(image: Image) -> Image:
    """Means of 2 x 2 pixels over the last two axes."""
    height, width = (side // 2 * 2 for side in image.shape[-2:])
    rows = image[..., 0:height:2, :width] + image[..., 1:height:2, :width]
    halved = rows[..., 0::2] + rows[..., 1::2]
    halved *= 0.25
    return halved
