"""Two hundred small captures, each with random faults, and resumed until it is complete."""

import errno
import random
from contextlib import suppress

import pytest

import fpmscope
from fpmscope import CancelToken, FpmError, Rig
from fpmscope.files import translate_write_errors
from fpmscope.store import capture_writer
from tests.acquisition.barcode_camera import SMALL_PLAN, open_barcode_microscope, verify_frames


class FaultInjector:
    """Injects faults between the lighting of an LED and its exposure, which is the worst case."""

    def __init__(self, rng, mock):
        self.rng, self.mock, self.remaining_faults = rng, mock, rng.randint(1, 4)
        self.cancel, self.disk_full = CancelToken(), False

    def __call__(self):
        if not self.remaining_faults or self.rng.random() > 0.05:
            return
        self.remaining_faults -= 1
        mock, board, count = self.mock, self.mock.board, self.rng.choice([1, 1, 2, 6])

        def raise_interrupt():
            raise KeyboardInterrupt

        self.rng.choice(
            [
                lambda: setattr(mock, "frames_to_lose", count),
                lambda: setattr(mock, "camera_plugged_in", False),
                lambda: setattr(self, "disk_full", True),
                lambda: board.damage_commands(min(count, 2)),
                board.lose_commands,
                board.lose_replies,
                board.garble_replies,
                board.delay_replies,
                *[board.reboot] * 3,  # the one fault that corrupts a frame without an error
                board.unplug,
                self.cancel.cancel,
                raise_interrupt,
            ]
        )()

    def clear_faults(self):
        self.cancel, self.disk_full = CancelToken(), False
        self.mock.camera_plugged_in = True
        self.mock.board.plug_in()


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_no_frame_is_lost_or_mislabelled_and_the_leds_end_up_off(first_seed, tmp_path, monkeypatch):
    write_pixels, injector, interruptions = capture_writer.write_pixels, None, 0

    def write_unless_full(array, index, pixels, store):
        if injector.disk_full:
            with translate_write_errors(store):
                raise OSError(errno.ENOSPC, "No space left on device")
        write_pixels(array, index, pixels, store)

    monkeypatch.setattr(capture_writer, "write_pixels", write_unless_full)
    for seed in range(first_seed, first_seed + 50):
        rng, path = random.Random(seed), tmp_path / f"{seed}.ome.zarr"
        plan = SMALL_PLAN.changed(
            colours=rng.sample(["red", "green", "blue"], rng.choice([1, 1, 2])),
            time_points=rng.choice([1, 1, 1, 2]),
            averages=rng.choice([1, 1, 1, 2]),
        )
        rig = Rig(plan=plan)
        rig = rig.changed(
            board=rig.board.changed(
                serpentine=rng.random() < 0.5, colour_order=rng.choice(["rgb", "grb", "bgr"])
            ),
            camera=rig.camera.changed(trigger=rng.choice(["software", "hardware"])),
        )
        planned_count = 9 * len(plan.colours) * plan.time_points
        mock, previous_frames, reported = None, {}, []
        for _ in range(12):
            with open_barcode_microscope(rig, mock) as microscope:
                if mock is None:
                    mock, injector = microscope.mock, FaultInjector(rng, microscope.mock)
                    mock.latency_frames = rng.choice([0, 0, 0, 1, 2])
                microscope.camera.before_exposure = injector
                run_capture = fpmscope.resume if path.exists() else fpmscope.acquire
                with suppress(FpmError, KeyboardInterrupt):
                    run_capture(microscope, path, cancel=injector.cancel, on_frame=reported.append)
                assert mock.board.lit == {}, seed
            injector.clear_faults()
            frames = verify_frames(path) if path.exists() else {}
            assert frames.items() >= previous_frames.items(), seed
            assert frames.keys() >= {(event.time, event.colour, event.led) for event in reported}, (
                seed
            )
            previous_frames = frames
            if path.exists():
                last = fpmscope.open_capture(path, plan.time_points - 1)
                assert len(previous_frames) < planned_count or last.complete, seed
            if len(previous_frames) == planned_count:
                break
            interruptions += 1
        assert len(previous_frames) == planned_count, seed
    assert interruptions > 20
