"""The layers `audits` and `audit_cells`, which are made when the first audit begins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from qgis.core import QgsRectangle

from aqe_plugin.aqe_contract.audit import EXPECTED_SQL
from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import AUDIT_CELLS, AUDITS, REJECTED
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.geopackage import centre
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import Tables, meeting

_FIELDS = {
    AUDITS: "classes TEXT, baseline BLOB, population INTEGER",
    AUDIT_CELLS: "audit INTEGER, position INTEGER, chance REAL",
}


def read_audits(tables: Tables) -> list[Row]:
    return list(tables.rows(AUDITS)) if queries.column_names(tables, AUDITS) else []


def read_cells(tables: Tables, audit: Row) -> list[Row]:
    return sorted(tables.rows(AUDIT_CELLS, audit=audit["fid"]), key=lambda cell: cell["position"])


def add_audit(tables: Tables, audit: Row, cells: list[Row]) -> None:
    """A draw is no decision, so it does not enter the history: undoing it would only invite another try."""
    unrecorded = Tables(tables.database, records_edits=False)
    for table in _FIELDS:
        if not queries.column_names(tables, table):
            _create(tables, table)
    fid = unrecorded.insert(AUDITS, audit)["fid"]
    for cell in cells:
        unrecorded.insert(AUDIT_CELLS, cell | {"audit": fid})


def expected_boxes(
    tables: Tables, table: str, bounds: QgsRectangle, classes: Sequence[str]
) -> Iterator[tuple[float, float, int, float]]:
    """Yield, as in a baseline, the boxes of these classes that meet `bounds` and are not rejected."""
    labels = {class_key(name): label for label, name in enumerate(classes)}
    nearby, values = meeting(table, bounds)
    sql = f"SELECT geom, class, {EXPECTED_SQL} FROM {table} WHERE {nearby} AND status IS NOT ? AND class != ''"  # nosec B608
    for blob, name, expected in tables.database.execute(sql, [*values, REJECTED]):
        if (label := labels.get(class_key(name))) is not None:
            yield (*centre(blob), label, expected)


def _create(tables: Tables, table: str) -> None:
    srs_id, _ = queries.spatial_reference(tables)
    execute = tables.database.execute
    execute(
        f"CREATE TABLE {table} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom MULTIPOLYGON, {_FIELDS[table]})"
    )
    execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id) VALUES (?, 'features', ?, ?)",
        [table, table, srs_id],
    )
    execute("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'MULTIPOLYGON', ?, 0, 0)", [table, srs_id])
