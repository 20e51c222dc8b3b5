-- The state and the helpers of the general path, which runs the operations that the fast path left.
local fence_ms, connection_number, quarantine_ms, slot_tag = match(settings, '^%d+ (%d+) (%d+) (%d+) (.*)$')
lease_ms, validity_ms, quarantine_ms = lease_ms + 0, validity_ms + 0, quarantine_ms + 0

local ABSENT, BUSY, DEADLINE_EXCEEDED, SHARED = -1, -2, -3, -4
local WAITING, BLOCKED_BY_FOREIGN, LIMIT_MISMATCH, BLOCKED_BY_PERMANENT, NOT_A_LOCK, RECORD = 1, 2, 3, 4, 5, 6
local TRANSFERRED = 7

local time, counter_and_fence = call('TIME'), call('MGET', KEYS[1], KEYS[2])
local now_micros = time[1] * 1000000 + time[2]
local now_ms = math.floor(now_micros / 1000)
local last_token, has_issued_token = compute_next_token(counter_and_fence[1], now_micros) - 1, false
-- Requests from the client's earlier connections may still be in flight. The fence key makes the
-- script reject those requests.
local is_fenced_out = (tonumber(counter_and_fence[2]) or 0) > tonumber(connection_number)
local is_past_deadline = is_fenced_out or now_ms > tonumber(deadline)

local function issue_token()
  last_token, has_issued_token = last_token + 1, true
  return last_token
end

-- `arguments` is "MODE TAKE LIMIT". A stored entry starts with the same fields, and is also valid
-- as `arguments`.
local function is_exclusive(arguments)
  local mode = byte(arguments)
  return mode ~= READ and mode ~= PERMITS
end

local function format_entry(arguments, token, since, expiry, owner_identity)
  return join_entry(arguments, format('%.0f', token), since, expiry, owner_identity)
end

local function write_index(command, ...)
  call(command, INDEX, ...)
  if has_index_copy then
    call(command, INDEX_COPY, ...)
  end
end

-- Like query_redisson_channels, but queries no lock if Redisson is absent.
local function find_redisson_channels(key)
  if is_redisson_absent == nil then
    is_redisson_absent = can_scan_channels and has_no_redisson_channels()
  end
  if is_redisson_absent then
    return false, true
  end
  return query_redisson_channels(format_redisson_name(key), slot_tag ~= '')
end
