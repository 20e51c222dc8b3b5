-- The batch script is this file and those that scripts.rs lists after it. docs/stores/redis.md
-- describes the stored format. Lua allocates every closure and captured variable on each call, which
-- costs more than the commands do. So only the functions that fast_path.lua needs precede that file,
-- and they capture nothing.
--
-- Operations come in groups that share an opcode and arguments.
-- KEYS: the token counter, the client's fence, the holder index and its copy, then each group's
-- holder keys followed by its queue keys.
-- ARGV: the five values below, then each group's opcode, arguments, length and ids. The arguments
-- of a `wait` may have a second line: the JSON of the locks that the tickets' owner holds.
local KEYS, ARGV = KEYS, ARGV
local INDEX, INDEX_COPY = KEYS[3], KEYS[4]
local FIRST_KEY_OFFSET, FIRST_ARGUMENT_OFFSET, FIRST_RESULT_OFFSET = 4, 8, 2
-- `settings` is "FLAGS FENCE_MS CONNECTION_NUMBER QUARANTINE_MS SLOT_TAG". `validity_ms` is the time
-- after a grant or renewal for which the client treats the lock as valid. A call that creates no
-- entry has only the first member of `identity`.
local settings, lease_ms, validity_ms, deadline, identity = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local call, try_call = redis.call, redis.pcall
local byte, format, match, sub = string.byte, string.format, string.match, string.sub

-- FLAGS is three digits. `has_index_copy` is the client's cached value, until the index's header is
-- read. If the value is stale, a release does not delete its entry from INDEX_COPY, which can only
-- delay a grant.
local can_scan_channels, has_index_copy, needs_fence = byte(settings, 1, 3)
can_scan_channels, has_index_copy, needs_fence = can_scan_channels == 49, has_index_copy == 49, needs_fence == 49

-- The first byte of an operation's arguments: r, p, s, f, e, + and !.
local READ, PERMITS, STRING, FENCED, EXPIRABLE, DROP_IN, CANDIDATE = 114, 112, 115, 102, 101, 43, 33
local DONE, STRING_PREFIX = 0, 'lockspan 1 '
local HEADER_FIELD, HEADER_PATTERN = '#lockspan:header', '^2 (%d+) (%a+) ([12]) (%d+) (%d+)$'
-- MODE TAKEN LIMIT SINCE SWEEP_AT
local SUMMARY_FORMAT = '1 %s %.0f %.0f %.0f %.0f'
-- VALID_UNTIL EXPIRES_AT, followed by the ids
local INDEX_TIMES_FORMAT = '%.0f %.0f '
-- The prefix of the arguments of drop_in.lua
local FIXED_TTL_PATTERN = '^%+(%d+) (.*)$'

-- The reply: the clock and the index's header, if they were read, then each operation's result or
-- error message, then the first and last token that the call reserved, if any.
-- If the fast path has only released locks, the reply is DONE instead.
local results = { 0, '', false }

-- Tokens must increase: the clock is the lower bound if `counter` is lost, and `counter` if the clock
-- steps back.
local function compute_next_token(counter, now_micros)
  return math.max((tonumber(counter) or 0) + 1, now_micros)
end

-- `arguments` is "MODE TAKE LIMIT". `token_text` is a string, because Lua's concatenation keeps
-- only 14 digits of a number.
local function join_entry(arguments, token_text, since, expiry, owner_identity)
  return arguments .. ' ' .. token_text .. ' ' .. since .. ' ' .. expiry .. ' ' .. owner_identity
end

-- `string_prefix` is false for the hash layout. Without the `mode` field, Redisson's read and write
-- locks would treat the key as free.
local function put_holder(key, id, entry, ttl_ms, string_prefix, summary)
  if string_prefix then
    redis.call('SET', key, string_prefix .. id .. ' ' .. entry, 'PX', ttl_ms)
  else
    redis.call('HSET', key, 'mode', 'write', 'lockspan', summary or '1 x', id, entry)
    redis.call('PEXPIRE', key, ttl_ms)
  end
end

-- Returns the number of keys of each operation with `opcode`.
local function count_keys(opcode)
  if opcode == 'wait' or opcode == 'withdraw' or opcode == 'try' then
    return 2
  end
  local counts = { extend = 1, claim = 1, set_ttl = 1, unclaim = 1, read = 1, register = 0, touch = 0 }
  return counts[opcode] or 2
end
