"""Sizes that the kernels and their launches must agree on."""

WARP = 32
BLOCK = 256
"""Threads in a block, unless said otherwise below. Split search needs one for each bin."""

GRADIENT_ROWS = 4
PARTITION_ROWS = 8
"""Rows for each thread: enough loads in flight to hide their latency."""

HISTOGRAM_BLOCK = 1024
"""One block fills a multiprocessor, so that there are as few shared histograms to flush as can be."""

BINNING_BYTES = 128
"""A block bins the columns in this many bytes of a row: their cuts take 32 KiB of shared memory."""

PLAIN_SHARED_BYTES = 48 << 10
"""What a block may take without its kernel's limit being raised."""

HEAP_ENTRY_BYTES = 16
