scratchv 1
attr inputs=[{name="x", dtype=f32, shape=[n]}]
attr outputs=[{name="y", dtype=f32, shape=[n]}]
attr arena_bytes=0

func @main(%arena: buffer<u8>, %x: buffer<f32>, %y: buffer<f32>, %n: index) {
  %table = load_const value=f32[2]([10.0, 20.0]) dtype=f32 buffer=true : buffer<f32>
  %const = load_const 0 : index
  br %test(%const)
%test(%i: index):
  %more = lt %i, %n : bool
  br_if %more, %step, %done
%step:
  %a = load %x, %i : f32
  %const#2 = load_const 0 : index
  %b = load %table, %const#2 offset=1 : f32
  %sum = add %a, %b : f32
  store %sum, %y, %i
  %const#3 = load_const 1 : index
  %next = add %i, %const#3 : index
  br %test(%next)
%done:
  return
}
