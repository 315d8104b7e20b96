"""How much is in memory at once."""

WHOLE_BYTES = 32 << 20  # a result up to this size is a plain tensor
CHUNK_BYTES = 4 << 20
MOST_SOURCES = 32  # a longer chain of results is written out, so that a loop cannot grow it without end
