; RUN: --fold

; CHECK-LABEL: @main
; CHECK-NEXT: br_if %c, %decide, %kept
; CHECK-NEXT: %decide:
; CHECK-NEXT: %y = neg %x
; CHECK-NEXT: br %taken
; CHECK-NOT: %skipped
func @main(%x: f32, %c: bool) {
  br_if %c, %decide, %kept
%decide:
  %y = neg %x
  br_if true, %taken, %skipped
%taken:
  return %y
%skipped:
  return %y
%kept:
  return %x
}
