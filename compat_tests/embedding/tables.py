from unittest import mock

from flowshim.embedding import LargeEmbedding


def small_table(*shape, kind=LargeEmbedding, most_keys=16, **options):
    """One that splits even a small batch into several queries."""
    with mock.patch("flowshim.embedding._one_embedding.MOST_KEYS", most_keys):
        return kind(*shape, **options)
