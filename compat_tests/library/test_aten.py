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


@cases("""
m = nn.LSTM(3, 4, 2, dropout=0.5, bidirectional=True);;y = torch._VF.lstm(R(2, 5, 3), (R(4, 2, 4), R(4, 2, 4)), m._flat_weights, True, 2, 0.5, True, True, True);;y, grad(y[0].sum(), m.weight_ih_l0)
m = nn.LSTM(3, 4, bias=False, proj_size=2);;torch.lstm(R(5, 2, 3), (R(1, 2, 2), R(1, 2, 4)), m._flat_weights, False, 1, 0.0, False, False, False)
m = nn.GRU(3, 4, 2);;torch.gru(R(5, 3), T([2, 2, 1]), R(2, 2, 4), m._flat_weights, True, 2, 0.5, False, False)
m = nn.RNN(3, 4);;[f(R(5, 2, 3), R(1, 2, 4), m._flat_weights, True, 1, 0.0, True, False, False) for f in (torch.rnn_tanh, torch.rnn_relu)]
torch.has_mps, torch.set_vital('a', 'b', 'c'), str(torch.device(device='cpu')), torch.ByteTensor(torch.ByteStorage._from_buffer(b'ab')), str(torch.ops.prims.add.default)
!torch.gru(R(5, 2, 3), R(1, 2, 4), [R(12, 3)], True, 1, 0.0, True, False, False)
torch.lstm_cell(R(2, 3), (R(2, 4), R(2, 4)), R(16, 3), R(16, 4)), torch.gru_cell(R(2, 3), R(2, 4), R(12, 3), R(12, 4), R(12), R(12)), torch.rnn_relu_cell(R(2, 3), R(2, 4), R(4, 3), R(4, 4))
torch.convolution(R(1, 2, 5), R(2, 1, 2), R(2), [2], [1], [1], False, [0], 2), torch.instance_norm(R(2, 3, 4), R(3), R(3), None, None, True, 0.1, 1e-3, False)
torch.kl_div(R(2, 3), R(2, 3), 2, log_target=True), torch.kl_div(input=R(3), target=A(3), reduction=0), torch.binary_cross_entropy_with_logits(R(3), A(3) / 3)
y = T([1.0, -1.0]);;torch.cosine_embedding_loss(R(2, 3), R(2, 3), y, -0.5), torch.margin_ranking_loss(R(2), R(2), y, 2, 0), torch.hinge_embedding_loss(R(2), y)
torch.poisson_nll_loss(R(3), A(3), True, True, 1e-8, 2), torch.triplet_margin_loss(R(2, 3), R(2, 3), R(2, 3), 3.0, 1, swap=True)
torch.ctc_loss(R(5, 2, 3).log_softmax(2), T([[1, 2], [2, 2]]), [5, 4], [2, 1]), torch.affine_grid_generator(R(1, 2, 3), [1, 1, 2, 2], True)
torch.dropout_(R(8), 0.5, True), torch.adaptive_max_pool1d(R(2, 5), 2), torch.max_pool1d_with_indices(R(2, 5), 2), torch.frobenius_norm(R(2, 3), [0, 1])
x = G(200);;y = torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7);;y, grad((y * A(200)).sum(), x), torch.fake_quantize_per_tensor_affine(x, T([0.3]), T([0]).int(), 0, 3)
x = G(2, 3, 20);;y = torch.fake_quantize_per_channel_affine(x, T([0.1, 0.2, 0.3]), T([0, 1, 2]).int(), 1, -4, 3);;y, grad(y.sum(), x)
[torch.fake_quantize_per_tensor_affine(x, 0.02, 3, -128, 127).float() for x in (R(500).half(), R(500).bfloat16(), T([nan, inf, -inf]))]
!torch.fake_quantize_per_tensor_affine(G(3), T([0.1], requires_grad=True), T([0]).int(), -8, 7)
!torch.lstm_cell(R(2, 3), (R(1, 4), R(1, 4)), R(16, 3), R(16, 4))
!torch.gru(R(5, 2, 3), R(3, 2, 4), [R(12, 3), R(12, 4)], False, 1, 0.0, False, False, False)
!torch.fake_quantize_per_tensor_affine(R(2), 0.1, 9, 0, 7)
""")
def test_root_functions_that_take_atens_arguments(program):
    check(program)


def test_an_op_that_flowshim_lacks_is_refused_when_called():
    import flowshim

    with pytest.raises(NotImplementedError, match="aten._fw_primal.default"):
        flowshim.ops.aten._fw_primal(flowshim.ones(1), 0)


@pytest.mark.long
def test_the_table_is_pytorchs():
    from tools.aten_schemas import TABLE, table

    assert set(TABLE.read_text().splitlines()) <= set(table().splitlines())
