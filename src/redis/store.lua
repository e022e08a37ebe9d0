-- One idempotency key. Its record is a string:
--   version (1 byte) | state (1) | owner (16) | fingerprint (32) | rest
-- State R is running, and the rest is the end of its lease in decimal Unix milliseconds.
-- State U is unknown, with no rest. State A is answered, and the rest is the answer.
local VERSION = '\1'
local key, operation = KEYS[1], ARGV[1]

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local record = redis.call('GET', key)
if record and (#record < 50 or record:sub(1, 1) ~= VERSION) then
  return redis.error_reply('ERR an idempotency record is damaged, or in a newer format')
end

local function held_by(owner)
  return record and record:sub(2, 18) == 'R' .. owner
end

local function current_state()
  local state = record:sub(2, 2)
  if state == 'R' and tonumber(record:sub(51)) <= now() then
    return 'U'
  end
  return state
end

-- A demoted primary still answers reads, from data that may be stale. It refuses these writes, which
-- change nothing, and the refusal makes the client connect again.
local function require_primary()
  if record then
    redis.call('RENAME', key, key)
  else
    redis.call('DEL', key)
  end
end

if operation == 'write' then
  local owner, fingerprint, lease, lifetime, state, rest = unpack(ARGV, 2)
  if held_by(owner) then
    -- A full server lets a script finish once it has begun to write, and PEXPIRE needs no room.
    -- So only new keys are refused, and a handler that has run can still leave its answer.
    redis.call('PEXPIRE', key, lifetime)
  elseif record then
    require_primary()
    return { record:sub(19, 50), current_state(), record:sub(51) }
  end
  if state == 'R' then
    rest = string.format('%.0f', now() + lease)
  end
  redis.call('SET', key, VERSION .. state .. owner .. fingerprint .. rest, 'PX', lifetime)
elseif operation == 'release' then
  require_primary()
  if held_by(ARGV[2]) then
    redis.call('DEL', key)
  end
elseif operation == 'resolve' then
  require_primary()
  local answer = ARGV[2]
  if not record or current_state() ~= 'U' then
    return 0
  elseif answer then
    redis.call('SET', key, VERSION .. 'A' .. record:sub(3, 50) .. answer, 'KEEPTTL')
  else
    redis.call('DEL', key)
  end
  return 1
end
return false
