from pathlib import Path

import pytest

from fpmscope import Rig, load_rig
from fpmscope.rig.design import design

PROFILE_DIRECTORY = Path(__file__).parents[2] / "calibration"


@pytest.mark.parametrize(
    "path", sorted(PROFILE_DIRECTORY.glob("*.toml")), ids=lambda path: path.name
)
def test_a_profile_loads_works_and_is_listed(path):
    rig = load_rig(path)
    for colour in rig.board.wavelength_um:
        metrics = design(rig, colour)
        assert not metrics.problems and not metrics.cautions
    assert path.name in (PROFILE_DIRECTORY / "README.md").read_text(encoding="utf-8")


def test_the_papers_profile_is_the_default_rig():
    assert load_rig(PROFILE_DIRECTORY / "papers.toml").changed(name="") == Rig()
