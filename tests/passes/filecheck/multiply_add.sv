; RUN: --fuse-multiply-add

; CHECK-LABEL: @fuses
; CHECK-NEXT: %2 = fma %a, %b, %c
; CHECK-NEXT: [[C:%[0-9]+]] = neg %c
; CHECK-NEXT: %4 = fma %2, %b, [[C]]
; CHECK-NEXT: [[B:%[0-9]+]] = neg %b
; CHECK-NEXT: %6 = fma %4, [[B]], %c
; CHECK-NEXT: return %6
func @fuses(%a: f32[4], %b: f32[4], %c: f32[4]) {
  %1 = mul %a, %b
  %2 = add %c, %1
  %3 = mul %2, %b
  %4 = sub %3, %c
  %5 = mul %4, %b
  %6 = sub %c, %5
  return %6
}

; CHECK-LABEL: @never_repeats_a_product
; CHECK-NOT: fma
func @never_repeats_a_product(%a: f32, %b: f32, %row: f32[4]) {
  %shared = mul %a, %b
  %1 = add %shared, %a
  %2 = sub %shared, %1
  %small = mul %a, %a
  %3 = add %small, %row
  %outside = mul %b, %b
  %4 = for 0, 4, %a (%i, %sum) {
    %next = add %sum, %outside
    endfor %next
  }
  return %2, %3, %4
}
