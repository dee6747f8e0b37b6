"""The engine's events as sentences, for the panel and for Processing's log alike."""

from __future__ import annotations

from typing import Any


def boxes(count: int) -> str:
    return "1 box" if count == 1 else f"{count:,} boxes"


def percent(chance: float) -> str:
    """Only the analyst is certain, so no chance is rounded up to 100 %."""
    return f"{min(chance, 0.99):.0%}"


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


def describe_model(card: dict[str, Any]) -> str:
    paragraphs = [
        card["description"],
        card["parent"] and f"Retrained from {card['parent']['name']}.",
        card["gsd_m"] and "Reads imagery at {:.2g} to {:.2g} m a pixel.".format(*card["gsd_m"]),
        "Classes: " + ", ".join(entry["name"] for entry in card["classes"]),
        _describe_scores(card),
        _describe_training(card),
        card["terms"] and f"Terms: {card['terms']}",
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def _describe_scores(card: dict[str, Any]) -> str:
    scores = ", ".join(f"{name} {ap:.1f}" for name, ap in card["scores"].items() if name.endswith(("P50", "P75")))
    if not scores:
        return ""
    if not card["parent"]:
        return f"Scores on {card.get('scored_on') or 'the held-out part of its own data'}: {scores}."
    labels = card.get("scored_on") or "a few held-out labels from the data it was retrained on"
    return f"Scores on {labels}: {scores}. They cannot be compared with another model's scores."


def _describe_training(card: dict[str, Any]) -> str:
    text = card["training"]
    if card["parent"] and not card.get("scored_on"):
        # Such a card begins with its parent's text, which speaks of the parent's scores.
        _, start, rest = text.partition("Retrained as ")
        text = start + rest
    return text and f"Training: {text}"
