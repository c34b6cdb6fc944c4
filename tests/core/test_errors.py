import pytest

from agents import solver_names
from m3e_env.base.errors import unknown_name


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("mgama", "magma"), ("ltp", "lpt"), ("MAGMA_plus", "magma-plus"), ("anneel", "anneal")],
)
def test_a_mistyped_name_gets_the_nearest(typed, meant):
    assert f"Did you mean {meant!r}?" in str(unknown_name("solver", typed, solver_names()))


@pytest.mark.parametrize("choices", [[], ["magma", "lpt"]])
def test_a_name_like_none_gets_no_guess(choices):
    assert "Did you mean" not in str(unknown_name("solver", "xyzzy", choices))
