from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import NO_LISTENERS
from fpmscope.errors import DataError
from fpmscope.rlmn.fit import validate_network
from fpmscope.rlmn.weights import load_network
from fpmscope.training import slides
from fpmscope.training.images import find_images
from fpmscope.training.pairs import PairSource, make_pairs


@pytest.fixture
def directory(tmp_path):
    rng, directory = np.random.default_rng(0), tmp_path / "pictures"
    (directory / "more").mkdir(parents=True)
    Image.fromarray(rng.integers(256, size=(80, 90, 3), dtype=np.uint8)).save(directory / "a.JPG")
    Image.fromarray(rng.integers(256, size=(70, 64, 4), dtype=np.uint8)).save(directory / "b.png")
    Image.new("L", (64, 64), 7).save(directory / "flat.bmp")
    tifffile.imwrite(
        directory / "more" / "µ.tif", rng.integers(4096, size=(64, 99), dtype=np.uint16)
    )
    (directory / "._a.JPG").write_bytes(b"what macOS leaves behind")
    (directory / "notes.txt").write_text("no picture")
    return directory


def test_held_out_images_are_not_trained_on(directory):
    training, held_out = (
        {path.name for group in part for path in group}
        for part in find_images(directory, CancelToken())
    )
    assert held_out and not training & held_out
    assert training | held_out == {"a.JPG", "b.png", "flat.bmp", "µ.tif"}


def test_unusable_images_are_named_at_once(directory):
    with pytest.raises(DataError, match="at least two"):
        find_images(directory / "more", CancelToken())
    Image.new("L", (20, 200)).save(directory / "z.png")
    with pytest.raises(DataError, match=r"z\.png is too small"):
        find_images(directory, CancelToken())
    (directory / "a.JPG").write_bytes((directory / "a.JPG").read_bytes()[:900])
    with pytest.raises(DataError, match=r"Cannot read .*a\.JPG"):
        find_images(directory, CancelToken())


@pytest.mark.parametrize("kind", slides.PROBABILITIES)
def test_every_kind_of_slide_only_absorbs(kind, directory, monkeypatch):
    monkeypatch.setattr(slides, "PROBABILITIES", {kind: 1})
    images, _ = find_images(directory, CancelToken())
    for seed in range(5):
        slide = slides.draw_slide(np.random.default_rng(seed), 96, images)
        assert slide.shape == (96, 96) and slide.dtype == torch.complex64
        assert slide.abs().min() > 0 and slide.abs().max() < 1.001


def test_the_shipped_network_gains_on_new_pairs(tmp_path):
    """It fails when the framing, the conditions or the solver move away from the weights."""
    source = PairSource(tmp_path, 32, (2027, 1), None, ())
    pairs = make_pairs(source, 1, NO_LISTENERS, CancelToken())
    gain_db = -10 * validate_network(load_network(), pairs).log10()
    assert gain_db.mean(0).min() > 0.7 and gain_db.min() > -0.3

    first = make_pairs(replace(source, count=3), 1, NO_LISTENERS, CancelToken())
    assert torch.equal(first.planes, pairs.planes[:3])
