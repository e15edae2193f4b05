"""From Spark to distributed training: one table, and a loader over each rank's own shard."""
