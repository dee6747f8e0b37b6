"""A whole detection job: rasters in, finished files out, and nothing half-written left in their place."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

import aqe_engine
from aqe_contract.addresses import redacted
from aqe_engine.devices import STREAMS, choose_device
from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.imagery.files import file_states
from aqe_engine.imagery.listing import files_read, list_scenes
from aqe_engine.inference.area import Area
from aqe_engine.inference.journal import Job, keep_journal, note_delivery
from aqe_engine.inference.passes import RasterPlan, RasterResults, plan_raster, run_rasters
from aqe_engine.inference.plan import open_for
from aqe_engine.inference.scheduling import start_workers
from aqe_engine.inference.second_look import Refiner
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model
from aqe_engine.options import CANDIDATE_SCORE, Options
from aqe_engine.outputs.destination import Outputs, naming_write_failures
from aqe_engine.outputs.sink import Sink
from aqe_engine.reporting import Reporter


@dataclass
class Summary:
    """The boxes written, by class; the rasters searched; and why each of the others could not be."""

    counts: Counter[str] = field(default_factory=Counter)
    searched: int = 0
    failures: list[RasterError] = field(default_factory=list)


def detect_rasters(
    paths: Sequence[str | Path],
    outputs: Outputs,
    options: Options,
    report: Reporter,
    *,
    resume: bool = False,
    scheduler: str | None = None,
) -> Summary:
    """Search rasters and folders of them. A raster that fails is left out; if all do, nothing is written."""
    with outputs.mosaics() as mosaics:
        rasters = list_scenes(paths, report, mosaics)
        if not rasters:
            raise AqeError("There is no raster to search. Name at least one.")
        outputs = outputs.for_resuming() if resume else outputs
        outputs.check(rasters, options.area)
        return _search(rasters, outputs, options, report, resume, scheduler)


def _search(
    rasters: list[str], outputs: Outputs, options: Options, report: Reporter, resume: bool, scheduler: str | None
) -> Summary:
    device = options.device if scheduler and options.device != "auto" else choose_device(options.device)
    model = find_model(options.model, device)
    if options.second_look and (refiner := Refiner(model, device)).is_wanted.any():
        model = Model(model.folder, msgspec.structs.replace(model.card, terms=refiner.card.terms))
    if options.classes:
        spelt = tuple(model.card.names[label] for label in model.card.labels_of(options.classes))
        options = msgspec.structs.replace(options, classes=spelt)
    if options.candidate_score and not outputs.is_review:
        report.warning("Only a .gpkg file has a place for candidates, so --candidate-score has no effect.")
    if outputs.is_review and not options.candidate_score:
        options = msgspec.structs.replace(options, candidate_score=min(CANDIDATE_SCORE, options.min_score))
    asked = Area(options.area) if options.area else None
    summary = Summary()
    places = {raster: index for index, raster in enumerate(rasters)}

    def fail(error: RasterError) -> None:
        summary.failures.append(error)
        if len(rasters) == 1:
            raise error
        report.warning(str(error))

    def plans() -> Iterator[RasterPlan]:
        for raster in rasters:
            try:
                scene = open_for(raster, model, options, report, device="cpu" if scheduler else device)
                area = asked.on_grid(scene) if asked else scene.outline
            except RasterError as error:
                fail(error)
                continue
            is_one_tile = len(rasters) == 1 and area.envelope.area <= options.tile_size**2
            plan = plan_raster(scene, area, model, options, device, 1 if is_one_tile else STREAMS)
            if not plan.passes:
                scene.close()
                report.note(f"{scene.name} lies outside the area.")
            yield plan

    with ExitStack() as stack:
        stack.enter_context(naming_write_failures(outputs.path))
        job = _fingerprint(rasters, options, model, device)
        journal = stack.enter_context(
            keep_journal(outputs.partial, job, report, resume=resume, overwrite=outputs.overwrite)
        )
        sinks = stack.enter_context(outputs.open(model, options))
        workers = stack.enter_context(start_workers(device, scheduler, report))
        for results in run_rasters(plans(), workers, journal):
            try:
                counts = _deliver(results, sinks, options, report, places[results.plan.scene.path], len(rasters))
                summary.counts.update({model.card.names[label]: count for label, count in counts.items()})
                summary.searched += 1
            except RasterError as error:
                fail(error)
        if not summary.searched:
            raise asked.missed() if asked and not summary.failures else AqeError("No raster could be searched.")
        journal.has_failures = bool(summary.failures)
    if summary.failures:
        note_delivery(outputs.partial, outputs.states())
    return summary


def _deliver(
    results: RasterResults, sinks: list[Sink], options: Options, report: Reporter, index: int, total: int
) -> Counter[int]:
    """Hand one scene's boxes to the sinks, and count them by label."""
    scene = results.plan.scene
    counts = Counter[int]()
    for sink in sinks:
        sink.begin(scene)
    try:
        for detections, grid in results.detections(lambda share: report.progress("Detecting", index + share, total)):
            counts.update(detections["label"][detections["score"] >= options.min_score].tolist())
            for sink in sinks:
                sink.add(detections, grid)
        scene.check_unchanged()
    except RasterError:
        for sink in sinks:
            sink.abandon()
        raise
    unsearched = results.unsearched()
    if results.is_blank:
        doubt = " If it should have, build its overviews again." if scene.has_overviews else ""
        report.warning(f"{scene.name} has no imagery: every pixel is black or marked as no data.{doubt}")
    for sink in sinks:
        sink.end(unsearched)
    return counts


def _fingerprint(rasters: list[str], options: Options, model: Model, device: str) -> Job:
    """Digest everything that the findings depend on. An address may be signed afresh for a resumed run."""
    files = files_read(rasters, options.area)
    settings = _digest([aqe_engine.__version__, str(DETECTION), options, model.card, model.hash, device])
    return Job(settings, inputs=_digest([[*map(redacted, files)], file_states(files)]))


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(msgspec.to_builtins(facts)).encode()).hexdigest()
