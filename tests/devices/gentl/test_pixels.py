import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.devices.camera import PIXEL_FORMATS, get_white_level
from fpmscope.devices.errors import FrameLost
from fpmscope.devices.gentl.pixels import unpack_pixels
from fpmscope.errors import ErrorCode
from tests.devices.fakes import expect_error


def get_bit_depth(pixel_format):
    return int("".join(filter(str.isdigit, pixel_format)))


def pack_pixels(counts, pixel_format):
    """As GenICam's pixel format naming convention and GigE Vision lay the bits out."""
    counts, bits = [int(count) for count in counts], get_bit_depth(pixel_format)
    if pixel_format.endswith("Packed"):
        low, mask = bits - 8, (1 << bits - 8) - 1
        pairs = zip(counts[::2], counts[1::2], strict=True)
        return b"".join(bytes([a >> low, a & mask | (b & mask) << 4, b >> low]) for a, b in pairs)
    width = bits if pixel_format.endswith("p") or bits == 8 else 16
    stream = sum(count << index * width for index, count in enumerate(counts))
    return stream.to_bytes(-(-len(counts) * width // 8), "little")


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(height=st.integers(1, 5), groups=st.integers(1, 4), padding=st.integers(0, 5))
def test_packed_rows_round_trip(pixel_format, height, groups, padding):
    counts = np.random.default_rng(height).integers(
        2 ** get_bit_depth(pixel_format), size=(height, 4 * groups)
    )
    data = bytearray(b"".join(pack_pixels(row, pixel_format) + b"\xff" * padding for row in counts))
    data += b"chunk data follows"
    pixels = unpack_pixels(memoryview(data), pixel_format, counts.shape, padding)
    data[:] = bytes(len(data))
    assert np.array_equal(pixels, counts)


def test_packed_rows_may_end_in_the_middle_of_a_byte():
    counts = np.arange(15).reshape(3, 5) * 270
    assert np.array_equal(
        unpack_pixels(pack_pixels(counts.flat, "Mono12p"), "Mono12p", (3, 5)), counts
    )


def test_sixteen_bits_keep_their_low_bits_and_saturate_under_65520():
    """tiscamera issue 176: a 33UX264's 16-bit frames had more than 4096 levels."""
    counts = np.array([[1, 4097, 65520, 65519]])
    pixels = unpack_pixels(pack_pixels(counts.flat, "Mono16"), "Mono16", (1, 4))
    assert np.array_equal(pixels, counts)
    assert (pixels >= get_white_level("Mono16")).tolist() == [[False, False, True, True]]


def test_a_short_buffer_is_a_lost_frame():
    with pytest.raises(FrameLost, match="part of a frame"):
        unpack_pixels(bytes(23), "Mono12p", (4, 4))


def test_colour_frames_are_rejected():
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "BayerRG8"):
        unpack_pixels(bytes(16), "BayerRG8", (4, 4))
