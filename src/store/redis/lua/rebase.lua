-- Drains buckets up to now at their old rates. Arguments: for each bucket its old limit and its new one.
local changes = {}
while argument_at <= #arguments do
  local old = read_limit()
  changes[old.id] = { old = old, new = read_limit() }
end

for _, name in ipairs(KEYS) do
  local key, changed = load(name), false
  local now = math.max(clock, key.time)
  for _, state in ipairs(key) do
    local change = changes[state.id]
    if change then
      if state.time < now then change.old.meter.rebase(change.old, state, now) end
      state.idle, changed = change.new.meter.idle_at(change.new, state), true
    end
  end
  key.time = now
  if changed then save(key, now) end
end
return ''
