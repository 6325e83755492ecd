; RUN: --dce

; CHECK-LABEL: @main
; CHECK-NEXT: %memory = alloca
; CHECK-NEXT: br %loop(%n)
; CHECK-NEXT: %loop(%i: index):
; CHECK-NOT: {{exp|load }}
; CHECK: store %x
; CHECK: br %loop(%next)
; CHECK-NOT: %orphan
func @main(%n: index, %x: f32) {
  %memory = alloca
  br %loop(%n, %x)
%loop(%i: index, %idle: f32):
  %grown = exp %idle
  %unread = load %memory, 0
  store %x, %memory, 0
  %more = gt %i, 0
  br_if %more, %body, %done
%body:
  %next = sub %i, 1
  br %loop(%next, %grown)
%done:
  return %i
%orphan:
  br %loop(%n, %x)
}
