"""Declaring that the objects of a class are round, and taking that back."""

from __future__ import annotations

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS, ROUND_CLASSES
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.records import Detection
from aqe_plugin.review.store.tables import Tables


def declare(review: Review, class_name: str, is_round: bool) -> None:
    """As one step of the history, in which the class's boxes lose their azimuth and front, or get an azimuth again."""
    if review.is_model_class(class_name) and not review.is_declared_round(class_name):
        shape = "round" if review.is_round(class_name) else "not round"
        raise Refusal(f"To the model, “{class_name}” is {shape}. Only a class of your own can be declared round.")
    with review.read() as tables:
        boxes = [
            Detection(table, row)
            for table in (DETECTIONS, CANDIDATES)
            for row in queries.of_class(tables, table, class_name)
        ]

    def work(tables: Tables) -> None:
        tables.add_table(ROUND_CLASSES, "class TEXT")
        for row in list(tables.rows(ROUND_CLASSES)):
            if class_key(row["class"] or "") == class_key(class_name):
                tables.delete(ROUND_CLASSES, row)
        if is_round:
            tables.insert(ROUND_CLASSES, {"class": class_name})
        for box in boxes:
            tables.update(box.table, box.row, review.measures_as(review.box(box), is_round, review.run_of(box.row)))

    review.change_rows("round class", len(boxes), work)
