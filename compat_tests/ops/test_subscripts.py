"""Indexing, and the errors of bad indices and shapes."""
# ruff: noqa: E501

from compat_tests.snippets import cases, check

PROGRAMS = r"""
x = A(2, 3, 4); x[1, ..., None, -1], x[:, 5:], x[..., ::3], x[-9:9], x[()], x[True], x[T(1)], x[np.int64(1), T(0):T(2)], x[None, ..., None].shape
x = A(2, 3, 4); i = T([[0, 1], [1, 0]]); x[i], x[:, i], x[i, :, i], x[0, :, i], x[:, i, i], x[..., [-1, 0]], x[[0, 1], [1, 2]], x[i, None, i], x[np.array([1])], x[range(2), 0], x[[]], x[i.int()], x[(0, 1), (1, 2)]
x = A(2, 3, 4); x[x > 20], x[x[..., 0] > 5], x[:, T([True, False, True])], x[[True, False]], x[np.array([False, True]), 1], x[x < 0], x[T([True, True]), :, T([0, 3])]
x = A(3, 3); x[[T(0), T(1)]], x[[[0, 1], [1, 2]]], x[[slice(None), 1]]
x = A(2, 3, 4); x[0, :, [1, 2]] = -1; x[[0, 1], :, [3, 3]] = A(2, 3); x[1, 1] = A(1, 1, 4); x[..., 0] = T(5); x[:, T([True, False, False])] = A(4); x[x > 20] *= 2; x[[]] = 3; x
x = torch.zeros(3, dtype=torch.long); x[0] = 2.7; x[1] = T(1.5); x[2] = np.float64(3); x[T([0, 0])] += 1; x
x = T(1.0); x[()] = 2; x[...] += 1; x[None] = 5; x[x > 0] = 7; x, x[x > 0]
x = A(4, 3).t(); x[T([0, 2])] = A(2, 4); x[:, T([1])] = 0; x
x = G(3, 4); (x[[0, 0, 2]].sum() + x[x > 0].sum() + x[1:, [1, 1]].square().sum()).backward(); x.grad
!A(3)[3]
!A(3)[T([-4])]
!A(3)[0, 0]
!A(3)[::-1]
!A(3)[1.0]
!A(3)[T([0.0])]
!A(3)[T([True])]
!A(3, 3)[[0, 1], [0, 1, 2]]
!x = A(3); x[:2] = A(3); x
!x = A(3); x[T([5])] = 1; x
!x = A(3); x[x > 0] = A(3); x
!A(0)[0]
!A(3).gather(0, T([-1]))
!A(3).scatter(0, T([3]), 1.0)
!A(3).index_add(0, T([3]), A(1))
!A(3).index_fill(0, T([3]), 1)
!A(3).take(T([3]))
!A(3).view(2)
!A(3).sum(1)
!A(3).permute(0, 1)
!A(3).expand(2)
!A(3).topk(4)
!A(3).narrow(0, 2, 2)
!A(0).max()
!A(0, 2).argmax(0)
!A(3).repeat(-1)
!torch.cat([A(2, 2), A(2, 3)])
!torch.stack([A(2), A(3)])
!torch.stack([])
!F.one_hot(T([3]), 3)
!F.nll_loss(A(2, 3), T([0, -1]))
!F.cross_entropy(A(2, 3), T([0]))
!F.cross_entropy(A(2, 3), T([0.0, 1.0]))
!F.binary_cross_entropy(T([1.5]), T([1.0]))
!F.conv2d(A(1, 1, 2, 2), A(1, 1, 3, 3))
!F.conv2d(A(1, 2, 4, 4), A(1, 1, 3, 3))
!F.max_pool2d(A(1, 1, 2, 2), 3)
!F.layer_norm(A(2, 3), (2,))
!F.batch_norm(A(1, 3), None, None, training=True)
!F.linear(A(2, 3), A(2, 2))
!F.embedding(T([-1]), A(2, 2))
!F.embedding(T([0.0]), A(2, 2))
!F.pad(A(1, 1, 2), (2, 0), "reflect")
!F.interpolate(A(1, 1, 2, 2), size=(0, 2))
!torch.multinomial(torch.zeros(3), 1)
!torch.randint(0, (2,))
!torch.linalg.cholesky(-torch.eye(2))
!torch.einsum("ij,jk", A(2, 3), A(2, 3))
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
