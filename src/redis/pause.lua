-- One pause. Its record is "1 END": the format version, and the end in Unix milliseconds.
local delay, keep = tonumber(ARGV[1]), tonumber(ARGV[2])

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local ends = tonumber((redis.call('GET', KEYS[1]) or '1 0'):match('^1 (%d+)$'))
if not ends then
  return redis.error_reply('ERR a pause record is damaged, or in a newer format')
end
if delay > 0 and now + delay > ends then
  ends = now + delay
  redis.call('SET', KEYS[1], string.format('1 %.0f', ends), 'PX', math.min(delay, keep))
elseif ends <= now then
  -- A demoted primary refuses this, so the client connects again and stops reading stale data.
  redis.call('DEL', KEYS[1])
end
return ends > now and { ends, ends - now }
