; RUN: --canonicalize

; CHECK-LABEL: @reshapes_with_two_run_time_checks_stay
; CHECK-NEXT: reshape %x shape=[m]
; CHECK-NEXT: reshape %1 shape=[n]
func @reshapes_with_two_run_time_checks_stay(%x: f32[n], %y: f32[m]) {
  %1 = reshape %x shape=[m]
  %2 = reshape %1 shape=[n]
  return %2
}

; CHECK-LABEL: @reshapes
; CHECK-NEXT: %2 = reshape %x shape=[3, 2*n]
; CHECK-NEXT: return %2
func @reshapes(%x: f32[n,6]) {
  %1 = reshape %x shape=[6*n]
  %2 = reshape %1 shape=[3,2*n]
  %3 = reshape %2 shape=[3,2*n]
  return %3
}

; CHECK-LABEL: @transposes
; CHECK-NEXT: %2 = transpose %x order=[2, 1, 0]
; CHECK-NEXT: %3 = reshape %y shape=[2, 3, 1]
; CHECK-NEXT: %4 = transpose %y
func @transposes(%x: f32[2,3,4], %y: f32[1,2,3]) {
  %1 = transpose %x order=[1,2,0]
  %2 = transpose %1 order=[1,0,2]
  %3 = transpose %y order=[1,2,0]
  %4 = transpose %y order=[0,2,1]
  return %2, %3, %4
}

; CHECK-LABEL: @reductions
; CHECK-NEXT: %1 = reshape %x shape=[4]
; CHECK-NEXT: %2 = reduce %x
func @reductions(%x: f32[4,1]) {
  %1 = reduce %x kind=max axes=[1]
  %2 = reduce %x kind=max axes=[0,1]
  return %1, %2
}

; CHECK-LABEL: @slices
; CHECK-NEXT: %2 = slice %x starts=[7] shape=[2] steps=[-4]
; CHECK-NEXT: %4 = slice %x starts=[9] shape=[10] steps=[-1]
; CHECK-NEXT: return %2, %x, %4
func @slices(%x: f32[10]) {
  %1 = slice %x starts=[1] shape=[4] steps=[2]
  %2 = slice %1 starts=[3] shape=[2] steps=[-2]
  %3 = slice %x starts=[0] shape=[10] steps=[1]
  %4 = slice %x starts=[9] shape=[10] steps=[-1]
  return %2, %3, %4
}

; CHECK-LABEL: @a_slice_keeps_its_run_time_check
; CHECK-NEXT: slice %x
; CHECK-NEXT: slice %1
func @a_slice_keeps_its_run_time_check(%x: f32[10]) {
  %1 = slice %x starts=[1] shape=[4] steps=[1]
  %2 = slice %1 starts=[0] shape=[n] steps=[1]
  return %2
}

; CHECK-LABEL: @gathers_become_slices
; CHECK-NEXT: slice %x starts=[0, 2] shape=[4, 1]
; CHECK-NEXT: %1 = reshape {{.*}} shape=[4]
; CHECK-NEXT: %2 = slice %x starts=[0, 5] shape=[4, 3] steps=[1, -2]
func @gathers_become_slices(%x: f32[4,6]) {
  %1 = gather %x, 2 axis=1
  %odd = load_const [5, 3, 1] : i64[3]
  %2 = gather %x, %odd axis=1
  return %1, %2
}

; CHECK-LABEL: @uneven_or_clamped_gathers_stay
; CHECK: %1 = gather
; CHECK: %2 = gather
; CHECK: %3 = gather
func @uneven_or_clamped_gathers_stay(%x: f32[6], %y: f32[n]) {
  %uneven = load_const [0, 1, 1, 3] : i64[4]
  %1 = gather %x, %uneven
  %2 = gather %x, 6
  %3 = gather %y, 0
  return %1, %2, %3
}

; CHECK-LABEL: @broadcasts_go_last
; CHECK-NEXT: [[SMALL:%[0-9]+]] = exp %row
; CHECK-NEXT: %3 = broadcast [[SMALL]] shape=[2, 5, 4]
; CHECK-NEXT: %5 = add %x, %row
; CHECK-NEXT: return %3, %5
func @broadcasts_go_last(%x: f32[5,4], %row: f32[4]) {
  %1 = broadcast %row shape=[5,4]
  %2 = broadcast %1 shape=[2,5,4]
  %3 = exp %2
  %4 = broadcast %row shape=[5,4]
  %5 = add %x, %4
  return %3, %5
}

; CHECK-LABEL: @a_reduction_needs_its_broadcast
; CHECK-NEXT: broadcast %row
; CHECK-NEXT: reduce %1
func @a_reduction_needs_its_broadcast(%row: f32[4]) {
  %1 = broadcast %row shape=[5,4]
  %2 = reduce %1 kind=sum axes=[0]
  return %2
}
