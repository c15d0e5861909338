-- What every script starts with: Redis's clock, and how a bucket is stored.
-- Times are in microseconds.

local max, min, SECOND = math.max, math.min, 1e6
local clock = redis.call('TIME')
local now = clock[1] * SECOND + clock[2]
local BUCKET, BUCKET_LENGTH, ANSWER = '<dddddd', 48, '<dddd'

-- Returns when the bucket is full (or its window ends), the window's count, when its penalty ends,
-- when it was refilled, and until when that refill must be remembered.
local function read_bucket(value)
  if not value or #value ~= BUCKET_LENGTH then return 0, 0, 0, 0, 0 end
  local full_at, count, penalty, refilled, kept, written = struct.unpack(BUCKET, value)
  -- A clock that was set back must not lengthen a debt.
  local back = max(written - now, 0)
  return full_at - back, count, penalty - back, max(refilled - back, 0), kept - back
end

-- Calls a command on a key of ours. If something else has put another type there, that goes.
local function call_on(command, key, ...)
  local answer = redis.pcall(command, key, ...)
  if type(answer) ~= 'table' or not answer.err then return answer end
  if not answer.err:find('WRONGTYPE') then error(answer) end
  redis.call('DEL', key)
  return redis.call(command, key, ...)
end

local function milliseconds(time)
  return string.format('%.0f', math.ceil(time / 1000))
end
