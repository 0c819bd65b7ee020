-- Deletes keys.
for _, name in ipairs(KEYS) do call('UNLINK', name) end
return ''
