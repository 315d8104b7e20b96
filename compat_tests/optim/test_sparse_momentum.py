import pytest

from compat_tests.oracle import randn


@pytest.mark.parametrize("options", [{}, {"dampening": 0.5}, {"nesterov": True}, {"maximize": True}], ids=str)
def test_sgd_keeps_a_sparse_buffer(same_as_torch, options):
    def run(torch, x):
        where = x.device
        table = torch.nn.Embedding(5, 2, sparse=True).to(where)
        optimizer = torch.optim.SGD(table.parameters(), lr=0.1, momentum=0.9, **options)
        for rows in [0, 1, 1], [1, 3], [0]:
            optimizer.zero_grad()
            table(torch.tensor(rows, device=where)).sin().sum().backward()
            optimizer.step()
        buffer = optimizer.state[table.weight]["momentum_buffer"]
        return table.weight, buffer, buffer.is_sparse

    same_as_torch(run, randn(1))
