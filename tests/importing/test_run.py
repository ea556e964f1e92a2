"""Import of every file format, with frames whose pixels encode their index."""

import pickle

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import io

from fpmscope import CancelToken, import_capture, open_capture
from fpmscope.errors import Cancelled, DataError, ErrorCode, StoreError
from fpmscope.files import DRAFT_PREFIX
from fpmscope.formats.readers import discovery
from fpmscope.formats.readers.source import FrameSource
from fpmscope.rig import Board, Camera, Rig
from fpmscope.rig.calibration import Calibration
from tests.samples import make_frame, write_capture

RIG = Rig(board=Board(rows=4, columns=4))
FRAMES = np.array([make_frame(0, 0, index) for index in range(16)])
UINT8_FRAMES = (FRAMES // 2).astype(np.uint8)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "my [raw] frames").mkdir()
    return tmp_path / "my [raw] frames"


@pytest.fixture
def run_import(tmp_path):
    def import_sources(sources, rig=RIG, **options):
        return import_capture(sources, rig, tmp_path / "c.ome.zarr", check=False, **options)

    return import_sources


def read_frames(imported, colour=0):
    return imported.capture.stacks[colour].frames[:]


def save_frame_files(directory, name, frames=FRAMES):
    for n, image in enumerate(frames):
        Image.fromarray(image).save(directory / name(n))


def save_stack(path, frames=FRAMES, **options):
    tifffile.imwrite(path, frames, photometric="minisblack", **options)


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"test ({n + 1}).tif",
        lambda n: f"225.000_{n}.{('TIF', 'tiff')[n % 2]}",
        lambda n: f"exp{(50, 0.5, 5)[n % 3]}ms_{n}_gain2.PNG",
        lambda n: f"{n:03d}_{'bright' if n in (5, 6, 9, 10) else 'dark'}.png",
        lambda n: f"row{n // 4 + 8}_col{n % 4 + 8}.tif",
        lambda n: f"y{n // 4 - 2}_x{n % 4 - 2}.tif",
        lambda n: f"led{(n // 4 + 9) * 10 + n % 4}.tif",
    ],
)
def test_a_directory_is_read_in_natural_order_ignoring_other_files(directory, run_import, name):
    save_frame_files(directory, name)
    Image.new("L", (20, 20)).save(directory / "preview.png")
    Image.fromarray(FRAMES[0]).save(directory / "background_1.tif")
    io.savemat(directory / "settings.mat", {"gain": 3})
    for extra_name in ("Thumbs.db", "notes.txt", f"._{name(0)}", "broken.tif"):
        (directory / extra_name).write_text("not an image")
    imported = run_import(directory)
    np.testing.assert_array_equal(read_frames(imported), FRAMES, strict=True)
    assert "preview.png" in " ".join(imported.notes)


def test_a_pattern_and_a_file_list_are_read_like_the_directory(directory, tmp_path):
    save_frame_files(directory, lambda n: f"{n}.bmp", UINT8_FRAMES)
    for index, sources in enumerate([directory / "*.bmp", sorted(directory.iterdir()), tmp_path]):
        imported = import_capture(sources, RIG, tmp_path / f"{index}.zarr", check=False)
        np.testing.assert_array_equal(read_frames(imported), UINT8_FRAMES, strict=True)


def test_an_rgb_image_gives_the_channel_of_the_led(directory, run_import):
    save_frame_files(
        directory,
        lambda n: f"{n}.png",
        np.stack([0 * UINT8_FRAMES, 0 * UINT8_FRAMES, UINT8_FRAMES], axis=-1),
    )
    np.testing.assert_array_equal(
        read_frames(run_import(directory, colours=["blue"])), UINT8_FRAMES
    )


