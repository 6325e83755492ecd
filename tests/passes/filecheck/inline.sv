; RUN: --inline

; CHECK-LABEL: @main
; CHECK-NEXT: bind %a symbol="[[FIRST:m_[0-9_]+]]"
; CHECK-NEXT: slice %x starts=[0] shape=[[[FIRST]]]
; CHECK-NEXT: %1 = reduce {{.*}} from "line 9"
; CHECK-NOT: "[[FIRST]]"
; CHECK: bind %b symbol="[[SECOND:m_[0-9_]+]]" bound=4 from "line 2"
; CHECK-NEXT: slice %x starts=[0] shape=[[[SECOND]]]
; CHECK-NOT: {{call|func}}
func @main(%x: f32[4], %a: i64, %b: i64) {
  %1 = call @prefix_sum(%x, %a) from "line 1"
  %2 = call @prefix_sum(%x, %b) from "line 2"
  %3 = call @identity(%2)
  return %1, %3
}

func @prefix_sum(%x: f32[4], %size: i64) {
  bind %size symbol=m bound=4
  %part = call @prefix(%x)
  %sum = reduce %part kind=sum axes=[0] from "line 9"
  return %sum
}

func @prefix(%x: f32[4]) {
  %part = slice %x starts=[0] shape=[m] steps=[1]
  return %part
}

func @identity(%x: f32) {
  return %x
}
