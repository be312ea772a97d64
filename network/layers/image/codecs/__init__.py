"""Image decoders that give TensorFlow's pixels, one module for each file format.

They parse the containers themselves and use Pillow only for its codecs. Its file plugins accept other files than
TensorFlow does, and obey process-wide settings such as MAX_IMAGE_PIXELS and LOAD_TRUNCATED_IMAGES.
"""

from ....support.errors import Error
from ....support.limits import check_limit


class DamagedImageError(Error):
    """The contents start as an image file, but are truncated or corrupt."""

    def __str__(self) -> str:
        return f"the image is damaged: {super().__str__()}"


def require_intact(condition: object, message: str) -> None:
    if not condition:
        raise DamagedImageError(message)


def check_image_size(width: int, height: int, bytes_per_pixel: int, frame_count: int = 1) -> None:
    """Apply `Limits.tensor_bytes`. Call this before allocating the pixels."""
    require_intact(width > 0 and height > 0, f"its size is {width}x{height} pixels")
    check_limit("tensor_bytes", frame_count * height * width * bytes_per_pixel, f"the image of {width}x{height} pixels")
