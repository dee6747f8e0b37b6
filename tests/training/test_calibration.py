"""A card's calibration, fitted to detections whose errors are known."""

import dataclasses

import numpy as np
import pytest
import shapely
from msgspec.structs import replace

from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.models.card import Card, Look, ObjectClass
from aqe_training.evaluation import score
from aqe_training.evaluation.calibration import calibrated
from aqe_training.sample import Checked, Sample

CARD = Card(name="test", classes=(ObjectClass("car"),), sigma_scale=0.8, error_curve=((1, 0), (9, 0.5)))


def evaluation(count, *, false_too=False, overstated=2.0):
    """Errors are Gaussian with 1 to 9 degrees of spread, and boxes under 1.15 times their width lie either way."""
    random = np.random.default_rng(0)
    ratios = random.uniform(1, 2, count)
    spreads = np.radians(random.uniform(1, 9, count))
    truth = np.column_stack([100.0 * np.arange(count), np.full(count, 50), 20 * ratios, np.full((count, 2), (20, 0))])
    found = np.zeros(count, DETECTION)
    found["box"] = truth
    found["score"] = 0.9
    found["sigma_rad"] = overstated * spreads
    found["box"][:, 4] = random.normal(0, spreads) + np.pi / 2 * (ratios < 1.15) * random.integers(0, 2, count)
    if false_too:
        found = np.concatenate([found, found])
        found["box"][count:, 1] = 150
    checked = (Checked(shapely.box(-50, 0, 100 * count, 200), frozenset({"car"})),)
    sample = Sample("", "", "", None, (0, 0, 1, 1), truth, np.full(count, "car"), np.zeros(count, bool), checked)
    return score([sample], [found], CARD)


def gross_share(card, sigma_deg):
    return np.interp(sigma_deg, *np.transpose(card.error_curve))


def test_sigma_is_scaled_to_cover_68_percent_and_the_curve_follows_the_gaussian():
    card = calibrated(CARD, evaluation(5000))
    assert card.sigma_scale == pytest.approx(0.4, rel=0.04)
    assert card.scores["within_1_sigma_pct"] == pytest.approx(68.27, abs=0.1)
    assert gross_share(card, [2, 5, 8]) == pytest.approx([0, 0.0455, 0.211], abs=0.04)
    assert (np.diff(card.error_curve, axis=0) >= 0).all()
    assert card.near_square_ratio == pytest.approx(1.15, abs=0.02)


def test_false_boxes_thin_the_curve():
    card = calibrated(CARD, evaluation(5000, false_too=True))
    assert gross_share(card, 8) == pytest.approx(0.211 / 2, abs=0.02)


def test_too_little_data_changes_the_scores_alone():
    card = calibrated(CARD, evaluation(40))
    assert card.scores["mAP50"] == 100 and replace(card, scores={}) == CARD


def test_a_head_without_sigma_keeps_its_scale_and_curve():
    card = calibrated(CARD, evaluation(500, overstated=np.nan))
    assert (card.sigma_scale, card.error_curve) == (CARD.sigma_scale, CARD.error_curve)


def graded(count=4000):
    """Boxes are true from a score of 0.4. A front is right as often as its chance says."""
    random = np.random.default_rng(0)
    measured = evaluation(count)
    outcomes = measured.outcomes.copy()
    outcomes["score"] = np.linspace(0.9, 0.1, count)
    outcomes["at30"] = outcomes["at50"] = outcomes["score"] >= 0.4
    outcomes["truth_has_front"] = outcomes["at50"]
    outcomes["front"] = random.uniform(0.5, 1, count)
    outcomes["box"][:, 4] = np.pi * (random.random(count) > outcomes["front"])
    return dataclasses.replace(measured, outcomes=outcomes, targets=measured.targets[outcomes["at50"] == 1])


def test_a_second_looks_scores_are_raised_so_that_the_default_cut_is_the_best():
    card = calibrated(replace(CARD, second_look=Look(("car",))), graded())
    assert 0.4**card.second_look.power == pytest.approx(0.305, abs=0.005)
    assert card.scores["f1"] > 99 > calibrated(CARD, graded()).scores["f1"]


def test_headings_are_given_from_the_chance_at_which_they_are_nearly_all_right():
    card = calibrated(CARD, graded())
    assert card.sure_front == pytest.approx(0.95, abs=0.035)
    assert card.scores["heading_right_pct"] >= 97.5
