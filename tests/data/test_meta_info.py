"""`MetaInfo` treats all its fields alike."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_equal

import tallyboost as tb
from tallyboost.data.examples import RawExamples
from tallyboost.data.inputs.meta_info import ARGUMENTS, MetaInfo

X, VALUES = np.eye(6), np.arange(6.0)


def test_each_field_is_an_argument_of_fit():
    assert set(ARGUMENTS.values()) <= set(inspect.signature(tb.TallyRanker.fit).parameters)


@pytest.mark.parametrize(("name", "argument"), ARGUMENTS.items())
def test_each_field_is_checked_sliced_joined_and_counted(name, argument):
    with pytest.raises(ValueError, match=f"the set's {argument} in batch 1 has"):
        MetaInfo(**{name: [1, 2]}).read(6, "the set's ", " in batch 1")
    info = MetaInfo(**{name: VALUES}).read(6)
    n_bytes = 24 if name == "position" else 48
    assert (list(info.arguments()), info.nbytes, info.without_rows().nbytes) == ([argument], n_bytes, 0)
    swapped = MetaInfo.concatenate([info.take(slice(2, 6)), info.take(np.array([0, 1]))])
    assert_equal(swapped.arrays(), {name: np.roll(getattr(info, name), -2, axis=0)})


def test_a_lone_part_with_rows_is_copied_only_to_widen_it():
    part = MetaInfo(y=VALUES, weight=VALUES.astype(np.int8))
    joined = MetaInfo.concatenate([MetaInfo(y=VALUES[:0], weight=VALUES[:0]), part])
    assert joined.y is VALUES
    assert joined.weight.dtype == np.float64


def test_given_fields_override_those_of_a_dataset():
    examples = RawExamples(tb.Dataset(X, VALUES, VALUES + 1), MetaInfo(y=-VALUES)).read()
    assert_equal(examples.info.arrays(), {"y": -VALUES, "weight": VALUES + 1})
