# Causal attention. The lambda builds the masked scores element by element.
input q: f32[n, 16]
input k: f32[n, 16]
input v: f32[n, 16]

scores = [i: n, j: n] => where(j <= i, sum([d: 16] => q[i, d] * k[j, d]) / 4, -1e9)
weights = softmax(scores)
y = weights @ v
return y, weights
