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
            {"memory_budget": "600 MiB", "host_memory_budget": 2e9},
            "cached_ssd",
            3,
            [("lru", "device"), ("lru", "host")],
        ),
        ({"memory_budget": "1GB", "host_memory_budget": 0}, "cached_ssd", 3, [("lru", "device")]),
    ],
)
@pytest.mark.filterwarnings("ignore:host_memory_budget is 0")
def test_oneflows_own_builders_accept_the_plan(options, store, size_factor, caches, tmp_path):
    chosen = plan(4_200_000, 100, **{"host_memory_budget": "16GB", **options})
    _, tables, settings = flow.one_embedding._init(
        "t", 100, flow.float32, flow.int64, chosen.table_options(), chosen.store_options(tmp_path), None
    )
    assert (chosen.store, chosen.size_factor, chosen.capacity) == (store, size_factor, 4_200_000)
    assert [(cache["policy"], cache["value_memory_kind"]) for cache in settings["kv_store"]["caches"]] == caches
    assert settings["storage_dim"] == 100 * size_factor and tables["column_dims"] == [100]
    assert store in str(chosen) and f"size_factor {size_factor}" in str(chosen)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [10**n for n in range(3, 9)])
@pytest.mark.parametrize("budget", [2 * 10**9, 16 * 10**9, 10**11])
def test_a_plan_keeps_within_its_budgets(rows, budget):
    """test_on_gpu.py holds these figures against what OneFlow allocates."""
    chosen = plan(rows, 64, memory_budget=budget, host_memory_budget=4 * budget)
    assert chosen.device_bytes <= budget and chosen.host_bytes <= 4 * budget


def test_a_table_that_fits_only_without_its_spare_rows_and_buffers_is_cached():
    chosen = plan(13_000_000, 100, memory_budget="16GB", host_memory_budget="32GB")  # the rows are 15.6 GB
    assert chosen.store == "cached_host_mem" and chosen.host_bytes > 1.05 * 15.6e9


def test_a_budget_below_the_buffers_is_exceeded_with_a_warning():
    with pytest.warns(UserWarning, match="memory_budget is 8.00 MB, too little"):
        chosen = plan(100_000, 8, memory_budget="8MB", host_memory_budget="1GB")
    assert chosen.store == "cached_host_mem" and chosen.device_bytes > 8e6


@pytest.mark.parametrize("budgets", [("80GB", "8GB"), ("8GB", "200GB")])
def test_no_plan_has_a_full_cache_that_would_read_other_rows(budgets):
    """Its offsets wrap at 2^32 values. 14,400,000 rows of 300 are just past that."""
    below, past = (
        plan(n, 100, memory_budget=budgets[0], host_memory_budget=budgets[1]) for n in (13 * 10**6, 14_400_000)
    )
    assert below.store != "cached_ssd" and past.store == "cached_ssd" and "2^32" in str(past)
    assert max(past.cache_budget_mb, past.host_cache_budget_mb) * 2**20 >= 14_400_000 * 1200


def test_rows_too_long_for_oneflows_buffers_are_refused():
    with pytest.raises(ValueError, match="embedding_dim 4096"):
        plan(10, 4096, memory_budget="80GB")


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
