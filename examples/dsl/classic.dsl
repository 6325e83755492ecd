# One layer in the classic form. The size keywords make x 2x4 and w 4x3; bias is a scalar.
h = matmul(x, w, m:2, n:3, k:4)
h = add(h, bias)
h = gelu(h)
y = softmax(h, axis:-1)
return y
