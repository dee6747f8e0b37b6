import pytest
from review.analyst import contents, rows

from aqe_plugin.errors import Refusal
from aqe_plugin.review.store.migrations import migrate

STEPS = {
    2: lambda database: database.execute("CREATE TABLE steps AS SELECT 2 AS step"),
    3: lambda database: database.execute("INSERT INTO steps VALUES (3)"),
}


def version(path):
    return rows(path, "aqe_format")[0]["version"]


def test_migrations_run_once_and_in_order(cars):
    before = contents(cars)
    migrate(cars, 3, STEPS)
    migrate(cars, 3, STEPS)
    assert (version(cars), rows(cars, "steps"), contents(cars)) == (3, [{"step": 2}, {"step": 3}], before)


def test_a_migration_that_fails_leaves_the_file_as_it_was(cars):
    with pytest.raises(Refusal):
        migrate(cars, 3, STEPS | {3: lambda database: database.execute("DROP TABLE missing")})
    assert (version(cars), rows(cars, "sqlite_master", "name = 'steps'")) == (1, [])


def test_a_file_that_is_up_to_date_is_not_written_to(cars):
    before = cars.read_bytes()
    migrate(cars)
    assert cars.read_bytes() == before
