"""Work on more data than fits in memory: shard by shard, on many cores, and resumable."""
