; RUN: --canonicalize

; CHECK-LABEL: @constants_move_right
; CHECK: %a = mul %x, %const
; CHECK: %b = gt %x, %const
; CHECK: %c = sub %const{{.*}}, %x
; CHECK: %d = max %const{{.*}}, %x
func @constants_move_right(%x: f32) {
  %a = mul 2, %x
  %b = lt 2, %x
  %c = sub 2, %x
  %d = max 0, %x
  return %a, %b, %c, %d
}

; CHECK-LABEL: @neutral_operands
; CHECK-NEXT: return %i, %x
func @neutral_operands(%i: i32[4], %x: f32[4]) {
  %1 = add 0, %i
  %2 = mul %1, 1
  %3 = and %2, -1
  %4 = shl %3, 0
  %5 = min %4, 2147483647
  %6 = mul %x, 1
  %7 = div %6, 1
  %8 = sub %7, 0
  %9 = add %8, -0.0
  return %5, %9
}

; CHECK-LABEL: @neutral_operand_still_broadcasts
; CHECK-NEXT: %y = broadcast %x shape=[2]
func @neutral_operand_still_broadcasts(%x: f32) {
  %ones = load_const [1, 1] : f32[2]
  %y = mul %x, %ones
  return %y
}

; CHECK-LABEL: @floats_keep_their_special_values
; CHECK: %a = add %x
; CHECK: %b = sub %x
; CHECK: %c = mul %x
; CHECK: %d = sub %x, %x
; CHECK: %e = eq %x, %x
; CHECK: %f = sub %x, %zeros
func @floats_keep_their_special_values(%x: f32[3]) {
  %a = add %x, 0
  %b = sub %x, -0.0
  %c = mul %x, 0
  %d = sub %x, %x
  %e = eq %x, %x
  %zeros = load_const [0, -0.0, 0] : f32[3]
  %f = sub %x, %zeros
  return %a, %b, %c, %d, %e, %f
}

; CHECK-LABEL: @absorbing_operands
; CHECK-NEXT: %a = load_const 0 : u8
; CHECK-NEXT: %b = load_const 255 : u8
; CHECK-NEXT: %c = load_const 0 : u8
; CHECK: %d = or %i
func @absorbing_operands(%i: u8) {
  %a = mul %i, 0
  %b = or %i, 255
  %c = mod %i, 1
  %d = or %i, 127
  return %a, %b, %c, %d
}

; CHECK-LABEL: @equal_operands
; CHECK-NEXT: %a = load_const 0 : i32
; CHECK-NEXT: %b = load_const true
; CHECK-NEXT: %d = min %i, %j
; CHECK-NEXT: return %a, %b, %i, %d
func @equal_operands(%i: i32, %j: i32) {
  %a = sub %i, %i
  %b = le %i, %i
  %c = min %i, %i
  %d = min %i, %j
  return %a, %b, %c, %d
}

; CHECK-LABEL: @constants_combine_for_integers
; CHECK-NEXT: [[SUM:%[0-9]+]] = load_const 3 : i32
; CHECK-NEXT: %b = add %i, [[SUM]]
; CHECK: %c = add %x
; CHECK: %d = add %c
func @constants_combine_for_integers(%i: i32, %x: f32) {
  %a = add %i, 1
  %b = add %a, 2
  %c = add %x, 1
  %d = add %c, 2
  return %b, %d
}

; CHECK-LABEL: @repeated_ops
; CHECK-NEXT: %c = relu %x
; CHECK-NEXT: %e = neg %c
; CHECK-NEXT: %f = relu %e
; CHECK-NEXT: return %f
func @repeated_ops(%x: f32) {
  %a = neg %x
  %b = neg %a
  %c = relu %b
  %d = relu %c
  %e = neg %d
  %f = relu %e
  return %f
}

; CHECK-LABEL: @selects
; CHECK-NEXT: %d = select %c, %x, %y
; CHECK-NEXT: return %y, %x, %d
func @selects(%c: bool, %x: f32, %y: f32) {
  %a = select false, %x, %y
  %b = select %c, %x, %x
  %d = select %c, %x, %y
  return %a, %b, %d
}

; CHECK-LABEL: @powers
; CHECK-NEXT: %b = mul %x, %x
; CHECK-NEXT: [[SQUARE:%[0-9]+]] = mul %x, %x
; CHECK-NEXT: %c = mul [[SQUARE]], %x
; CHECK: %d = div {{%[0-9]+}}, %x
; CHECK: sqrt %x
; CHECK: %f = pow %x
; CHECK-NEXT: return %x, %b
func @powers(%x: f32) {
  %a = pow %x, 1
  %b = pow %x, 2
  %c = pow %x, 3
  %d = pow %x, -1
  %e = pow %x, 0.5
  %f = pow %x, 2.5
  return %a, %b, %c, %d, %e, %f
}
