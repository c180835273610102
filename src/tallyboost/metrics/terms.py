"""What the back ends can sum over rows."""

from enum import IntEnum
from typing import NamedTuple

from tallyboost.losses.objective import Link


class Term(IntEnum):
    """Each compares `y` with a value, and some take an argument. Kernels rely on the order of the groups."""

    # The value is a prediction. These need only the error, so centred scores and targets serve too.
    SQUARED_ERROR = 0
    ABSOLUTE_ERROR = 1
    HUBER_LOSS = 2
    PINBALL_LOSS = 3

    # The value is a prediction. Where a logarithm of it does not exist, the term is infinite.
    RELATIVE_ERROR = 4
    SQUARED_LOG_ERROR = 5
    DEVIANCE = 6

    # The value is the predicted class, and the argument the class to count.
    CLASS_PREDICTED = 7
    CLASS_FOUND = 8

    # The value is one output's raw score.
    LABEL_PREDICTED = 9
    LABEL_FOUND = 10
    LOGISTIC_LOSS = 11

    # These take all of a row's raw scores, and have one sum.
    LOGISTIC_HIT = 12
    SOFTMAX_LOSS = 13
    SOFTMAX_HIT = 14

    @property
    def spans_outputs(self) -> bool:
        return self >= Term.LOGISTIC_HIT

    @property
    def reads_classes(self) -> bool:
        return self in (Term.CLASS_PREDICTED, Term.CLASS_FOUND)

    def reads_predictions(self, link: Link) -> bool:
        """Say whether the value is a prediction that the scores cannot stand in for."""
        return self <= Term.DEVIANCE and not (self <= Term.PINBALL_LOSS and link is Link.IDENTITY)


class Sum(NamedTuple):
    term: Term
    arguments: tuple[float, ...] = (0.0,)
    """One for all outputs, or one for each result."""
