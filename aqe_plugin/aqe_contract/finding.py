"""The rules of finding more like some examples, which `aqe find` and the plugin share."""

from .schema import EXAMPLES, UNREVIEWED

FEWEST_EXAMPLES = 3

SAME_CLASS_IOU = 0.3
"""Above this, two boxes of a class are on one object."""

IS_OPEN_SUGGESTION = f"found_by IS '{EXAMPLES}' AND status IS '{UNREVIEWED}' AND auto_decision IS NULL"
"""The SQL condition that a candidate is one that a new search of its ground replaces."""
