-- A product as a double and what rounding took from it (Dekker). Each factor splits into halves of 26 bits.
local function exact_product(a, b)
  local product, a_high, b_high = a * b, a * 134217729, b * 134217729
  a_high, b_high = a_high - (a_high - a), b_high - (b_high - b)
  local a_low, b_low = a - a_high, b - b_high
  return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
end

-- The quotient, rounded down, and the remainder of a * b / divisor, though the product may take 100 bits.
-- A quotient past 2^53 is only close, which is enough for a time that far off or a bucket drained that often.
local function divide_product(a, b, divisor)
  local product = a * b
  local quotient = floor(product / divisor)
  if product < 2 ^ 52 and product > -2 ^ 52 then return quotient, product - quotient * divisor end
  if quotient >= 2 ^ 53 or quotient <= -2 ^ 53 then return quotient, 0 end
  local _, product_error = exact_product(a, b)
  local back, back_error = exact_product(quotient, divisor)
  local remainder = (product - back) + (product_error - back_error)
  local correction = floor(remainder / divisor)
  return quotient + correction, remainder - correction * divisor
end
