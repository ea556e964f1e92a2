"""A camera's buffer stream. Each buffer is requeued within the call that fetched it."""

import time
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from fpmscope.cancellation import CancelToken
from fpmscope.devices.errors import FrameLost
from fpmscope.devices.gentl.library import SDK_ERRORS, core, gentl, pfnc
from fpmscope.devices.gentl.pixels import unpack_pixels

POLL_INTERVAL_S = 0.001
POLLS_PER_FETCH = 25  # between checks of the cancel token

RawFrame = tuple[NDArray[Any], str, float | None]  # pixels, pixel format, camera time in seconds


class _EventFlag(core.Callback):  # type: ignore[misc]
    is_set = False

    def emit(self, context: object = None) -> None:
        self.is_set = True


class FrameStream:
    def __init__(self, acquirer: Any) -> None:
        self._acquirer = acquirer
        self._incomplete = _EventFlag()
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, self._incomplete)

    def start(self) -> None:
        self._acquirer.start()

    def stop(self) -> None:
        """Also discards all pending frames."""
        try:
            self._acquirer.stop()
        except SDK_ERRORS:
            # After a disconnection harvesters aborts halfway, which would prevent reconnecting.
            for stream in self._acquirer.data_streams:
                with suppress(*SDK_ERRORS):
                    stream.stop_acquisition(gentl.ACQ_STOP_FLAGS_LIST.ACQ_STOP_FLAGS_KILL)
            raise

    @property
    def pending_count(self) -> int:
        """The number of frames that were delivered but not yet fetched."""
        return _get_or_zero(self._acquirer.data_streams[0], "num_awaiting_delivery")

    def discard_stale_frames(self) -> None:
        """Keep the newest frame, unless no buffer is free: then it may be arbitrarily old."""
        count = self.pending_count
        self.discard_frames(count if count >= self._acquirer.num_buffers else count - 1)

    def discard_frames(self, count: int) -> None:
        for _ in range(count):
            if buffer := self._fetch_buffer():
                buffer.parent.queue_buffer(buffer)

    def fetch_frame(self, timeout_s: float, cancel: CancelToken) -> RawFrame:
        # harvesters' own timeout restarts after each incomplete frame.
        deadline = time.monotonic() + timeout_s
        self._incomplete.is_set = False
        while not (buffer := self._fetch_buffer()):
            cancel.check()
            if self._incomplete.is_set:
                raise FrameLost(
                    "A frame arrived damaged. If this repeats, plug the camera directly into a "
                    "USB 3 port, with a short cable."
                )
            if time.monotonic() > deadline:
                raise FrameLost(
                    f"The camera sent no frame within {timeout_s:.1f} s. If this repeats, check "
                    "its USB cable and, with a hardware trigger, the wire from the LED board."
                )
        try:
            return self._decode_buffer(buffer)
        finally:
            buffer.parent.queue_buffer(buffer)

    def _fetch_buffer(self) -> Any:
        """One buffer, or None after a short wait."""
        # A wait inside the producer holds the GIL, and would block the GUI and writer threads.
        for _ in range(POLLS_PER_FETCH):
            if self.pending_count:
                return self._acquirer.try_fetch(timeout=1, is_raw=True)
            time.sleep(POLL_INTERVAL_S)
        return self._acquirer.try_fetch(timeout=POLL_INTERVAL_S, is_raw=True)  # 0 means no timeout

    def _decode_buffer(self, buffer: Any) -> RawFrame:
        """Prefer the buffer's metadata: a camera may accept one format and deliver another."""
        nodes = self._acquirer.remote_device.node_map
        code = _get_or_zero(buffer, "pixel_format") or nodes.PixelFormat.get_int_value()
        pixel_format = pfnc.dict_by_ints.get(code, hex(code))
        height = _get_or_zero(buffer, "height") or nodes.Height.value
        width = _get_or_zero(buffer, "width") or nodes.Width.value
        start, stop = _get_or_zero(buffer, "image_offset"), _get_or_zero(buffer, "size_filled")
        padding = _get_or_zero(buffer, "padding_x")
        data = memoryview(buffer.raw_buffer)[start : stop or None]
        pixels = unpack_pixels(data, pixel_format, (height, width), padding)
        return pixels, pixel_format, _get_or_zero(buffer, "timestamp_ns") / 1e9 or None


def _get_or_zero(module: Any, attribute: str) -> int:
    """An attribute of a buffer or a stream, or 0 if the producer does not implement it."""
    with suppress(gentl.GenericException):
        return int(getattr(module, attribute) or 0)
    return 0
