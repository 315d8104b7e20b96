"""What is in use on a GPU, and what happens when it is full."""

import gc

import pytest

import flowshim as torch
from compat_tests.simulated_cuda import run

MIB = 2**20


@pytest.mark.on_gpu
def test_the_figures_follow_the_tensors():
    cuda = torch.cuda
    torch.ones(1, device=1)
    gc.collect(), cuda.empty_cache(), cuda.reset_peak_memory_stats(1)
    start, reserved, other = cuda.memory_allocated(1), cuda.memory_reserved(1), cuda.memory_allocated(0)
    x = torch.empty(30 * MIB, dtype=torch.uint8, device=1)
    y, view = torch.ones(100).cuda(1), x[5:]
    assert cuda.memory_allocated(1) == start + 30 * MIB + 512 and cuda.memory_allocated(0) == other
    free = cuda.mem_get_info(1)[0]
    del x, y
    assert cuda.memory_allocated(1) == start + 30 * MIB
    del view
    assert (cuda.memory_allocated(1), cuda.max_memory_allocated(1)) == (start, start + 30 * MIB + 512)
    assert cuda.memory_reserved(1) >= reserved + 30 * MIB
    cuda.empty_cache()
    assert cuda.memory_reserved(1) == reserved and cuda.mem_get_info(1)[0] >= free + 30 * MIB


def test_a_program_goes_on_after_the_gpu_was_full():
    program = """
        import flowshim as torch, pytest
        def full(): return pytest.raises(torch.cuda.OutOfMemoryError, match="^CUDA out of memory")
        def block(mib): return torch.ones(mib << 18, device="cuda")
        held = []
        with full():
            while True:
                held.append(block(16))
        assert len(held) > 6
        with full(): held[0] + 1
        with full(): torch.ones(4 << 20).cuda()
        with full(): torch.randn(4 << 20, device="cuda")
        held[0] += 0 if held.pop() is None else 1
        with full(): block(1).repeat(3).view(1, -1).argsort()  # it has room for all but the kernel's scratch
        weight = held[1].requires_grad_()
        loss = (weight * 2)[0]
        with full(): held.extend(block(1) for _ in range(99))
        with full(): loss.backward()
        del held[2:], loss
        (weight * 2)[-1].backward()
        for _ in range(12): block(50)  # more than there is, were the scheduler left behind
        assert weight.grad[-1].item() == held[0][-1].item() == 2 and torch.cuda.memory_stats()["num_ooms"] == 7
        torch.cuda.set_per_process_memory_fraction(0.3)
        with full(): block(40)
        print("went on")
    """
    outcome = run(program, SIMULATED_CUDA_MEMORY_MIB=240)
    assert (outcome.stdout, outcome.returncode) == ("went on\n", 0), outcome.stderr
