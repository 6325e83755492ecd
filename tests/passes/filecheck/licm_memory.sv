; RUN: --licm

; CHECK-LABEL: @main
; CHECK: %step = exp %x
; CHECK: for
; CHECK-NEXT: load %total
; CHECK: for {{.*}} parallel=true
; CHECK-NEXT: neg %x
func @main(%x: f32) {
  %total = alloca size=4
  store %x, %total, 0
  for 0, 4 (%i) {
    %step = exp %x
    %old = load %total, 0
    %new = add %old, %step
    store %new, %total, 0
    endfor
  }
  %sum = load %total, 0
  for 0, 4 parallel=true (%task, %worker) {
    %fill = neg %x
    store %fill, %total, %task
    endfor
  }
  return %sum
}
