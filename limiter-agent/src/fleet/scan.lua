-- Reads one page of the buckets of a shard.
-- KEYS: the shard's journal, which picks the server. ARGV: the cursor, the pattern of the keys.

local NAME_LENGTH = 50
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 2000)
local found = {}
for index, key in ipairs(page[2]) do
  found[index] = key:sub(-NAME_LENGTH) .. struct.pack(ANSWER, read_bucket(redis.call('GET', key)))
end
return { page[1], table.concat(found) }
