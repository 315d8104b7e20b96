"""What a record says that PyTorch saves: a write to that raises, and no other write reaches the gradient."""

import pytest

from compat_tests.snippets import check

pytestmark = pytest.mark.every_mode


@pytest.mark.parametrize("call", ["max(1)", "min(1, True)", "sort()", "topk(2)", "mode()", "kthvalue(2)", "cummax(1)"])
def test_returned_indices_are_saved_and_values_are_not(call):
    check(f"!x = G(2, 3); v, i = x.{call}; i.fill_(1); v.sum().backward()")
    check(f"x = G(2, 3); v, i = x.{call}; v *= 2; v.sum().backward(); x.grad")


@pytest.mark.parametrize("call", ["x.atan2(y)", "x.logaddexp(y)", "x.clamp(min=y)", "x.xlogy(y)"])
def test_a_write_to_a_saved_input_raises(call):
    check(f"!x, y = G(2, 2), R(2, 2); z = {call}; y += 1; z.sum().backward()")


@pytest.mark.parametrize("call", ["x.inverse()", "torch.linalg.svdvals(x)", "F.tanhshrink(x)", "torch.special.ndtr(x)"])
def test_a_write_through_data_to_an_input_that_is_not_saved_is_not_seen(call):
    check(f"x = G(2, 2); z = {call}; x.data.mul_(2); z.sum().backward(); x.grad")
