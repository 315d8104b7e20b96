import pytest

import flowshim
from flowshim._backend import flow
from flowshim.embedding import plan


@pytest.mark.parametrize(
    ("options", "store", "size_factor", "caches"),
    [
        ({"optimizer": "sgd", "memory_budget": "2GB"}, "device_mem", 1, [("full", "device")]),
        ({"memory_budget": "2GB", "world_size": 4}, "device_mem", 3, [("full", "device")]),
        (
            {"optimizer": flowshim.optim.Adagrad, "memory_budget": "2GB"},
            "cached_host_mem",
            2,
            [("lru", "device"), ("full", "host")],
        ),
        (
            {"memory_budget": "512 MiB", "host_memory_budget": 2e9},
            "cached_ssd",
            3,
            [("lru", "device"), ("lru", "host")],
        ),
        ({"memory_budget": "1GB", "host_memory_budget": 0}, "cached_ssd", 3, [("lru", "device")]),
    ],
)
def test_oneflows_own_builders_accept_the_plan(options, store, size_factor, caches, tmp_path):
    chosen = plan(4_200_000, 100, **{"host_memory_budget": "16GB", **options})
    _, tables, settings = flow.one_embedding._init(
        "t", 100, flow.float32, flow.int64, chosen.table_options(), chosen.store_options(tmp_path), None
    )
    assert (chosen.store, chosen.size_factor, chosen.capacity) == (store, size_factor, 4_200_000)
    assert [(cache["policy"], cache["value_memory_kind"]) for cache in settings["kv_store"]["caches"]] == caches
    assert settings["storage_dim"] == 100 * size_factor and tables["column_dims"] == [100]
    assert store in str(chosen) and f"size_factor {size_factor}" in str(chosen)


@pytest.mark.parametrize("rows", [10**n for n in range(3, 11)])
@pytest.mark.parametrize("budget", [2 << 20, 10**8, 10**10])
def test_a_plan_keeps_within_its_budgets(rows, budget):
    chosen = plan(rows, 64, memory_budget=budget, host_memory_budget=4 * budget)
    values, index = rows * 64 * 4 * 3, rows * 17 / 0.75
    on_device = {"device_mem": values + index, "cached_host_mem": index, "cached_ssd": 0}[chosen.store]
    assert on_device + chosen.cache_budget_mb * 2**20 <= budget
    assert values * (chosen.store == "cached_host_mem") + chosen.host_cache_budget_mb * 2**20 <= 4 * budget


def test_an_optimizers_settings_decide_the_size_factor():
    parameters = [flowshim.ones(1)]
    optimizers = (
        flowshim.optim.SGD(parameters),
        flowshim.optim.SGD(parameters, momentum=0.9),
        flowshim.optim.Adam(parameters, amsgrad=True),
    )
    assert [plan(9, 9, optimizer=optimizer, memory_budget="1GB").size_factor for optimizer in optimizers] == [1, 2, 4]


@pytest.mark.parametrize(
    "wrong",
    [{"memory_budget": "lots"}, {"memory_budget": -1}, {"memory_budget": 8}, {"optimizer": "lion"}, {"world_size": 0}],
)
def test_bad_arguments_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        plan(100, 8, **{"memory_budget": "1GB", **wrong})
