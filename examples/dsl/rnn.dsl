# A recurrent layer over a sequence of any length. The loop carries h.
input xs: f32[steps, 8]
input w: f32[8, 16]
input u: f32[16, 16]

h = [j: 16] => 0
for t = 0, steps
  h = tanh(xs[t] @ w + h @ u)
endfor
return h
