; RUN: --canonicalize

; CHECK-LABEL: @round_trips
; CHECK-NEXT: return %x, %q, %i
func @round_trips(%x: f32, %q: u8, %i: i32) {
  %0 = cast %x to=f32
  %1 = cast %0 to=f64
  %2 = cast %1 to=f32
  %3 = cast %q to=f16
  %4 = cast %3 to=u8
  %5 = bitcast %i to=f32
  %6 = bitcast %5 to=i32
  return %2, %4, %6
}

; CHECK-LABEL: @two_steps_become_one
; CHECK-NEXT: %2 = cast %q to=f32
func @two_steps_become_one(%q: i8) {
  %1 = cast %q to=i32
  %2 = cast %1 to=f32
  return %2
}

; CHECK-LABEL: @lossy_casts_stay
; CHECK-COUNT-8: cast
; CHECK-NEXT: bitcast %x
func @lossy_casts_stay(%x: f32, %i: i32, %q: i8, %wide: i64) {
  %1 = cast %x to=f16
  %2 = cast %1 to=f32
  %3 = cast %i to=f32
  %4 = cast %3 to=i32
  %5 = cast %q to=u32
  %6 = cast %5 to=i64
  %7 = cast %wide to=index
  %8 = cast %7 to=i64
  %9 = bitcast %x to=i32
  return %2, %4, %6, %8, %9
}

; CHECK-LABEL: @a_float_saturates_where_an_integer_wraps
; CHECK-NEXT: cast %q to=f32
func @a_float_saturates_where_an_integer_wraps(%q: u8) {
  %1 = cast %q to=f32
  %2 = cast %1 to=i8
  return %2
}
