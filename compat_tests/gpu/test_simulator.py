"""The simulated GPUs themselves: what the other tests in this folder rest on."""

import pytest

from compat_tests.simulated_cuda import counted, launches, run


@pytest.mark.on_gpu
def test_an_op_is_computed_and_its_launch_counted():
    import flowshim

    x = flowshim.tensor([-1.0, 2.0], device="cuda:1")
    with counted() as counts:
        y = flowshim._backend.flow.relu(x)
    assert (launches(counts), counts["op relu"], counts["device_to_host"]) == (1, 1, 0)
    with counted() as counts:
        assert y.tolist() == [0, 2]
    assert counts["device_to_host"] == 1


@pytest.mark.on_gpu
def test_half_types_are_rounded_as_they_are_stored():
    import flowshim

    x = flowshim.tensor([256.0, 2048.0], device="cuda")
    assert ((x.half() + 1).tolist(), (x.bfloat16() + 1).tolist()) == ([257, 2048], [256, 2048])


def test_settings_are_read():
    done = run(
        """
        import oneflow
        x = oneflow.relu(oneflow.ones(1, device="cuda"))
        print(oneflow.cuda.device_count(), x.tolist())
        """,
        SIMULATED_CUDA_DEVICES=3,
        SIMULATED_CUDA_BROKEN_OP="relu",
    )
    assert done.stdout.splitlines()[-1] == "3 [2.25]", done.stderr
