"""The short run of the sweep."""

import pytest

from tests.sweep.calls import is_our_message, run


@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in (0, 20, 40)], ids=str)
def test_each_call_passes_its_invariants_or_gives_one_of_our_messages(seeds):
    outcomes = [outcome for seed in seeds for outcome in run(seed)]
    assert set(outcomes) <= {"passed", "refused"}
    assert outcomes.count("passed") > 2 * outcomes.count("refused")


def test_another_library_s_error_is_not_taken_for_ours():
    with pytest.raises(ValueError, match="could not convert") as caught:
        float("x")
    assert not is_our_message(caught.value)
