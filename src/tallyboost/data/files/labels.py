"""Labels that were typed in several letter cases."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tallyboost.data.examples import Examples
from tallyboost.data.files.cells import Cells
from tallyboost.data.files.table import FileTable

_LONGEST_CODE = 2
"""Where no label is longer, case is likely to matter: the letters a and A, or the genotypes aa and Aa."""


def settle_case(
    examples: Examples, table: FileTable, target: Cells, trained: np.ndarray | None = None
) -> Examples:
    """Give each class one spelling: its commonest, or that of `trained`, the training set's labels."""
    y, options = examples.y, table.options
    if y is None or y.dtype != object or options.merge_case is False:
        return examples
    counts = Counter(y.tolist())
    known = {} if trained is None else dict.fromkeys(map(str, dict.fromkeys(trained.tolist())))
    spellings: dict[str, str] = {}
    for label in (*known, *sorted(counts, key=lambda label: (-counts[label], label))):
        spellings.setdefault(label.casefold(), label)
    usual = {label: label if label in known else spellings[label.casefold()] for label in counts}
    if not (odd := [label for label in counts if usual[label] != label]):
        return examples
    found = f"{target.describe(int((y == odd[0]).argmax()))}, and elsewhere {usual[odd[0]]!r}"
    if options.merge_case is None and (len(spellings) == 1 or max(map(len, counts)) <= _LONGEST_CODE):
        table.warnings.append(
            f"{found}. They are two classes. To make them one, pass {options.spell(merge_case=True)}"
        )
        return examples
    if options.merge_case is None:
        table.warnings.append(
            f"{found}. They are one class. To keep them apart, pass {options.spell(merge_case=False)}"
        )
    return replace(examples, y=np.array([usual[label] for label in y.tolist()], object))
