"""torch.ops.aten: each op is right, or refused."""
# ruff: noqa: E501

import pytest

from compat_tests.snippets import cases, check


@cases("""
aten.add.Tensor(A(2), A(2), alpha=2), aten.add.Scalar(A(2), 2, 3), aten.add(A(2), 1), aten.mul.Tensor(A(2), 2), aten.add_.Tensor(A(2), A(2))
aten.sum.dim_IntList(A(2, 3), [1], True), aten.sum.dim_IntList(A(2, 3), []), aten.sum(A(2, 3)), aten.sum(self=A(2, 3), dim=0), aten.max.dim(A(2, 3), 1)
out = torch.empty(2);;aten.add.out(A(2), A(2), out=out), out
aten.slice.Tensor(A(3, 4), -1, 1, 2**63 - 1, 2), aten.index.Tensor(A(3, 4), [None, T([0, 2])]), aten.index_put(A(3), [T([0, 0])], T(1.), True), aten.split.Tensor(A(4), 3)
aten._to_copy(A(2), dtype=torch.int32), aten.to.dtype(A(2), torch.int32, False, True), aten.zeros([2], dtype=torch.int32, pin_memory=False), aten.view(A(4), [2, 2])
aten.mse_loss(A(2), R(2), 2), aten.smooth_l1_loss(A(3), R(3), 0, 2.), aten.cross_entropy_loss(R(2, 3), T([0, 1]), None, 0), aten.elu(R(4), 2, 3, 4)
aten.convolution(R(1, 2, 4, 4), R(2, 2, 2, 2), None, [2, 2], [0, 0], [1, 1], True, [1, 1], 1), aten.max_pool2d_with_indices(R(1, 4, 4), [2, 2])
aten.upsample_bilinear2d.vec(R(1, 1, 2, 2), None, False, [2., 2.]), aten.upsample_nearest2d(R(1, 1, 2, 2), [3, 3]), aten.linalg_vector_norm(A(3), 1), aten.special_entr(A(2))
x = G(2, 2);;grad(aten.mm.default(x, aten.t(x)).sum(), x)
{aten.add.Tensor: 1, aten.add: 2}[aten.add.Tensor], aten.add.Tensor.overloadpacket is aten.add, str(aten.view.default._schema), aten.view.default.is_view, aten.add_.Tensor._schema.is_mutable
torch.jit.trace(lambda x: aten.relu(aten.add(x, x)), R(2))(R(3)), torch.vmap(aten.sum.default)(A(2, 3))
str(aten._flash_attention_forward.default), str(torch.ops.prim.layout.default), hasattr(aten, 'absent')
!aten.add.Tensor(A(2), 'a')
!aten.sum(A(2), 'a')
""")
def test_program(program):
    check(program.replace("aten.", "torch.ops.aten.").replace("(aten,", "(torch.ops.aten,"))


def test_an_op_that_flowshim_lacks_is_refused_when_called():
    import flowshim

    with pytest.raises(NotImplementedError, match="aten._fw_primal.default"):
        flowshim.ops.aten._fw_primal(flowshim.ones(1), 0)


@pytest.mark.long
def test_the_table_is_pytorchs():
    from tools.aten_schemas import TABLE, table

    assert set(TABLE.read_text().splitlines()) <= set(table().splitlines())
