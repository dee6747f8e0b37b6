"""The paper's heads and losses, against values worked out by hand or in plain Python, in degrees."""

import math

import pytest
import torch
from pytest import approx

from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.models.card import Architecture
from aqe_engine.network.paper.codes import AqeCode, CslCode, InProposalFrame, RegressionCode, WithAuxiliary, long_edge
from aqe_engine.network.weights import box_code
from aqe_training.config import LossConfig
from aqe_training.losses.box import angle_nll, aspect_factor
from aqe_training.paper.box_losses import aqe_cross_entropy, box_loss, csl_loss, double_a

ANGLES = ["calibrated", "aqe", "regression", "csl"]
REFERENCE = torch.tensor([100.0, 50.0, 8.0])
PLACE = [0.5, -1.0, math.log(5), math.log(2)]  # a box of 40 x 16 at (104, 42)


def rad(degrees):
    return torch.tensor(math.radians(degrees))


def box(degrees, w=40.0, h=16.0):
    return torch.tensor([104.0, 42.0, w, h, math.radians(degrees)])


def heights(mean_deg, sigma_deg, resolution_deg):
    middles = [-90 + resolution_deg * (k + 0.5) for k in range(180 // resolution_deg)]
    distances = [min(abs(middle - mean_deg + turn) for turn in (-180, 0, 180)) for middle in middles]
    return [math.exp(-(distance**2) / (2 * sigma_deg**2)) for distance in distances]


def cross_entropy(mean_deg, sigma_deg, true_deg, resolution_deg):
    powers = [math.exp(height) for height in heights(mean_deg, sigma_deg, resolution_deg)]
    return -math.log(powers[int((true_deg + 90) // resolution_deg)] / sum(powers))


def test_the_published_head_decodes_through_sigmoids():
    found, sigma = AqeCode(1).decode(torch.tensor([*PLACE, math.log(3), -math.log(9)]), REFERENCE)
    assert found.tolist() == approx(box(45).tolist())
    assert sigma.item() == approx(0.1)


@pytest.mark.parametrize(
    ("code", "outputs", "degrees"),
    [(RegressionCode(), [math.radians(-30)], -30), (CslCode(10), [0.0] * 17 + [1.0], 85)],
)
def test_a_baseline_decodes_its_angle_and_makes_up_no_sigma(code, outputs, degrees):
    found, sigma = code.decode(torch.tensor(PLACE + outputs), REFERENCE)
    assert found.tolist() == approx(box(degrees).tolist())
    assert sigma.isnan()


def test_the_long_edge_spelling():
    assert long_edge(box(30, w=16, h=40)).tolist() == approx(box(-60).tolist())
    assert long_edge(box(170)).tolist() == approx(box(-10).tolist(), abs=1e-5)


def test_the_aqe_loss_with_two_bins():
    # The bins lie 0 and 1 sigma from the mean, so p = e / (e + e^exp(-1/2)) = 0.59712.
    assert aqe_cross_entropy(rad(45), rad(90), rad(10), 2).item() == approx(-math.log(0.59712), abs=1e-4)


def test_an_angle_is_still_pulled_to_its_label_when_sigma_has_collapsed():
    mean = rad(1.1).requires_grad_()
    aqe_cross_entropy(mean, rad(1e-5), rad(0.2), 180).backward()
    assert mean.grad > 1


@pytest.mark.parametrize("resolution_deg", [1, 5, 10])
@pytest.mark.parametrize("case", [(20, 6, 23.4), (-88, 5, 88.7), (0, 30, -60.2), (89, 2, -89.9)])
def test_the_aqe_loss_at_each_resolution_and_across_the_seam(case, resolution_deg):
    loss = aqe_cross_entropy(*map(rad, case), AqeCode(resolution_deg).bins)
    assert loss.item() == approx(cross_entropy(*case, resolution_deg), abs=1e-4)


@pytest.mark.parametrize(
    ("sensitivity", "at_half", "at_0_55"),
    [("linear", 0.78, 0.6424), ("quadratic", 0.8255, 0.6141), ("gaussian", 0.7698, 0.6301)],
)
def test_each_sensitivity_function(sensitivity, at_half, at_0_55):
    boxes = torch.stack([box(0, 100, 10), box(0, 100, 50), box(0, 55, 100), box(0, 100, 100)])
    assert aspect_factor(boxes, sensitivity).tolist() == approx([1, at_half, at_0_55, 0.5], abs=1e-4)


@pytest.mark.parametrize(
    ("short_side", "sensitivity", "gamma", "weight"),
    [
        (10, "gaussian", 5, 2),
        (100, "gaussian", 2, 0.75),
        (100, "gaussian", 10, 0.75**5),
        (50, "linear", 5, 1.56 * 0.75**1.1),
        (100, "none", 5, 1),
    ],
)
def test_double_a_where_the_true_bin_has_a_quarter(short_side, sensitivity, gamma, weight):
    loss = double_a(torch.tensor(math.log(4)), box(0, 100, short_side), sensitivity, gamma)
    assert loss.item() == approx(weight * math.log(4), rel=1e-5)


def test_the_published_box_loss_is_the_place_and_a_fifth_of_double_a():
    codes = torch.tensor([1.5, -1.0, math.log(5), math.log(5), math.log(3), -math.log(9)])
    entropy = cross_entropy(45, math.degrees(0.1), 41, 5)
    expected = (1 - 1 / 18) + 0.2 * (1 - math.exp(-entropy)) * entropy
    loss = box_loss(AqeCode(5), codes, REFERENCE, box(41, 40, 40), LossConfig(gamma=2))
    assert loss.item() == approx(expected, abs=1e-4)


def test_plain_regression_pays_for_the_seam():
    loss = box_loss(RegressionCode(), torch.tensor([*PLACE, math.radians(89)]), REFERENCE, box(-89), LossConfig())
    assert loss.item() == approx(math.radians(178) - 1 / 18, abs=1e-4)


def test_the_circular_smooth_label_wraps_round():
    logits = [math.sin(k) for k in range(36)]
    window = heights(87.5, 6, 5)
    log_total = math.log(sum(map(math.exp, logits)))
    expected = sum(height * (log_total - logit) for height, logit in zip(window, logits, strict=True)) / sum(window)
    assert window[0] > 0.7
    assert csl_loss(torch.tensor(logits), rad(89)).item() == approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("auxiliary", "outputs", "expected"),
    [
        (("classification",), [0.0] * 180, math.log(180)),
        (("regression",), [1.0], 1 - 1 / 18),
        (("regression", "classification"), [1.0] + [0.0] * 180, math.log(180) + 1 - 1 / 18),
    ],
)
def test_auxiliary_branches_add_their_losses_and_leave_the_box_alone(auxiliary, outputs, expected):
    code = AqeCode(1)
    own = [*PLACE, 0.3, -1.0]
    config = LossConfig(auxiliary=auxiliary)
    wide = WithAuxiliary(code, len(outputs))
    codes = torch.tensor(own + outputs)
    without = box_loss(code, torch.tensor(own), REFERENCE, box(0), config)
    assert (box_loss(wide, codes, REFERENCE, box(0), config) - without).item() == approx(0.2 * expected, abs=1e-5)
    assert torch.equal(wide.decode(codes, REFERENCE)[0], code.decode(torch.tensor(own), REFERENCE)[0])


@pytest.mark.parametrize("sigma_rad", [0.01, 0.2, 1.0])
def test_the_calibrated_likelihood_is_a_density(sigma_rad):
    errors = torch.linspace(-math.pi / 4, math.pi / 4, 20001, dtype=torch.float64)
    assert torch.trapezoid((-angle_nll(errors, torch.tensor(sigma_rad))).exp(), errors).item() == approx(1, abs=1e-4)


def test_a_turned_code_is_read_in_its_proposals_frame():
    reference = torch.tensor([100.0, 50.0, 8.0, math.pi / 2])
    found, _ = InProposalFrame(RegressionCode()).decode(torch.tensor([*PLACE, 0.1]), reference)
    assert found.tolist() == approx([108, 54, 40, 16, math.pi / 2 + 0.1])


@pytest.mark.parametrize("angle", ANGLES)
def test_the_part_named_sigma_decides_sigma_and_nothing_else(angle):
    architecture = Architecture(angle=angle)
    code = WithAuxiliary(box_code(architecture), 3)
    assert ("sigma" in code.parts) == architecture.has_sigma
    codes = torch.linspace(-1, 1, code.width)
    boxes, sigma = code.decode(codes, REFERENCE)
    for name, columns in code.parts.items():
        changed = codes.clone()
        changed[columns] = 0.3 - changed[columns]
        other_boxes, other_sigma = code.decode(changed, REFERENCE)
        assert torch.equal(other_boxes, boxes) == (name in ("sigma", "auxiliary"))
        assert torch.allclose(other_sigma, sigma, equal_nan=True) == (name != "sigma")


@pytest.mark.parametrize("angle", ANGLES)
def test_stretch_spells_the_sides_of_a_region(angle):
    code = box_code(Architecture(angle=angle))
    found, _ = code.decode(code.stretch(torch.tensor([math.log(4), -math.log(4)])), REFERENCE.expand(2, 3))
    assert long_edge(found)[:, :4].tolist() == [approx([100, 50, 16, 4])] * 2


@pytest.mark.parametrize("angle", ANGLES)
def test_following_a_codes_loss_leads_to_the_true_box(angle):
    code = InProposalFrame(box_code(Architecture(angle=angle)))
    truth = torch.stack([box(20), box(-50, 12, 36), box(100)])
    references = torch.tensor([100.0, 50.0, 16.0, 0.9]).expand(3, 4)
    codes = code.stretch(torch.zeros(3)).requires_grad_()
    optimiser = torch.optim.Adam([codes])
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 150)
        optimiser.zero_grad()
        box_loss(code, codes, references, truth, LossConfig()).sum().backward()
        optimiser.step()
    assert rotated_iou(code.decode(codes, references)[0], truth, torch).min() > 0.93
