-- Publishes a node's rules, and returns those that any node has published since a time.
-- KEYS: the set of rules. ARGV: that time (0 for now), then the node's rules.

local rules, LENGTH = KEYS[1], 5 * SECOND
local function score(time) return string.format('%.0f', time) end
call_on('ZREMRANGEBYSCORE', rules, '-inf', score(now - LENGTH))
for index = 2, #ARGV do
  redis.call('ZADD', rules, score(now), ARGV[index])
end
redis.call('ZREMRANGEBYSCORE', rules, score(now + SECOND), '+inf')
redis.call('PEXPIRE', rules, milliseconds(LENGTH))
local since = ARGV[1] == '0' and score(now) or ARGV[1]
return { since, redis.call('ZRANGEBYSCORE', rules, since, '+inf') }
