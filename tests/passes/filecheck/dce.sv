; RUN: --dce

; CHECK-LABEL: @main
; CHECK-NOT: exp
; CHECK: %kept = for {{.*}}, %x : f32 (%i: index, %a: f32) {
; CHECK-NEXT: %b = neg %a
; CHECK-NEXT: endfor %b
; CHECK-NOT: exp
; CHECK: {{^}}  if %c {
; CHECK-NEXT: check %c
; CHECK-NEXT: yield{{$}}
; CHECK-NOT: exp
; CHECK: %count = while %size : i64 (%p: i64) {
; CHECK-NOT: exp
; CHECK: bind %count
; CHECK-NEXT: %t = compute %kept shape
; CHECK-NOT: exp
; CHECK: call @called
; CHECK-LABEL: func @called
; CHECK-NOT: @uncalled
func @main(%x: f32, %c: bool, %size: i64) {
  %1 = exp %x
  %2 = exp %1
  %kept, %feeds_itself = for 0, 4, %x, %1 (%i, %a, %d) {
    %b = neg %a
    %e = exp %d
    endfor %b, %e
  }
  %unused = if %c {
    check %c message="stays"
    yield %1
  } else {
    yield %2
  }
  %count, %idle = while %size, %1 (%p, %q) {
    %go = gt %p, 3
    yield %go
  } do (%r, %s) {
    %less = sub %r, 1
    %grown = exp %s
    yield %less, %grown
  }
  bind %count symbol=m bound=8
  %t = compute %2, %kept shape=[2] dtype=f32 (%j, %ignored, %read) {
    %v = element %read
    yield %v
  }
  call @called(%c)
  return %t
}

func @called(%c: bool) {
  check %c message="stays too"
  return
}

func @uncalled() {
  return
}
