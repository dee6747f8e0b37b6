"""The engine's events as sentences, for the panel and for Processing's log alike."""

from __future__ import annotations

from typing import Any


def boxes(count: int) -> str:
    return "1 box" if count == 1 else f"{count:,} boxes"


def describe_progress(event: dict[str, Any]) -> str:
    stage = event["stage"][:1].upper() + event["stage"][1:]
    seconds = event.get("seconds_left")
    if seconds is None:
        return f"{stage}…"
    return f"{stage}: about {seconds / 60:.0f} min left" if seconds >= 90 else f"{stage}: {seconds:.0f} s left"


def describe_detection(result: dict[str, Any]) -> str:
    counts = sorted(((count, name) for name, count in result["counts"].items() if count), reverse=True)
    if not counts:
        return "Nothing was found. Try a lower minimum score, or preview what the model sees."
    by_class = ", ".join(f"{count:,} {name}" for count, name in counts)
    return f"{boxes(sum(count for count, _ in counts))} in {result['seconds']:.1f} s: {by_class}."


def describe_export(result: dict[str, Any]) -> str:
    left_out = "".join(f"\nLeft out {boxes(count)}: {why}." for why, count in result["left_out"].items() if count)
    return f"Wrote {boxes(result['written'])} to {result['output']}{left_out}"
