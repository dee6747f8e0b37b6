"""The rows of each table. Rows that differ only in xi, and equal rows of different tables, share one run."""

from typing import NamedTuple

from msgspec.structs import replace

from aqe_training.config import Config, LossConfig

TITLES = {
    "parts": "The three parts",
    "heads": "Angle heads",
    "resolution": "Angle resolution",
    "xi": "The weight of angle quality in NMS-AQ",
    "sensitivity": "Double-A's sensitivity function",
    "gamma": "Double-A's gamma",
    "cost": "Cost",
}


class Row(NamedTuple):
    """What to train, and the weight of angle quality to score it with."""

    config: Config
    xi: float = 0.0

    @property
    def run(self) -> str:
        """Name the training by what a table may vary."""
        network = self.config.architecture
        loss = self.config.loss
        if network.angle != "aqe":
            return network.angle
        weighting = "plain" if loss.sensitivity == "none" else f"{loss.sensitivity}-gamma{loss.gamma:g}"
        return f"aqe-r{network.resolution_deg}-{weighting}"


def rows_by_table(base: Config) -> dict[str, dict[str, Row]]:
    """Each table varies one thing from `base` with the published head, Double-A and NMS-AQ."""
    weighted = base.loss if base.loss.sensitivity != "none" else replace(base.loss, sensitivity="gaussian")

    def variant(loss: LossConfig = weighted, **architecture: object) -> Config:
        return replace(base, architecture=replace(base.architecture, **({"angle": "aqe"} | architecture)), loss=loss)

    alone = replace(weighted, auxiliary=())
    whole = Row(variant(), base.xi)
    parts = {
        "baseline": Row(variant(alone, angle="regression")),
        "+ AQE": Row(variant(replace(weighted, sensitivity="none"))),
        "+ Double-A": Row(whole.config),
        "+ NMS-AQ": whole,
    }
    return {
        "parts": parts,
        "heads": {
            "regression": parts["baseline"],
            "CSL": Row(variant(alone, angle="csl")),
            "AQE as published": whole,
            "calibrated": Row(variant(alone, angle="calibrated"), base.xi),
        },
        "resolution": {f"R = {r}": Row(variant(resolution_deg=r), base.xi) for r in (1, 5, 10)},
        "xi": {f"xi = {xi}": Row(whole.config, xi) for xi in (0, 0.05, 0.1, 0.2, 0.5)},
        "sensitivity": {
            name: Row(variant(replace(weighted, sensitivity=name)), base.xi)
            for name in ("linear", "quadratic", "gaussian")
        },
        "gamma": {f"gamma = {g}": Row(variant(replace(weighted, gamma=float(g))), base.xi) for g in (2, 5, 10)},
        "cost": {"baseline": parts["baseline"], "all three parts": whole},
    }
