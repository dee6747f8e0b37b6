"""The network that a retraining starts from."""

from typing import cast

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card
from aqe_engine.models.folder import Model
from aqe_engine.network.branched import CORRECTED, BranchedDetector
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.weights import build_network, load_network


def load_parent(parent: Model) -> DenseDetector:
    network = load_network(parent)
    if not isinstance(network, DenseDetector):
        raise AqeError(
            f"The model {parent.card.name} cannot be retrained: only the default, dense network takes branches. "
            "Start from another model, or use `aqe train` with this one as the parent."
        )
    return network


def offspring(parent: DenseDetector, card: Card) -> BranchedDetector:
    """Return the card's network with the parent's weights. A further branch starts as the original neck and heads."""
    child, inherited = cast(BranchedDetector, build_network(card)), parent.state_dict()
    for name, branch in child.branches.items():
        keys = [key for key in branch.state_dict() if name == CORRECTED or ".classes." not in key]
        branch.load_state_dict({key: inherited[key] for key in keys}, strict=False)
    child.load_state_dict(inherited, strict=False)
    return child.eval()
