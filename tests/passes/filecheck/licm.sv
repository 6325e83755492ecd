; RUN: --licm

; CHECK-LABEL: @work_that_may_fail_or_change_stays
; CHECK: for
; CHECK-NEXT: bind
; CHECK-NEXT: dim values=[m]
; CHECK-NEXT: slice
; CHECK-NEXT: reshape
; CHECK-NEXT: broadcast
; CHECK-NEXT: if
; CHECK-NEXT: exp
func @work_that_may_fail_or_change_stays(%x: f32[n], %s: f32, %stop: index, %c: bool) {
  for 0, %stop (%i) {
    bind %i symbol=m bound=9
    %1 = dim values=[m]
    %2 = slice %x starts=[0] shape=[4] steps=[1]
    %3 = reshape %x shape=[4]
    %4 = broadcast %s shape=[n-1]
    if %c {
      %5 = exp %x
      check %c message="an effect"
      yield
    }
    endfor
  }
  return
}

; CHECK-LABEL: @nests
; CHECK: %everywhere = exp %x
; CHECK-NEXT: %1 = for
; CHECK: %per_row = mul %a, %everywhere
; CHECK-NEXT: %2 = for
; CHECK-NEXT: %sum = add %b, %per_row
func @nests(%x: f32[n]) {
  %1 = for 0, 4, %x (%i, %a) {
    %2 = for 0, %i, %a (%j, %b) {
      %everywhere = exp %x
      %per_row = mul %a, %everywhere
      %sum = add %b, %per_row
      endfor %sum
    }
    endfor %2
  }
  return %1
}

; CHECK-LABEL: @while_loops
; CHECK-NEXT: %limit = exp %x
; CHECK-NEXT: %step = abs %x
; CHECK-NEXT: while
func @while_loops(%x: f32) {
  %1 = while %x (%p) {
    %limit = exp %x
    %go = lt %p, %limit
    yield %go
  } do (%q) {
    %step = abs %x
    %next = add %q, %step
    yield %next
  }
  return %1
}
