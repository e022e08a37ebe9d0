-- One token bucket. Its record is "1 LEVEL TIME": the format version, the tokens (negative for a
-- debt), and when that was in Unix microseconds. A bucket with no record is full.
local per_second, capacity, correction = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local lowest_level, at_least, at_most = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local THIRTY_YEARS = 946080000

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local level = capacity
local record = redis.call('GET', KEYS[1])
if record then
  local stored, at = record:match('^1 (%S+) (%d+)$')
  if not stored then
    return redis.error_reply('ERR a rate limit record is damaged, or in a newer format')
  end
  level = math.min(capacity, stored + math.max(0, now - at) / 1000000 * per_second)
end
level = math.min(capacity, level - correction)

local tokens = 0
if level >= lowest_level then
  tokens = math.max(at_least, math.min(at_most, math.floor(level)))
  level = level - tokens
end

-- Written even when nothing was taken, so that a server that cannot write never looks healthy.
local until_full = math.min(THIRTY_YEARS, (capacity - level) / per_second)
local expiry = string.format('%.0f', 1000 + until_full * 1000)
redis.call('SET', KEYS[1], string.format('1 %.17g %.0f', level, now), 'PX', expiry)

-- As text, since Redis cuts a number down to an integer.
return { string.format('%.17g', tokens), string.format('%.17g', level) }