@pytest.mark.parametrize(
    ("name", "options", "colour", "claim"),
    [
        ("a", {}, "blue", "the rig says green"),
        ("congo_red", {}, "blue", "its name says red"),
        ("bgr", {"colours": ["red"]}, "red", "colours says red"),
    ],
)
def test_the_rgb_channel_with_the_signal_is_selected_and_a_contradiction_reported(
    directory, run_import, name, options, colour, claim
):
    rgb = np.stack([FRAMES // 10 + 900, FRAMES // 4, FRAMES], axis=-1)
    tifffile.imwrite(directory / f"{name}.tif", rgb, photometric="rgb")
    imported = run_import(directory, **options)
    np.testing.assert_array_equal(read_frames(imported), FRAMES)
    assert imported.capture.colours == (colour,)
    assert claim in imported.warnings[0]


def save_tiff_pages(path):
    for image in FRAMES:
        tifffile.imwrite(path, image, append=True)


def save_matlab_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file.create_dataset(name, data=np.atleast_2d(value).T, compression="gzip")


FRAMES_LAST_AXIS = np.moveaxis(FRAMES, 0, -1)
STACKS = {
    "plain.TIF": save_stack,
    "big-endian-lzw.tif": lambda path: save_stack(path, byteorder=">", compression="lzw"),
    "pages.tiff": save_tiff_pages,
    "stack.ome.tif": lambda path: save_stack(path, metadata={"axes": "ZYX"}),
    "leds-as-channels.ome.tif": lambda path: save_stack(path, metadata={"axes": "CYX"}),
    "imagej-past-4-GB.tif": lambda path: save_stack(
        path, imagej=True, truncate=True, byteorder=">"
    ),
    "first.mat": lambda path: io.savemat(path, {"I": FRAMES, "na": 0.1, "map": FRAMES[0]}),
    "last.mat": lambda path: io.savemat(path, {"I": FRAMES_LAST_AXIS * 1.0}, do_compression=True),
    "first-v73.mat": lambda path: save_matlab_v73(path, I=FRAMES, na=0.1),
    "last-v73.mat": lambda path: save_matlab_v73(path, I=FRAMES_LAST_AXIS),
    "first.npy": lambda path: np.save(path, FRAMES.astype(">i4")),
    "last.npy": lambda path: np.save(path, np.ascontiguousarray(FRAMES_LAST_AXIS)),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(FRAMES)),
    "several.npz": lambda path: np.savez_compressed(path, frames=FRAMES, darks=FRAMES[:3]),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_in_one_file(directory, run_import, name):
    STACKS[name](directory / name)
    np.testing.assert_array_equal(read_frames(run_import(directory / name)), FRAMES)


def test_a_new_format_needs_only_a_row_in_the_reader_table(directory, run_import, monkeypatch):
    def open_raw(path, led_count):
        frames = np.fromfile(path, np.uint16).reshape(led_count, 40, 48)
        return [FrameSource(path, path.stem, frames.shape, frames.dtype, frames.__iter__)]

    reader = discovery.FileReader("raw", (".raw",), open_raw)
    monkeypatch.setattr(discovery, "READERS", (*discovery.READERS, reader))
    FRAMES.tofile(directory / "frames.RAW")
    np.testing.assert_array_equal(read_frames(run_import(directory)), FRAMES)


def test_order_conflicts_with_an_explicit_led_list(directory, run_import):
    (directory / "leds.csv").write_text("x,y\n" + "1,2\n" * 16)
    path = save_ptylab(directory / "a.hdf5")
    for leds in (None, directory / "leds.csv"):
        with pytest.raises(DataError) as caught:
            run_import(path, order="snake", leds=leds)
        assert caught.value.code == ErrorCode.CONFLICTING_PARAMETERS


def test_a_stack_in_parts_is_joined(directory, run_import):
    save_stack(directory / "part_9.tif", FRAMES[:10])
    save_stack(directory / "part_10.tif", FRAMES[10:])
    np.testing.assert_array_equal(read_frames(run_import(directory)), FRAMES)


def save_by_subdirectory(directory, stacks):
    for colour, frames in stacks.items():
        (directory / colour).mkdir()
        save_frame_files(directory / colour, lambda n: f"{n}.tif", frames)


def save_by_letter(directory, stacks):
    for colour, frames in stacks.items():
        save_frame_files(directory, lambda n, c=colour: f"red_cells_{c[0].upper()}_{n}.tif", frames)


def save_by_file(directory, stacks):
    for colour, frames in stacks.items():
        np.save(directory / f"smear{colour.title()}.npy", frames)


def save_by_channel(directory, stacks):
    metadata = {"axes": "ZCYX", "Channel": {"Name": list(stacks)}}
    save_stack(directory / "all.ome.tif", np.stack([*stacks.values()], axis=1), metadata=metadata)


@pytest.mark.parametrize(
    "save", [save_by_subdirectory, save_by_letter, save_by_file, save_by_channel]
)
def test_colours_are_inferred_from_names(directory, run_import, save):
    save(directory, {"blue": FRAMES + 2, "red": FRAMES, "green": FRAMES + 1})
    imported = run_import(directory)
    assert imported.capture.colours == ("red", "green", "blue")
    for colour in range(3):
        np.testing.assert_array_equal(read_frames(imported, colour), FRAMES + colour)


def test_several_stacks_are_colours_or_time_points_only_on_request(directory, tmp_path, run_import):
    paths = [directory / "a.npy", directory / "b.npy"]
    for offset, path in enumerate(paths):
        np.save(path, FRAMES + offset)
    with pytest.raises(DataError) as caught:
        run_import(paths)
    assert caught.value.code == ErrorCode.FRAME_COUNT_MISMATCH
    assert caught.value.values["parameters"] == ("time_lapse", "colours", "brackets")
    np.testing.assert_array_equal(
        read_frames(run_import(paths, colours=["blue", "red"])), FRAMES + 1
    )
    import_capture(paths, RIG, tmp_path / "lapse", time_lapse=True, check=False)
    np.testing.assert_array_equal(open_capture(tmp_path / "lapse", 1).stacks[0].frames, FRAMES + 1)


def test_zhengs_files_state_amplitude_spiral_wavelength_and_pose(directory, run_import):
    variables = {
        "imlow_HDR": FRAMES_LAST_AXIS,
        "wlength": 4.75e-7,
        "xint": 0.25,
        "yint": -1,
        "theta": 90,
    }
    io.savemat(directory / "smear.mat", variables)
    stack = run_import(directory, RIG.changed(camera=Camera(black_level=3))).capture.stacks[0]
    assert (stack.colour, stack.wavelength_um) == ("blue", 0.475)
    np.testing.assert_array_equal(stack.frames[:], FRAMES.astype(np.float32) ** 2)
    np.testing.assert_allclose(stack.led_xyz_mm[:2], [[2.25, -3, 100], [2.25, 1, 100]])


def save_ptylab(path, **changes):
    fields = {
        "ptychogram": FRAMES,
        "encoder": np.arange(32).reshape(16, 2) * 1e-3,
        "wavelength": 6.25e-7,
        "dxd": [6.5e-6],
        "zled": 0.08,
        "magnification": 2,
        "NA": 0.12,
    }
    with h5py.File(path, "w") as file:
        file.update(
            {name: value for name, value in (fields | changes).items() if value is not None}
        )
    return path


def test_a_ptylab_file_needs_no_rig_unless_it_lacks_the_na(directory, run_import):
    with pytest.raises(DataError, match="a rig, or else na") as caught:
        run_import(save_ptylab(directory / "a.hdf5", NA=None), None)
    assert caught.value.code == ErrorCode.RIG_REQUIRED
    with pytest.raises(DataError, match="lacks 'zled'"):
        run_import(save_ptylab(directory / "a.hdf5", zled=None), None)
    capture = run_import(save_ptylab(directory / "a.hdf5", orientation=5), None).capture
    assert (capture.colours, capture.na, capture.pixel_um) == (("red",), 0.12, 3.25)
    np.testing.assert_allclose(capture.stacks[0].led_xyz_mm[1], [3, 2, 80])
    np.testing.assert_array_equal(capture.stacks[0].frames[3], FRAMES[3].T[:, ::-1])


def test_tables_give_each_frame_its_led_and_exposure(directory, tmp_path, run_import):
    np.save(directory / "a.npy", FRAMES[:2])
    (directory / "leds.csv").write_text("x,y,z\n0,0,90\n3,-4,92")
    (directory / "times.csv").write_text("exposure_ms\n2\n80")
    tables = {"leds": directory / "leds.csv", "exposures": directory / "times.csv"}
    stack = run_import(directory, **tables).capture.stacks[0]
    assert stack.led_xyz_mm.tolist() == [[0, 0, 90], [3, -4, 92]]
    assert stack.exposure.tolist() == [2, 80]
    calibrated = Rig(board=Board(flip_x=True, shift_mm=(1, 0)), calibration=Calibration())
    moved = import_capture(directory, calibrated, tmp_path / "moved", check=False, **tables)
    assert moved.capture.stacks[0].led_xyz_mm.tolist() == [[1, 0, 99], [-2, -4, 101]]


def make_modified_series(change):
    def write_series(directory):
        save_frame_files(directory, lambda n: f"f{n}.tif")
        change(directory / "f7.tif")

    return write_series


def write_truncated_tiff(directory):
    save_tiff_pages(directory / "cut.tif")
    (directory / "cut.tif").write_bytes((directory / "cut.tif").read_bytes()[:30_000])


def write_corrupt_colour(directory):
    save_by_file(directory, {"red": FRAMES, "green": FRAMES})
    (directory / "smearGreen.npy").write_bytes(b"\x93NUMPY")


def write_oversized_hdf5(directory):
    with h5py.File(directory / "huge.h5", "w") as file:
        file.create_dataset("I", (16, 10**6, 10**6), "u1", chunks=(1, 8, 8))[0, 0, 0] = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            make_modified_series(lambda path: path.unlink()),
            r"raw\] frames has 15 frames.*16 LEDs.*skip 7",
        ),
        (make_modified_series(lambda path: save_stack(path, FRAMES[0, 1:])), r"f7.tif is 48 x 39"),
        (
            make_modified_series(lambda path: save_stack(path, UINT8_FRAMES[0])),
            r"f7.tif is 48 x 40 uint8",
        ),
        (make_modified_series(lambda path: path.write_bytes(b"II*")), r"Cannot read .*f7.tif"),
        (
            lambda directory: save_stack(directory / "nine.tif", FRAMES[:9]),
            r"nine.tif has 9.*3 x 3 LEDs",
        ),
        (
            lambda directory: save_by_letter(directory, {"red": FRAMES, "green": FRAMES[1:]}),
            "has 15 frames",
        ),
        (
            lambda directory: save_by_file(directory, {"red": FRAMES, "blue": FRAMES[..., 1:]}),
            "47 x 40",
        ),
        (write_truncated_tiff, "cut.tif"),
        (write_corrupt_colour, "smearGreen.npy"),
        (write_oversized_hdf5, "limit"),
        (lambda directory: io.savemat(directory / "z.mat", {"I": FRAMES * 1j}), "complex"),
        (
            lambda directory: io.savemat(directory / "two.mat", {"a": FRAMES, "b": FRAMES}),
            "one 3-D array",
        ),
        (lambda directory: (directory / "p.npy").write_bytes(pickle.dumps(FRAMES)), "Cannot read"),
        (lambda directory: np.savez(directory / "o.npz", FRAMES.astype(object)), "real numbers"),
        (lambda directory: (directory / "photo.jpg").touch(), "no frames"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(directory, tmp_path, run_import, make, message):
    make(directory)
    with pytest.raises(DataError, match=message):
        run_import(directory)
    assert list(tmp_path.iterdir()) == [directory]


def test_a_cancelled_import_leaves_nothing_and_a_second_one_overwrites_nothing(
    directory, tmp_path, run_import
):
    save_stack(directory / "a.tif")
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        run_import(
            directory,
            cancel=cancel,
            progress=lambda stage, fraction: fraction > 0.5 and cancel.cancel(),
        )
    assert list(tmp_path.iterdir()) == [directory]
    abandoned = write_capture(tmp_path / f"{DRAFT_PREFIX}killed" / "c.ome.zarr")
    run_import(directory)
    assert not abandoned.exists()
    with pytest.raises(StoreError, match="already exists"):
        run_import(directory)
