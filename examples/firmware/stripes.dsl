# Which way do the stripes run: horizontal, vertical, rising or falling?
# Each filter takes the difference of two neighbours, and along the stripes there is none.
input image: f32[1, 16, 16]

filters = reshape([[1, -1, 0, 0], [1, 0, -1, 0], [0, 1, -1, 0], [1, 0, 0, -1]], 4, 1, 2, 2)
change = mean(abs(conv(image, filters, out_channels:4, kernel_size:2)), axis:[1, 2])
probabilities = softmax(-8 * change)
return probabilities
