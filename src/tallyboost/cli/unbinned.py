"""What `fit` takes in a Dataset's place, to bin the rows itself."""

from dataclasses import dataclass

from tallyboost.data.examples import Examples


@dataclass(frozen=True)
class Unbinned:
    """One plan then covers all memory, and cuts follow class weights and unknown targets as for arrays."""

    _examples: Examples
