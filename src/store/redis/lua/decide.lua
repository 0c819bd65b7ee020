-- Decides one call. Gives the clock, the keys' time and that of the charge or -1; then for each limit when it accepts
-- the same call, is idle and ends its pause, and what it has in use, or -1 if it is paused or booked ahead.
local keys = { load(KEYS[1]) }
for index = 2, #KEYS do keys[index] = load(KEYS[index]) end
local now, turn, failure = take_turn(keys)
if failure then return failure end

local reply = pack('<ddd', clock, now, turn or -1)
for index = 1, #limits do
  local limit = limits[index]
  local meter, state = limit.meter, limit.state
  local used = (state.time > now or limit.paused > now) and -1 or meter.used(limit, state, now)
  reply = reply .. pack('<dddd', limit.accepts, meter.idle_at(limit, state), limit.paused, used)
end
return reply
