"""The collector rests during an import, and is then as the program had it."""

import gc

import pytest

from tallyboost.importing import collector_paused


def test_the_collector_rests_and_resumes_even_after_an_error():
    with collector_paused():
        before = gc.get_stats()
        _held = [[] for _ in range(10 * gc.get_threshold()[0])]
        assert gc.get_stats() == before
    with pytest.raises(ImportError), collector_paused():
        raise ImportError
    assert gc.isenabled()


def test_a_collector_that_was_off_stays_off():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_what_the_program_froze_stays_frozen_and_nothing_else_is():
    def is_collectable(container):
        return any(other is container for other in gc.get_objects())

    frozen = []
    with collector_paused():
        pass
    assert is_collectable(frozen)
    gc.freeze()
    try:
        with collector_paused():
            later = []
        assert not is_collectable(frozen)
        assert is_collectable(later)
    finally:
        gc.unfreeze()
