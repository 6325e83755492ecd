scratchv 1
attr inputs=[{name="x", scale=0.5, zero_point=-3}]
attr outputs=[{name="y/0"}]
attr state=[f32[2]([1.0, -0.0])]

func @main(%x: i8[n,2], %state: f32[2]) note={a=[1, 2.5, none, true], t=f16, e=2*n + 1} {
  %w = load_const [[1.0, 2.0], [3.0, 4.0]] : f32[2,2]
  %odd = load_const [nan(0x7fc00123), -inf] : f32[2]
  %real = cast %x to=f32 : f32[n,2] from "node \"first\" (Cast)"
  %"two words" = matmul %real, %w : f32[n,2]
  %const = load_const 0 : index
  %const#2 = load_const 3 : index
  %sum = for %const, %const#2, %"two words" : f32[n,2] (%i: index, %carried: f32[n,2]) {
    %next = add %carried, %state : f32[n,2]
    endfor %next
  }
  %const#3 = load_const 1 : i64
  bind %const#3 symbol="kept" bound=n
  %head = slice %sum starts=[0, 0] shape=[kept, 2] steps=[1, 1] : f32[kept,2]
  %y = call @reverse(%head) : f32[kept,2]
  %const#4 = load_const 2.0 : f32
  %twice = mul %state, %const#4 : f32[2]
  return %y, %twice
}

func @reverse(%rows: f32[kept,2]) {
  %reversed = compute %rows shape=[kept, 2] dtype=f32 : f32[kept,2] (%i: index, %j: index, %source: f32[kept,2]) {
    %const = load_const 1 : index
    %k = sub %const, %j : index
    %found = element %source, %i, %k : f32
    yield %found
  }
  return %reversed
}
