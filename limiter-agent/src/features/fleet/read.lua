-- Reads buckets, each with its name.
-- KEYS: the buckets.

local NAME_LENGTH = 50
local found = {}
for index, value in ipairs(redis.call('MGET', unpack(KEYS))) do
  found[index] = KEYS[index]:sub(-NAME_LENGTH) .. struct.pack(ANSWER, read_bucket(value))
end
return table.concat(found)
