-- Returns a JSON snapshot of each of KEYS except the last, which is the holder index. The script is
-- read-only. ARGV has the kind of each key: `holders`, `queue`, `record`, or `candidate`, whose
-- snapshot is null unless the key is recognizably a lock.
local call = redis.call
local time = call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

local function read_hash(key)
  local items, fields = call('HGETALL', key), {}
  for index = 1, #items, 2 do
    fields[items[index]] = items[index + 1]
  end
  return fields
end

local function is_redisson_lock(key)
  if call('HLEN', key) > 1000 then
    return false
  end
  local owner_count = 0
  for _, name in ipairs(call('HKEYS', key)) do
    if string.find(name, '^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d+') then
      owner_count = owner_count + 1
    elseif name ~= 'mode' then
      return false
    end
  end
  return owner_count > 0
end

local function describe_missing_key(key, key_kind)
  local valid_until, ids =
    string.match(key_kind == 'holders' and call('HGET', KEYS[#KEYS], key) or '', '^(%d+) %d+ (.*)$')
  if not valid_until or tonumber(valid_until) <= now_ms then
    return cjson.null
  end
  return { kind = 'lost', ttl = valid_until - now_ms, fields = { ids = ids } }
end

local function describe_key(key, key_kind)
  local ttl = call('PTTL', key)
  if ttl == -2 then
    return describe_missing_key(key, key_kind)
  end
  local kind = call('TYPE', key).ok
  if kind == 'hash' then
    if key_kind == 'queue' or string.find(call('HGET', key, 'lockspan') or '', '^1 [xrp]') then
      return { kind = 'tickets', ttl = ttl, fields = read_hash(key) }
    elseif (ttl >= 0 or key_kind ~= 'candidate') and is_redisson_lock(key) then
      return { kind = 'redisson', ttl = ttl, fields = read_hash(key) }
    end
  elseif kind == 'string' and key_kind == 'record' then
    return { kind = 'record', ttl = ttl, fields = { id = call('GET', key) } }
  elseif kind == 'string' and call('GETRANGE', key, 0, 10) == 'lockspan 1 ' then
    local id, entry = string.match(call('GETRANGE', key, 11, 4095), '^(%S*) ?(.*)$')
    return { kind = 'tickets', ttl = ttl, fields = { [id] = entry } }
  end
  return key_kind == 'candidate' and cjson.null or { kind = kind, ttl = ttl, fields = {} }
end

local snapshots = {}
for index, key_kind in ipairs(ARGV) do
  snapshots[index] = describe_key(KEYS[index], key_kind)
end
-- transport.rs rejects a bare string as the reply of a script.
return { cjson.encode({ now = now_ms, snapshots = snapshots }) }
