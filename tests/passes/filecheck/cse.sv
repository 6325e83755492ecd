; RUN: --cse

; CHECK-LABEL: @operands_and_attributes
; CHECK: return %1, %1, %3, %4, %5, %6, %5
func @operands_and_attributes(%a: f32[2,2], %b: f32[2,2]) {
  %1 = add %a, %b
  %2 = add %b, %a
  %3 = sub %a, %b
  %4 = sub %b, %a
  %5 = softmax %a axis=0
  %6 = softmax %a axis=1
  %7 = softmax %a axis=0
  return %1, %2, %3, %4, %5, %6, %7
}

; CHECK-LABEL: @constants
; CHECK: return %1, %1, %3, %4, %5
func @constants() {
  %1 = load_const 0.0
  %2 = load_const 0.0
  %3 = load_const -0.0
  %4 = load_const 0 : i32
  %5 = load_const [0.0] : f32[1]
  return %1, %2, %3, %4, %5
}

; CHECK-LABEL: @regions_see_out_but_not_across
; CHECK: yield %outer, %first
; CHECK: yield %outer, %second
; CHECK: %later = neg %x
func @regions_see_out_but_not_across(%x: f32, %c: bool) {
  %outer = exp %x
  %1, %2 = if %c {
    %inner = exp %x
    %first = neg %x
    yield %inner, %first
  } else {
    %second = neg %x
    yield %outer, %second
  }
  %later = neg %x
  return %1, %2, %later
}

; CHECK-LABEL: @computes
; CHECK: %one = load_const
; CHECK: compute
; CHECK: load_const
; CHECK: return %one, %1, %1, %3
func @computes(%x: f32[3,3]) {
  %one = load_const 1.0
  %1 = compute %x shape=[3,3] dtype=f32 (%i, %j, %t) {
    %e = element %t, %i, %j
    %s = add %e, 1
    yield %s
  }
  %2 = compute %x shape=[3,3] dtype=f32 (%row, %column, %u) {
    %f = element %u, %row, %column
    %g = add %f, 1
    yield %g
  }
  %3 = compute %x shape=[3,3] dtype=f32 (%p, %q, %v) {
    %h = element %v, %q, %p
    %k = add %h, 1
    yield %k
  }
  return %one, %1, %2, %3
}

; CHECK-LABEL: @checks
; CHECK-NEXT: "first"
; CHECK-NEXT: "other"
func @checks(%c: bool, %d: bool) {
  check %c message="first"
  check %c message="second"
  check %d message="other"
  return
}
