"""The corrections' tunable values. A loss ratio is that of held-out frames, with over without."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CorrectionSettings:
    max_bayer_ratio: float = 0.9  # of the weakest pixel class to the strongest
    min_exposure_step: float = 2.5
    boundary_frame_count: int = 8  # beyond an exposure step, from which its factor is measured
    stray_frame_count: int = 32
    min_stray_ratio: float = 0.5  # of its structure to the faintest frames' signal, for a test
    stray_test_led_count: int = 100
    max_stray_loss_ratio: float = 0.95
    tone_range: tuple[float, float] = (0.35, 3.5)
    tone_search_factors: tuple[float, float] = (1.4, 1.08)  # before and after the joint fit
    # For an exponent under 1, which no camera has, and over 1, which most cameras have.
    max_tone_loss_ratios: tuple[float, float] = (0.75, 0.9)
    min_tone_factor: float = 1.3  # on real rigs, other errors of the model bias the exponent
    fold_count: int = 3


DEFAULT_CORRECTIONS = CorrectionSettings()
