"""`aqe new`: a review of rasters that have not been searched."""

from collections.abc import Sequence
from pathlib import Path

from aqe_contract.schema import NOT_DETECTED
from aqe_engine.imagery.listing import files_read, list_scenes
from aqe_engine.inference.plan import open_for
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from aqe_engine.outputs.destination import check_review_name, naming_write_failures
from aqe_engine.outputs.protection import check_output
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_engine.store.writer import ReviewWriter
from aqe_engine.vector_files import plainly_named


def write_empty_review(
    paths: Sequence[str | Path], output: Path, options: Options, report: Reporter, *, overwrite: bool
) -> None:
    check_review_name(output)
    rasters = list_scenes(paths, report, output.resolve().parent)
    check_output(output, files_read(rasters, None), overwrite=overwrite)
    model = find_model(options.model)
    with naming_write_failures(output), staged(output) as stand_in, plainly_named(stand_in) as path:
        record = ReviewWriter(path, model, options, home=output.resolve().parent)
        for raster in rasters:
            with open_for(raster, model, options, report) as scene:
                record.begin(scene)
                record.end({NOT_DETECTED: scene.outline})
        record.close()
