# The square root of |a| by Newton's method, and the steps that it took.
root = abs(a) + 1
for steps = 0, 100
  better = (root + abs(a) / root) / 2
  if (better >= root)
    return root, steps
  endif
  root = better
endfor
return root, steps
