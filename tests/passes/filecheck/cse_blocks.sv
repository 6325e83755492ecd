; RUN: --cse

; CHECK-LABEL: @dominance
; CHECK: br %join(%early)
; CHECK: %right:
; CHECK-NEXT: %2 = neg %x
; CHECK: %3 = neg %x
func @dominance(%x: f32, %c: bool) {
  %early = exp %x
  br_if %c, %left, %right
%left:
  %1 = neg %x
  %again = exp %x
  br %join(%again)
%right:
  %2 = neg %x
  br %join(%2)
%join(%p: f32):
  %3 = neg %x
  return %p, %3
}

; CHECK-LABEL: @memory
; CHECK-COUNT-2: alloca
; CHECK: return %before, %after
func @memory(%x: f32) {
  %a = alloca
  %b = alloca
  %before = load %a, 0
  store %x, %a, 0
  %after = load %a, 0
  return %before, %after
}
