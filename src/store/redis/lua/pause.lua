-- Pauses keys. Arguments: the duration, then for each target its key's number and its label.
local duration, keys = unpack('<d', arguments, argument_at), {}
argument_at = argument_at + 8
for index, name in ipairs(KEYS) do keys[index] = load(name) end

while argument_at <= #arguments do
  local index, label
  index, label, argument_at = unpack('<Bc6', arguments, argument_at)
  local pause = record_of(keys[index], label .. PAUSE)
  pause.time, pause.idle = -1, math.max(pause.idle, math.max(clock, keys[index].time) + duration)
end
for _, key in ipairs(keys) do save(key, math.max(clock, key.time)) end
return ''
