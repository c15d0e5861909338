-- Names one page of the buckets of a shard.
-- KEYS: the shard's journal, which picks the server. ARGV: the cursor, the pattern of the keys.

return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 2000)
