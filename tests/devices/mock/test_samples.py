import numpy as np
import pytest
import torch
from scipy import ndimage

from fpmscope.devices.mock.samples import (
    SAMPLES,
    SampleGrid,
    get_renderer,
    render_cells,
    render_micrometer,
    render_tissue,
    render_usaf,
)
from fpmscope.devices.mock.samples.culture import list_cells


@pytest.mark.parametrize("name", SAMPLES)
def test_overlapping_grids_render_the_same_sample(name):
    full = SAMPLES[name](SampleGrid((-90, -120), (300, 340), 0.5), 0.532, 3)
    crop = SAMPLES[name](SampleGrid((-40, -35), (120, 90), 0.5), 0.532, 3)
    assert (full[100:220, 170:260] - crop).abs().max() < 5e-3
    assert full.dtype == torch.complex64 and full.abs().max() <= 1.0001


@pytest.mark.parametrize("sample", [render_tissue, render_cells])
def test_a_seed_chooses_the_slide(sample):
    grid = SampleGrid.create_centred((200, 200), 1.0)
    assert torch.equal(sample(grid, 0.532, 1), sample(grid, 0.532, 1))
    assert (sample(grid, 0.532, 1) - sample(grid, 0.532, 2)).abs().mean() > 0.05


def test_tissue_is_pink_and_cells_are_transparent():
    grid = SampleGrid.create_centred((400, 400), 1.0)
    red, green, blue = (
        render_tissue(grid, wavelength).abs().mean() for wavelength in (0.63, 0.532, 0.47)
    )
    assert red > blue > green
    field = render_cells(grid, 0.532)
    assert field.abs().min() > 0.95 and field.angle().max() > 1.5


def test_the_micrometer_has_ten_micrometre_divisions():
    lines = 1 - render_micrometer(SampleGrid.create_centred((1, 2000), 0.4), 0.532)[0].abs().numpy()
    spectrum = np.abs(np.fft.rfft(lines - lines.mean(), 80_000))
    assert 80_000 * 0.4 / spectrum.argmax() == pytest.approx(10, rel=1e-3)


def test_group_6_element_1_has_64_line_pairs_per_millimetre():
    row = render_usaf(SampleGrid((109.0, 15.0), (1, 1200), 0.05), 0.532)[0].abs().numpy()
    falling_edges = np.flatnonzero((row[:-1] > 0.5) & (row[1:] <= 0.5))
    assert np.diff(falling_edges) * 0.05 == pytest.approx([1000 / 64] * 2, abs=0.06)


@pytest.mark.parametrize("time_h", [0, 13, 30])
def test_the_phase_of_a_colony_integrates_to_its_dry_mass(time_h):
    grid, wavelength_um = SampleGrid.create_centred((400, 400), 0.5), 5.0  # so that nothing wraps
    phase = get_renderer("culture", time_h * 3600)(grid, wavelength_um, 2).angle().numpy()
    labels, _ = ndimage.label(phase > 0)
    mask = labels == labels[tuple(np.argwhere(labels[170:230, 170:230])[0] + 170)]
    cells = list_cells(grid, time_h * 3600, 2)
    indices = ((np.array(cells[:2]) + 100) / 0.5).astype(int).clip(0, 399)
    expected_pg = float(cells.dry_mass_pg[mask[*indices]].sum())
    actual_pg = phase[mask].sum() * 0.5**2 * wavelength_um / (2 * np.pi * 0.18)
    assert actual_pg == pytest.approx(expected_pg, rel=2e-3)


def test_the_culture_doubles_in_20_hours():
    grid = SampleGrid.create_centred((300, 300), 1.0)
    first, later = list_cells(grid, 0), list_cells(grid, 20 * 3600)
    assert len(later.dry_mass_pg) == 2 * len(first.dry_mass_pg)
    assert float(later.dry_mass_pg.sum() / first.dry_mass_pg.sum()) == pytest.approx(2, rel=1e-4)
    assert get_renderer("culture", 1) == get_renderer("culture", 9) != get_renderer("culture", 11)
