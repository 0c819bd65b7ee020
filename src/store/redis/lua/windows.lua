local function window(rule, t)
  return floor((t + rule.shift) / rule.period)
end

local function window_end(rule, t)
  return (window(rule, t) + 1) * rule.period - rule.shift
end
