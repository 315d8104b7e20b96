from unittest import mock

from flowshim.embedding import LargeEmbedding


def small_table(*shape, **options):
    """One that splits even a small batch into several queries."""
    with mock.patch("flowshim.embedding._one_embedding.MOST_KEYS", 16):
        return LargeEmbedding(*shape, **options)
