-- Adds one node's reports to the fleet's buckets, and tells it what the other nodes announced.
-- KEYS: the journal, the node's receipt, and the bucket of each report.
-- ARGV: the node, the batch's number (0 if it only listens), its place in the journal, the reports.

local journal, receipt = KEYS[1], KEYS[2]
local node, batch, place, reports = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local CATCH_UP, REFILL = 1, 2
local REPORT, NAME_LENGTH = '<ddddddddd', 50
local JOURNAL_LENGTH, RECEIPT_LENGTH, MOST_ENTRIES = 5 * SECOND, 60 * SECOND, 1024

-- A batch that was counted, or may have been, only raises buckets to what the node itself holds.
local is_next, forgot = false, 0
if batch > 0 then
  local last = tonumber(call_on('GET', receipt)) or 0
  is_next = last == batch - 1
  if last < batch - 1 then forgot = 1 end
  redis.call('SET', receipt, max(last, batch), 'PX', milliseconds(RECEIPT_LENGTH))
end

if place == '' then
  local last = call_on('XREVRANGE', journal, '+', '-', 'COUNT', 1)[1]
  place = last and last[1] or '0-0'
  if tonumber(place:match('%d+')) * 1000 > now + SECOND then
    -- The clock was set back, so these entries would never age.
    redis.call('DEL', journal)
    place = '0-0'
  end
end

local reported, news, at = {}, {}, 1
-- MGET takes a key of another type for an absent one, and SET replaces it.
local stored = #KEYS > 2 and redis.call('MGET', unpack(KEYS, 3))
for index = 3, #KEYS do
  local key = KEYS[index]
  local kind, start, cost, own_full_at, own_count, own_penalty, heard, depth, tolerance
  kind, start, cost, own_full_at, own_count, own_penalty, heard, depth, tolerance, at =
    struct.unpack(REPORT, reports, at)
  local full_at, count, penalty, refilled, kept = read_bucket(stored[index - 2])
  local old_full_at, old_count, old_penalty = full_at, count, penalty
  local is_window, is_stale = tolerance > 0, heard < refilled
  if not is_next or (is_stale and kind == CATCH_UP) then cost = 0 end
  if is_stale then
    -- The node's own bucket is from before a refill.
    own_count, own_penalty = cost, 0
    if not is_window or cost == 0 then own_full_at = 0 end
  end

  if kind == REFILL then
    -- A node that is cut off may hold a debt that Redis never saw.
    kept = max(kept, full_at, penalty, now + max(depth, SECOND))
    full_at, count, own_penalty, penalty, refilled = 0, 0, 0, 0, now
  elseif not is_window then
    local spent = cost > 0 and max(full_at, start) + cost or 0
    if kind == CATCH_UP then spent = min(spent, now + depth) end
    full_at = max(full_at, spent, own_full_at)
  elseif own_full_at <= now then
    -- The node's window is over.
  elseif full_at <= now or full_at + depth <= own_full_at + tolerance then
    full_at, count = own_full_at, own_count
  elseif own_full_at + depth > full_at + tolerance then
    if own_full_at + tolerance < full_at then full_at = own_full_at end
    count = max(count + cost, own_count)
  end
  penalty = max(penalty, own_penalty)

  local answer = struct.pack(ANSWER, full_at, count, penalty, refilled)
  reported[index - 2] = answer
  local changed = kind == REFILL or full_at ~= old_full_at or count ~= old_count or penalty ~= old_penalty
  local lasts = max(full_at, penalty, kept) - now
  if changed and lasts > 0 then
    local value = struct.pack(BUCKET, full_at, count, penalty, refilled, kept, now)
    redis.call('SET', key, value, 'PX', milliseconds(lasts))
    -- A small debt is gone before it matters to a node that has not met the key.
    if is_window or kind == REFILL or penalty > now or full_at - now > min(depth / 2, SECOND) then
      news[#news + 1] = key:sub(-NAME_LENGTH) .. answer
    end
  end
end

if #news > 0 then
  local oldest = milliseconds(now - JOURNAL_LENGTH)
  call_on('XADD', journal, 'MINID', oldest, '*', node, table.concat(news))
  redis.call('PEXPIRE', journal, milliseconds(JOURNAL_LENGTH))
end

local entries = call_on('XRANGE', journal, '(' .. place, '+', 'COUNT', MOST_ENTRIES)
local announced, read_to = {}, now
for _, entry in ipairs(entries) do
  place = entry[1]
  if entry[2][1] ~= node then announced[#announced + 1] = entry[2][2] end
end
if #entries == MOST_ENTRIES then read_to = place:match('%d+') * 1000 end

return { now, read_to, forgot, place, table.concat(reported), table.concat(announced) }
