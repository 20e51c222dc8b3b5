-- Acquires free names, and releases and renews locks that have one holder, with batched commands.
-- Any other operation keeps an empty result, and the general path runs it afterwards. That order is
-- safe, because the fast path acquires no name that has a holder, a waiter or an index entry.
--
-- The code is inline because closures would add a quarter to the server's time for a cycle.
-- `repeat ... until true` is a block that `break` leaves.
do
  -- Operation N of the current group has KEYS[key_offset + N], ARGV[argument_offset + N] and
  -- results[result_offset + N].
  local key_offset, argument_offset, result_offset = FIRST_KEY_OFFSET, FIRST_ARGUMENT_OFFSET, FIRST_RESULT_OFFSET
  local is_complete, can_acquire = not needs_fence, true

  while ARGV[argument_offset] do
    local opcode, arguments, count = ARGV[argument_offset - 2], ARGV[argument_offset - 1], ARGV[argument_offset] + 0
    local is_acquire, is_release = opcode == 'wait' or opcode == 'try', opcode == 'withdraw'
    local queue_offset, mode, ttl_ms, completed_count = key_offset + count, byte(arguments), lease_ms, 0

    repeat
      if is_acquire then
        if mode == DROP_IN then
          ttl_ms, arguments = match(arguments, FIXED_TTL_PATTERN)
          mode = byte(arguments)
        end
        -- A later ticket must not pass one that only the general path can grant.
        can_acquire = can_acquire and mode ~= FENCED and mode ~= EXPIRABLE and mode ~= CANDIDATE
        if not can_acquire then
          break
        end
      elseif not (is_release or opcode == 'extend') or mode == DROP_IN or mode == CANDIDATE then
        break
      end

      -- An acquire needs its two keys and the client's fence to be absent, and a release its queue.
      local has_conflict = is_acquire
          and call('EXISTS', KEYS[2], unpack(KEYS, key_offset + 1, queue_offset + count)) > 0
        or is_release and call('EXISTS', unpack(KEYS, queue_offset + 1, queue_offset + count)) > 0
      -- If the first and last names are equal, the group probably has no other. Any other name must
      -- then not be acquired by a later group.
      if has_conflict and KEYS[key_offset + 1] == KEYS[queue_offset] then
        can_acquire = can_acquire and not (is_acquire and count > 2)
        break
      end

      local result, indexed, index_times, entry, summary = DONE, nil, nil, nil, nil
      if not is_release then
        indexed = try_call(
          'HMGET',
          INDEX,
          HEADER_FIELD,
          unpack(KEYS, key_offset + 1, is_acquire and queue_offset or key_offset)
        )
        local _, _, copies, sweep_at = match(indexed[1] or '', HEADER_PATTERN)
        local time = call('TIME')
        local micros = time[1] * 1000000 + time[2]
        local now_ms = (micros - micros % 1000) / 1000
        if not copies or now_ms >= sweep_at + 0 or now_ms > deadline + 0 then
          break
        elseif copies == '2' and not call('HGET', INDEX_COPY, HEADER_FIELD) then
          break
        end
        results[1], results[2], has_index_copy = now_ms, indexed[1], copies == '2'
        local valid_until, expiry = now_ms + validity_ms, now_ms + ttl_ms
        index_times = format(INDEX_TIMES_FORMAT, valid_until < expiry and valid_until or expiry, expiry)

        if is_acquire then
          -- Tokens must increase only per name, so different names can share a token. The clock is
          -- usually the next token, so one command reads and writes the counter.
          local token_text = time[1] .. sub('00000' .. time[2], -6)
          local since, counter = sub(token_text, 1, -4), try_call('SET', KEYS[1], token_text, 'GET')
          if type(counter) == 'table' then
            break
          end
          result = compute_next_token(counter, micros)
          if result > micros then
            token_text = format('%.0f', result)
            call('SET', KEYS[1], token_text)
          end
          if arguments ~= 'm 1 1' then
            arguments = match(arguments, '^[^\n]*')
          end
          if mode == READ or mode == PERMITS then
            local kind, permit_count, limit = match(arguments, '^(%a) (%d+) (%d+)')
            summary = format(SUMMARY_FORMAT, kind, permit_count, limit, now_ms, expiry)
          end
          entry = join_entry(arguments, token_text, since, summary and expiry or '0', identity)
        end
      end

      -- The names to delete, or the fields and values to write to the index.
      local values, is_seen = { false, false }, is_acquire and count > 1 and {}
      for n = 1, count do
        local name, id, is_completed = KEYS[key_offset + n], ARGV[argument_offset + n], false
        if is_acquire then
          is_completed = not (indexed[n + 1] or is_seen and is_seen[name])
            and (not has_conflict or call('EXISTS', KEYS[2], name, KEYS[queue_offset + n]) == 0)
          if is_completed then
            put_holder(name, id, entry, ttl_ms, mode == STRING and STRING_PREFIX, summary)
          end
          if is_seen then
            is_seen[name] = true
          end
        elseif not has_conflict or call('EXISTS', KEYS[queue_offset + n]) == 0 then
          -- A single holder's hash has its entry, `mode` and the summary. Any other field may be
          -- application data.
          local stored = try_call('HMGET', name, id, 'mode', 'lockspan')
          is_completed = stored[1] and stored[2] == 'write' and call('HLEN', name) == 3
          if is_completed and is_release then
            if is_redisson_absent == nil then
              is_redisson_absent = can_scan_channels and has_no_redisson_channels()
            end
            -- Only a cluster's `settings` end with a hash tag.
            is_completed = is_redisson_absent
              or not query_redisson_channels(format_redisson_name(name), sub(settings, -1) == '}')
          elseif is_completed then
            is_completed = stored[3] == '1 x' and call('PEXPIRE', name, ttl_ms)
          end
        end
        if is_completed then
          completed_count, results[result_offset + n] = completed_count + 1, result
          if is_release then
            values[completed_count] = name
          else
            values[2 * completed_count - 1], values[2 * completed_count] = name, index_times .. id
          end
        end
      end

      if completed_count > 0 then
        local command, value_count = is_release and 'HDEL' or 'HSET', is_release and completed_count or #values
        if is_release then
          call('DEL', unpack(values, 1, value_count))
        end
        call(command, INDEX, unpack(values, 1, value_count))
        if has_index_copy then
          call(command, INDEX_COPY, unpack(values, 1, value_count))
        end
      end
    until true

    is_complete = is_complete and completed_count == count
    key_offset, argument_offset, result_offset =
      key_offset + count_keys(opcode) * count, argument_offset + count + 3, result_offset + count
  end
  if is_complete then
    return results[1] == 0 and DONE or results
  end
end
